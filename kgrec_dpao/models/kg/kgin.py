"""KGIN."""

from functools import cached_property

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.messages import edges_between, in_edges_block, keep_edges, message_graph
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import derived_once
from kgrec_dpao.models.base import SOFTMAX_SEARCH, BackboneConfig, LayeredBackbone, Layers
from kgrec_dpao.models.pooling import sum_pool
from kgrec_dpao.nn import IntentConv, RelationalConv, independence_loss
from kgrec_dpao.nn.kgin import Independence
from kgrec_dpao.ops.dense import tap_rows, unit_rows
from kgrec_dpao.settings import Share


class KGINConfig(BackboneConfig):
    intents: int = Field(4, ge=1, le=64)
    independence: Independence = "distance"
    independence_weight: NonNegativeFloat = 0.0
    edge_dropout: Share = 0.0  # share of the edges left out of a step
    message_dropout: Share = 0.0


class KGIN(LayeredBackbone):
    """Knowledge Graph-based Intent Network (Wang et al., arXiv:2102.07057).

    Items and entities gather over the facts; users gather their items, weighted by intents.
    Each layer is normalised, and the layers are summed.

    It follows the authors' code where that differs from the paper: intents have their own keys,
    are weighed anew at each layer, and add to 1. The default recipe trains by sampled softmax,
    starts the relation vectors near 1, and uses neither dropout nor the independence loss.
    Facts about users, which the paper does not have, add to those users' layers.
    """

    Config = KGINConfig
    paper = "Wang et al., arXiv:2102.07057"
    needs_triples = takes_new_users = takes_new_items = True
    search = {**SOFTMAX_SEARCH, "message_dropout": [0.0, 0.1, 0.3]}
    recipes = {
        "default": {"min_temperature": 0.15},
        "paper": {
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
        self._n_etypes = 2 * data.n_relations
        self._users_have_facts = bool((data.triples[:, ::2] < data.n_users).any())
        self.relational = RelationalConv(config.dim, self._n_etypes)
        self.intent = IntentConv(config.dim, self._n_etypes, config.intents)
        if config.init == "normal":  # near 1, a relation passes its message on unharmed
            nn.init.normal_(self.relational.relations, mean=1, std=config.init_scale)

    def propagate(self, hop: int, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        facts, history = map(self._drop_edges, _facts_and_history(graph, self._is_fact(graph)))
        from_facts = self.relational(facts, h, facts.edata[dgl.ETYPE])
        own = h[: graph.num_dst_nodes()]
        return self._finish(from_facts + self.intent(history, h, own, self.relational.relations))

    def forward(self, nodes: Tensor, hops: int) -> Layers:
        if self._users_have_facts:
            return super().forward(nodes, hops)
        # Users send no messages, so only those asked for are computed; nor is the entities' last
        # layer read by anyone.
        n_users = self.data.n_users
        users, items = nodes[nodes < n_users], nodes[nodes >= n_users] - n_users
        facts, item_facts, history = self._without_users_as_sources
        history = self._drop_edges(in_edges_block(history, users))
        hop_facts = [facts] * (hops - 1) + [item_facts]
        if self.training and self.config.edge_dropout:  # one draw for all hops
            hop_facts = [self._drop_edges(facts)] * hops

        y, x = self.embeddings.split([n_users, len(self.embeddings) - n_users])
        y, (x, own_items) = y.index_select(0, users), tap_rows(x, items)
        layers = [torch.cat([y, own_items])]
        for block in hop_facts:
            y = self._finish(self.intent(history, x, y, self.relational.relations))
            x = self._finish(self.relational(block, x, block.edata[dgl.ETYPE]))
            x, own_items = tap_rows(x, items)
            layers.append(torch.cat([y, own_items]))
        return layers

    def pool(self, layers: Layers, depths: Tensor) -> Tensor:
        return sum_pool(layers, depths)

    def penalties(self) -> dict[str, Tensor]:
        if not self.config.independence_weight:
            return {}
        loss = independence_loss(self.intent.logits, self.config.independence)
        return {"independence": self.config.independence_weight * loss}

    def edge_strengths(self) -> Tensor:
        """A mean's share, times the length of the relation's vector."""
        lengths = self.relational.relations.detach().norm(dim=1)
        lengths = F.pad(lengths / lengths.mean(), (0, 1), value=1)
        return super().edge_strengths() * lengths[self.graph.edata[dgl.ETYPE]]

    def intents_of(self, user: Tensor) -> tuple[Tensor, Tensor]:
        """An embedding's share of each intent, and each intent's of each relation, either way."""
        shares = (self.intent.keys @ user).softmax(0)
        return shares, self.intent.logits.softmax(1).unflatten(1, (2, -1)).sum(1)

    def _finish(self, h: Tensor) -> Tensor:
        return unit_rows(F.dropout(h, self.config.message_dropout, self.training))

    def _is_fact(self, graph: dgl.DGLGraph) -> Tensor:
        return graph.edata[dgl.ETYPE] < self._n_etypes

    def _drop_edges(self, graph: dgl.DGLGraph) -> dgl.DGLGraph:
        if not (self.training and self.config.edge_dropout):
            return graph
        draws = torch.rand(graph.num_edges(), device=graph.device)
        return keep_edges(graph, draws >= self.config.edge_dropout)

    @cached_property
    def _without_users_as_sources(self) -> list[dgl.DGLGraph]:
        """The edges from items and entities: to each other, to items, and to users."""
        data = self.data
        others = range(data.n_users, data.n_nodes)
        targets = others, data.item_nodes, data.user_nodes
        return [edges_between(self.graph, others, nodes) for nodes in targets]


@derived_once
def _facts_and_history(graph: dgl.DGLGraph, is_fact: Tensor) -> tuple[dgl.DGLGraph, dgl.DGLGraph]:
    return keep_edges(graph, is_fact), keep_edges(graph, ~is_fact)
