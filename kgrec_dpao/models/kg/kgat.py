"""KGAT."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.negatives import NegativeSampler
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.base import SOFTMAX_SEARCH, Layers
from kgrec_dpao.models.cold_start import ColdStartConfig
from kgrec_dpao.models.pooling import concat_pool
from kgrec_dpao.models.sequential import RECENCY, SequentialBackbone, SequentialConfig, as_array
from kgrec_dpao.nn import KGATAttention, KGATConv
from kgrec_dpao.nn.kgat import Aggregator
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.scoring.user_layers import AggregatorLayers
from kgrec_dpao.settings import Share, Width


class KGATConfig(SequentialConfig, ColdStartConfig):
    aggregator: Aggregator = "bi"
    """How a node joins its own vector with its neighbours'."""
    min_width: Width = 16
    """The first layer is dim wide, and each next one halves, down to this."""
    attention: Literal["on", "off"] = "on"
    """Off keeps the edge weights that training starts with."""
    transr_share: float = Field(0.05, ge=0, le=1)
    """The share of the edges in each epoch's TransR phase."""
    transr_l2: NonNegativeFloat = 0.0
    """The L2 penalty of the TransR phase."""
    message_dropout: Share = 0.0
    """The share of each layer's values that a training step zeroes."""
    edge_dropout: Share = 0.0
    """The share of the edges that a training step leaves out."""
    node_dropout: Share = 0.0
    """The share of the nodes that send no message in a training step."""


