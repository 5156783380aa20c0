"""KGIN."""

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import keep_edges, message_graph
from kgrec_dpao.models.base import SOFTMAX_SEARCH, Layers
from kgrec_dpao.models.cold_start import ColdStartConfig
from kgrec_dpao.models.pooling import sum_pool
from kgrec_dpao.models.sequential import RECENCY, SequentialBackbone, SequentialConfig, as_array
from kgrec_dpao.nn import KGINConv, independence_loss
from kgrec_dpao.nn.kgin import Independence
from kgrec_dpao.scoring.user_layers import IntentLayers
from kgrec_dpao.settings import Share


class KGINConfig(SequentialConfig, ColdStartConfig):
    intents: int = Field(4, ge=1, le=64)
    """How many intents the users share."""
    independence: Independence = "distance"
    """What keeps the intents apart: distance correlation, cosines or mutual information."""
    independence_weight: NonNegativeFloat = 0.0
    """The weight of that loss."""
    edge_dropout: Share = 0.0
    """The share of the edges that a training step leaves out."""
    message_dropout: Share = 0.0
    """The share of each layer's values that a training step zeroes."""


class KGIN(SequentialBackbone):
    """Knowledge Graph-based Intent Network (Wang et al., arXiv:2102.07057).

    Items and entities aggregate their triples; users aggregate their items, weighted by intents.
    Each layer is normalised, and the layers are summed.

    It follows the authors' code where that differs from the paper: intents have their own keys,
    are weighed anew at each layer, and add to 1. The default recipe trains by sampled softmax,
    starts the relation vectors near 1, and uses neither dropout nor the independence loss.
    Triples about users, which the paper does not have, add to those users' layers. Nor does it
    have item features, cold-start training or the sequential form.
    """

    Config = KGINConfig
    paper = "Wang et al., arXiv:2102.07057"
    needs_triples = takes_new_users = takes_new_items = is_local = True
    prefers_fused = False
    degree_powers = (0.0, 1.0)
    _copies_per_hop, _reads_all_users = 3, False
    search = {**SOFTMAX_SEARCH, "message_dropout": [0.0, 0.1, 0.3]}
    recipes = {
        "default": {"min_temperature": 0.15},
        "paper": {
            "sequential": False,
            "item_features": False,
            "cold_start": False,
            "init": "xavier",
            "independence_weight": 1e-4,
            "edge_dropout": 0.5,
            "message_dropout": 0.1,
            "l2": 1e-5,
            "batch_size": 1024,
            "learning_rate": 1e-4,
        },
    }

    def __init__(self, data: TrainingGraph, config: KGINConfig) -> None:
        super().__init__(data, config, message_graph(data, users_to_items=False))
        etypes = data.schema.edge_types
        self.conv = KGINConv(config.dim, etypes, config.intents, config.message_dropout)
        if config.init == "normal":  # near 1, a relation starts by passing its message on
            nn.init.normal_(self.conv.relational.relations, mean=1, std=config.init_scale)

    def propagate(self, hop: int, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        return self.conv(graph, h, edge_weight=graph.edata.get(RECENCY))

    def pool(self, layers: Layers, depths: Tensor) -> Tensor:
        return sum_pool(layers, depths)

    def user_layers(self) -> IntentLayers:
        intents = self.conv.intent.logits.softmax(1) @ self.conv.relational.relations
        return IntentLayers({"keys": as_array(self.conv.intent.keys), "intents": as_array(intents)})

    def penalties(self) -> dict[str, Tensor]:
        if not self.config.independence_weight:
            return {}
        loss = independence_loss(self.conv.intent.logits, self.config.independence)
        return {"independence": self.config.independence_weight * loss}

    def edge_strengths(self) -> Tensor:
        """A mean's share, times the length of the relation's vector."""
        lengths = self.conv.relational.relations.detach().norm(dim=1)
        lengths = F.pad(lengths / lengths.mean(), (0, 1), value=1)
        return super().edge_strengths() * lengths[self.graph.edata[dgl.ETYPE]]

    def intents_of(self, user: Tensor) -> tuple[Tensor, Tensor]:
        """A user's attention on each intent, and each intent's on each relation and its inverse."""
        shares = (self.conv.intent.keys @ user).softmax(0)
        return shares, self.conv.intent.logits.softmax(1).unflatten(1, (2, -1)).sum(1)

    def graph_for_step(self, graph: dgl.DGLGraph) -> dgl.DGLGraph:
        if not (self.training and self.config.edge_dropout):
            return graph
        draws = torch.rand(graph.num_edges(), device=graph.device)
        return keep_edges(graph, draws >= self.config.edge_dropout)
