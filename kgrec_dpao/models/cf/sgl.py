"""SGL."""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.host import graph_to
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.base import SOFTMAX_SEARCH, BackboneConfig
from kgrec_dpao.models.cf.lightgcn import LightGCN
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.settings import LogRange, Share

View = list[dgl.DGLGraph]  # a graph per hop


class SGLConfig(BackboneConfig):
    augmentation: Literal["edge", "node", "walk"] = "edge"
    """What the two views drop: edges, nodes, or edges anew at each hop."""
    drop_share: Share = 0.1
    """The share that each view drops (ρ)."""
    contrast_weight: NonNegativeFloat = 0.02
    """The weight of the contrastive loss (γ)."""
    contrast_temperature: PositiveFloat = 0.2
    """The temperature of the contrastive loss (τ)."""
    contrast_anchors: PositiveInt = 512
    """How many of a batch's users, and of its items, are contrasted."""


class SGL(LightGCN):
    """Self-supervised graph learning: LightGCN, whose nodes must also find themselves again
    between two thinned copies of the graph, which are redrawn every epoch.

    The contrastive loss is taken on a sample of the batch's distinct users and items. The default
    recipe ranks by sampled softmax.
    """

    Config = SGLConfig
    paper = "Wu et al., arXiv:2010.10783"
    _copies_per_hop = 16
    why_not_sampled = "it contrasts each node with all others of its type"
    recipes = {
        "default": {"learning_rate": 0.05},
        "paper": {
            "init": "xavier",
            "l2": 1e-4,
            "l2_on": "embeddings",
            "contrast_anchors": 2048,
            "contrast_weight": 0.1,
        },
    }
    search = {
        **SOFTMAX_SEARCH,
        "contrast_weight": LogRange(0.005, 0.5),
        "contrast_temperature": [0.1, 0.2, 0.5],
    }

    def __init__(self, data: TrainingGraph, config: SGLConfig) -> None:
        super().__init__(data, config)
        self._views: list[View] = []

    def refresh(self) -> None:
        self._views = []

    def views(self) -> list[View]:
        if not self._views:
            rng, hops = self.epoch_random(), self.config.depth
            draws = hops if self.config.augmentation == "walk" else 1
            self._views = [[self._thinned(rng) for _ in range(draws)] * hops for _ in range(2)]
        return self._views

    def batch_losses(self, batch: Tensor, vectors: Tensor, depths: Tensor) -> dict[str, Tensor]:
        if not self.config.contrast_weight:
            return {}
        first, second = (self._vectors_in(view, depths) for view in self.views())
        losses = []
        for nodes, side in zip(batch.T, (self.data.user_nodes, self.data.item_nodes), strict=True):
            nodes = nodes.unique()
            anchors = nodes[torch.randperm(len(nodes))[: self.config.contrast_anchors]]
            own = first.index_select(0, anchors) / self.config.contrast_temperature
            logits = own @ second[side.start : side.stop].T
            losses.append(F.cross_entropy(logits, anchors - side.start))
        return {"contrast": self.config.contrast_weight * torch.stack(losses).sum()}

    def _vectors_in(self, view: View, depths: Tensor) -> Tensor:
        layers: list[Tensor] = [self.embeddings]
        for graph in view[: int(depths.max())]:
            layers.append(self.conv(graph, layers[-1]))
        return unit_rows(self.pool(layers, depths))

    def _thinned(self, rng: np.random.Generator) -> dgl.DGLGraph:
        data, share = self.data, self.config.drop_share
        if self.config.augmentation == "node":
            stays = rng.random(len(self.embeddings)) >= share
            kept = stays[data.pairs[:, 0]] & stays[data.pairs[:, 1] + data.n_users]
        else:
            kept = rng.random(len(data.pairs)) >= share
        thinned = replace(data, pairs=data.pairs[kept], triples=data.triples[:0], events=None)
        graph = message_graph(thinned, triples=False)
        return graph_to(graph, self.embeddings.device)
