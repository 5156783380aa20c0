"""CKE."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import GENTLE_START, PAIR_SEARCH, PRETRAINED, EmbeddingConfig
from kgrec_dpao.models.kg.triples import TripleBatch, by_relation, draw_triples, relation_matrices
from kgrec_dpao.models.pairwise import Batch, VectorModel, bpr, rows_of
from kgrec_dpao.models.readout import NodesAtDepth
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.settings import Width


class CKEConfig(EmbeddingConfig):
    relation_dim: Width = 64
    """The width of a relation's space in TransR."""


class CKE(VectorModel):
    """Collaborative knowledge base embedding: an item is its TransR entity plus an offset.

    Each step takes as many triples as pairs. The paper's text and image encoders are left out.
    """

    Config = CKEConfig
    paper = "Zhang et al., KDD 2016"
    needs_triples = True
    recipes = {"default": {**PRETRAINED, **GENTLE_START, "l2": 0.02}}
    search = {**PAIR_SEARCH, "relation_dim": [16, 32, 64, 128]}

    def __init__(self, data: TrainingGraph, config: CKEConfig) -> None:
        super().__init__(data, config, data.n_nodes)
        self.offsets = self.table(data.n_items)
        self.projections = relation_matrices(data.n_relations, config.dim, config.relation_dim)
        self.relations = nn.Parameter(torch.empty(len(self.projections), config.relation_dim))
        nn.init.xavier_uniform_(self.relations)

    def vectors(self, at: NodesAtDepth) -> Tensor:
        offsets = F.pad(self.offsets, (0, 0, self.data.n_users, 0))
        return self.rows(at.nodes) + offsets.index_select(0, at.nodes)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        if len(self.data.triples) == 0:
            return super().losses(batch)
        triples = draw_triples(self.data, len(batch.users.nodes), self.embeddings.device)
        return super().losses(batch) | {"facts": self.transr_loss(triples)}

    def penalised(self, batch: Batch) -> list[Tensor]:
        return [self.vectors(part) for part in batch]

    def transr_loss(self, triples: TripleBatch) -> Tensor:
        ends = self.rows(torch.stack([triples.heads, triples.tails, triples.corrupt_tails], dim=1))
        projected = by_relation(ends, triples.relations, self.projections)
        heads, tails, corrupt = unit_rows(projected.flatten(0, 1)).view_as(projected).unbind(1)
        moved = heads + rows_of(unit_rows(self.relations), triples.relations)
        return bpr(*(-(moved - end).square().sum(1) for end in (tails, corrupt)))
