"""The factorisation machine."""

from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kgrec_dpao.graph.training_graph import TrainingGraph, pair_matrix
from kgrec_dpao.graph.views import bipartite
from kgrec_dpao.models.base import GENTLE_START, PRETRAINED, EmbeddingConfig
from kgrec_dpao.models.pairwise import Batch, PairModel, VectorModel
from kgrec_dpao.models.readout import NodesAtDepth
from kgrec_dpao.ops.sparse import weighted_sum


class FMConfig(EmbeddingConfig):
    tail_values: Literal["shares", "ones"] = "shares"
    """Whether an item's attributes share a value of 1, or have 1 each."""


class ItemParts(NamedTuple):
    """Sums over each item's features, with x a feature's value."""

    vectors: Tensor  # Σ x v
    products: Tensor  # Σ x x' v ⊙ v', over pairs of features
    weights: Tensor  # Σ x w


class FeatureModel(PairModel):
    """A pair's features are its user, its item, and the tails of the item's triples."""

    Config: ClassVar[type[FMConfig]] = FMConfig
    uses_triples = True
    prefers_fused = True

    def __init__(self, data: TrainingGraph, config: FMConfig) -> None:
        super().__init__(data, config, data.n_nodes)
        self.weights = nn.Parameter(torch.zeros(data.n_nodes, 1))
        heads, _, tails = data.triples.T
        of_items = (heads >= data.n_users) & (heads < data.item_nodes.stop) & (heads != tails)
        pairs = np.column_stack([heads - data.n_users, tails])[of_items]
        items, tails = pair_matrix(pairs, data.n_items, data.n_nodes).nonzero()
        values = 1 / np.bincount(items)[items] if config.tail_values == "shares" else 1
        own = np.arange(data.n_items)
        src = torch.from_numpy(np.concatenate([tails, own + data.n_users]))
        dst = torch.from_numpy(np.concatenate([items, own]))
        self.features = bipartite(src, dst, data.n_nodes, data.n_items)
        self.features.edata["value"] = torch.ones(self.features.num_edges())
        self.features.edata["value"][: len(items)] = torch.as_tensor(values)
        # A graph of its own, since what is derived from weights is kept for one set per graph.
        self.squared_features = bipartite(src, dst, data.n_nodes, data.n_items)

    def penalised(self, batch: Batch) -> list[Tensor]:
        return [*super().penalised(batch), self.embeddings[self.data.item_nodes.stop :]]

    def item_parts(self) -> ItemParts:
        values = self.features.edata["value"].to(self.embeddings.dtype)
        vectors = weighted_sum(self.features, self.embeddings, values)
        weights = weighted_sum(self.features, self.weights, values)
        squares = weighted_sum(self.squared_features, self.embeddings.square(), values.square())
        return ItemParts(vectors, (vectors.square() - squares) / 2, weights)

    def factorised(self, nodes: Tensor) -> Tensor:
        """Vectors whose dot products are the scores of a factorisation machine."""
        users, items = self.embeddings[: self.data.n_users], self.item_parts()
        own = self.weights[: self.data.n_users]
        constants = items.weights + items.products.sum(1, keepdim=True)
        table = [
            torch.cat([users, torch.ones_like(own), own], 1),
            torch.cat([items.vectors, constants, torch.ones_like(constants)], 1),
        ]
        return torch.cat(table).index_select(0, nodes)


class FM(FeatureModel, VectorModel):
    r"""Factorisation machine, trained by BPR as in the KGAT study.

    .. math:: s = \sum_f x_f w_f + \sum_{f < g} x_f x_g \, v_f \cdot v_g

    By default an item's tails share a value of 1, where that study gives each of them 1.
    """

    paper = "Rendle, ICDM 2010"
    recipes = {
        "default": {**PRETRAINED, **GENTLE_START, "l2": 0.02, "max_steps": 16},
        "paper": {"tail_values": "ones"},
    }

    def vectors(self, at: NodesAtDepth) -> Tensor:
        return self.factorised(at.nodes)
