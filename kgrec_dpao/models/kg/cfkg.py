"""CFKG."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import PAIR_SEARCH, EmbeddingConfig
from kgrec_dpao.models.kg.triples import draw_triples
from kgrec_dpao.models.pairwise import Batch, VectorModel, logistic, rows_of
from kgrec_dpao.models.readout import NodesAtDepth


class CFKGConfig(EmbeddingConfig):
    scoring: Literal["distance", "dot"] = "distance"
    """The paper's distance, or RecBole's dot product with a logistic loss."""
    margin: PositiveFloat = 1.0
    """The margin of the ranking loss."""


class CFKG(VectorModel):
    """Collaborative filtering on the knowledge graph: TransE, with "interacts" as one relation.

    Scores are minus the squared distance, which ranks as the distance does and is a dot product.
    """

    Config = CFKGConfig
    paper = "Zhang et al., arXiv:1803.06540"
    needs_triples = True
    recipes = {"default": {"l2": 1e-4, "positives_per_user": 1}}
    search = {**PAIR_SEARCH, "margin": [0.5, 1.0, 2.0]}

    def __init__(self, data: TrainingGraph, config: CFKGConfig) -> None:
        super().__init__(data, config, data.n_nodes)
        self.relations = self.table(data.n_relations + 1)  # the last is "interacts"

    def vectors(self, at: NodesAtDepth) -> Tensor:
        is_user = (at.nodes < self.data.n_users)[:, None]
        x = self.rows(at.nodes) + is_user * self.relations[-1]
        if self.config.scoring == "dot":
            return x
        squares = x.square().sum(1, keepdim=True)
        ones = torch.ones_like(squares)
        of_users, of_items = (
            torch.cat([2 * x, -squares, ones], 1),
            torch.cat([x, ones, -squares], 1),
        )
        return torch.where(is_user, of_users, of_items)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        users, items, negatives = (part.nodes for part in batch)
        columns = [users, torch.full_like(users, self.data.n_relations), items, negatives]
        # Triples and pairs in the data's own proportion.
        if count := math.ceil(len(users) * len(self.data.triples) / len(self.data.pairs)):
            triples = draw_triples(self.data, count, users.device)
            columns = [torch.cat(parts) for parts in zip(columns, triples, strict=True)]
        heads, relations, *ends = columns
        vectors = self.rows(torch.stack([heads, *ends]))
        moved, tails = vectors[0] + rows_of(self.relations, relations), vectors[1:]
        if self.config.scoring == "dot":
            return {"ranking": logistic(*(moved * tails).sum(2))}
        true, corrupt = (moved - tails).norm(dim=2)
        return {"ranking": F.relu(self.config.margin + true - corrupt).mean()}