class KGAT(SequentialBackbone):
    """Knowledge Graph Attention Network (Wang et al., arXiv:1905.07854).

    Users, items and entities aggregate over one graph, weighted by attention; the normalised layers
    are concatenated. After each epoch TransR trains the attention's parameters, and the attention
    is recomputed and held fixed for the next.

    It starts from random embeddings, where the published runs start from a trained matrix
    factorisation, and TransR draws edges uniformly rather than heads. The default recipe trains
    by sampled softmax, without dropout, starts each layer's first matrix at the identity, and shows
    TransR a share of the edges in each epoch. The paper has no item features, no cold-start
    training and no sequential form, in which recency replaces attention on a user's edges.
    """

    Config = KGATConfig
    paper = "Wang et al., arXiv:1905.07854"
    needs_triples = takes_new_users = takes_new_items = is_local = True
    search = {**SOFTMAX_SEARCH, "attention": ["on", "off"], "message_dropout": [0.0, 0.1, 0.3]}
    recipes = {
        "default": {
            "min_temperature": 0.15,
            "learning_rate": 0.05,
            "layer_lr_scale": 0.1,
            "max_negatives": 1024,
        },
        "paper": {
            "sequential": False,
            "item_features": False,
            "cold_start": False,
            "init": "xavier",
            "transr_share": 1.0,
            "transr_l2": 1e-5,
            "message_dropout": 0.1,
            "l2": 1e-5,
            "batch_size": 1024,
            "learning_rate": 1e-4,
        },
    }

    def __init__(self, data: TrainingGraph, config: KGATConfig) -> None:
        super().__init__(data, config, message_graph(data))
        self._n_etypes = len(data.schema.edge_types)
        self.attention = KGATAttention(config.dim, self._n_etypes)
        convs = [
            KGATConv(wide, narrow, config.aggregator) for wide, narrow in pairwise(self._widths)
        ]
        self.convs = nn.ModuleList(convs)
        if config.init == "normal":  # a layer starts by passing its input on
            for conv in convs:
                nn.init.eye_(conv.linear.weight)
        self.graph.edata["attention"] = self._starting_weights(self.graph)
        self.graph.ndata["degree"] = self.graph.in_degrees()

    @classmethod
    def relation_weights(cls, data: TrainingGraph, config: KGATConfig) -> int:
        return len(data.schema.edge_types) * config.dim * (config.dim + 1)

    def propagate(self, hop: int, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        return self._drop(self.convs[hop](graph, h, self._edge_weights(graph, h)))

    def pool(self, layers: Layers, depths: Tensor) -> Tensor:
        return concat_pool([layers[0], *map(unit_rows, layers[1:])], depths)

    @property
    def width(self) -> int:
        return sum(self._widths)

    def user_layers(self) -> AggregatorLayers:
        return AggregatorLayers({name: as_array(x) for name, x in self.convs.named_parameters()})

    @torch.no_grad()
    def refresh(self) -> None:
        if self.config.attention == "on":
            etypes = self.graph.edata[dgl.ETYPE]
            self.graph.edata["attention"] = self.attention(self.graph, self.layer_zero(), etypes)

    def prepare_block(self, block: dgl.DGLGraph, sources: Tensor, h: Tensor) -> None:
        super().prepare_block(block, sources, h)
        if self.config.attention == "on":
            block.edata["attention"] = self.attention(block, h, block.edata[dgl.ETYPE]).detach()
        else:
            block.edata["attention"] = self._starting_weights(block)

    def edge_strengths(self) -> Tensor:
        return self.graph.edata["attention"]

    def auxiliary_losses(self, steps: int) -> Iterator[Tensor]:
        """TransR on ``transr_share`` of the edges, in that share of ``steps`` steps."""
        share, device = self.config.transr_share, self.embeddings.device
        if not share:
            return
        tails, keys = self.graph.edges()[0], self._heads_and_types(self.graph)
        edges = torch.randperm(len(keys), device=device)[: math.ceil(share * len(keys))]
        for batch in edges.chunk(math.ceil(share * steps)):
            batch = batch.sort().values  # in edge order, the searches below stay in the cache
            batch = batch[self._absent_tails.count(keys[batch]) > 0]
            if len(batch) == 0:
                continue
            key = keys[batch]
            corrupt = self._absent_tails.draw(key)
            triples = key // self._n_etypes, key % self._n_etypes, tails[batch].long()
            yield self.attention.transr_loss(
                self.layer_zero(), *triples, corrupt, self.config.transr_l2
            )

    @property
    def _widths(self) -> list[int]:
        dim, narrowest = self.config.dim, min(self.config.min_width, self.config.dim)
        return [dim, *(max(dim >> hop, narrowest) for hop in range(self.config.depth))]

    def _drop(self, h: Tensor) -> Tensor:
        return F.dropout(h, self.config.message_dropout, self.training)

    def _edge_weights(self, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        if RECENCY in graph.edata:
            return graph.edata[RECENCY]
        weights = graph.edata["attention"].to(h.dtype)
        degrees, sampled = graph.dstdata["degree"], graph.in_degrees()
        if graph.is_block and not degrees.equal(sampled):  # a sample of edges stands for all
            scale = degrees.to(h.dtype) / sampled.clamp(min=1)
            weights = weights * scale[graph.edges()[1]]
        if self.training and self.config.node_dropout:
            kept = F.dropout(h.new_ones(len(h)), self.config.node_dropout)
            weights = weights * kept[graph.edges()[0]]
        return F.dropout(weights, self.config.edge_dropout, self.training)

    def _starting_weights(self, graph: dgl.DGLGraph) -> Tensor:
        """Until the first refresh, a node's edges of one type share a weight of 1."""
        _, group, sizes = self._heads_and_types(graph).unique(
            return_inverse=True, return_counts=True
        )
        return 1 / sizes[group]

    def _heads_and_types(self, graph: dgl.DGLGraph) -> Tensor:
        """A number for each edge that stands for its head and its type."""
        return graph.edges()[1].long() * self._n_etypes + graph.edata[dgl.ETYPE]

    @cached_property
    def _absent_tails(self) -> NegativeSampler:
        tails = self.graph.edges()[0]
        return NegativeSampler(self._heads_and_types(self.graph), tails, self.graph.num_nodes())
