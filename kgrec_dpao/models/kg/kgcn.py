"""KGCN."""

from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from kgrec_dpao.graph.neighbours import Adjacency
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import fan_in
from kgrec_dpao.models.base import GENTLE_START, PAIR_SEARCH, PRETRAINED, BackboneConfig
from kgrec_dpao.models.pairwise import PairModel, dots_by_row, logistic, tiles
from kgrec_dpao.models.readout import NodesAtDepth
from kgrec_dpao.ops.sparse import weighted_sum


class KGCNConfig(BackboneConfig):
    depth: int = Field(1, ge=1, le=4)
    neighbours: int = Field(8, ge=1, le=64)
    """The triples that are sampled for each entity (K)."""
    aggregator: Literal["sum", "concat", "neighbor"] = "sum"
    """How an entity joins its own vector with its neighbours'."""
    scaled: bool = True
    """Scale by 1/dim before the softmax and by 1/K after it, as the authors' code does."""


class Tree(NamedTuple):
    """Each pair's item, unfolded."""

    nodes: list[Tensor]  # by level: (pairs, K^level)
    shares: list[Tensor]  # π, by level: (pairs × K^level, K)


class KGCN(PairModel):
    """Knowledge graph convolutional network: an item gathers a fixed sample of its neighbours,
    weighted by how much the user cares for each relation. The sample is evenly spaced.
    """

    Config: ClassVar[type[KGCNConfig]] = KGCNConfig
    paper = "Wang et al., arXiv:1904.12575"
    needs_triples = True
    prefers_fused = True
    depth_sides = ("item",)
    dpao_depth = 2
    ranking_loss = staticmethod(logistic)
    recipes = {
        "default": {
            **PRETRAINED,
            **GENTLE_START,
            "l2": 0.01,
            "learning_rate": 0.005,
            "layer_lr_scale": 0.1,
            "validation_users": 1000,
        }
    }
    search = {**PAIR_SEARCH, "neighbours": [4, 8, 16], "aggregator": ["sum", "concat"]}
    neighbours: Tensor  # (nodes, K)
    neighbour_relations: Tensor

    def __init__(self, data: TrainingGraph, config: KGCNConfig) -> None:
        super().__init__(data, config, data.n_nodes)
        self.relations = self.table(max(data.n_relations, 1))
        width = config.dim * (2 if config.aggregator == "concat" else 1)
        linears = [nn.Linear(width, config.dim) for _ in range(config.depth)]
        self.linears = nn.ModuleList(linears)
        if config.init == "normal":  # a layer starts by passing its input on
            for linear in linears:
                nn.init.eye_(linear.weight)
                nn.init.zeros_(linear.bias)
        adjacency = Adjacency.undirected(data)
        rows = adjacency.sample(np.arange(data.n_nodes), config.neighbours, self.epoch_random())
        self.register_buffer("neighbours", torch.from_numpy(adjacency.triples[rows, 2]))
        self.register_buffer("neighbour_relations", torch.from_numpy(adjacency.triples[rows, 1]))

    @property
    def floats_per_pair(self) -> int:
        return self.config.dim * self.config.neighbours ** (self.max_depth - 1)

    def score(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        own = self.rows(users.nodes)
        scores = own.new_zeros(len(own))
        for depth in items.depths.unique().tolist():  # each depth is a pass of its own
            (pairs,) = (items.depths == depth).nonzero(as_tuple=True)
            vectors = own.index_select(0, pairs)
            roots = self.roots(self.unfold(vectors, items.nodes[pairs], depth))
            scores = scores.index_add(0, pairs, (vectors * roots).sum(1))
        return scores

    def score_candidates(self, users: Tensor, items: Tensor, depths: Tensor) -> Tensor:
        """At depth 1 with equal shares, so that an item has one vector for all users."""

        def vectors(nodes: Tensor) -> Tensor:
            own, others = nodes[nodes < self.data.n_users], nodes[nodes >= self.data.n_users]
            around = F.embedding_bag(self.neighbours[others], self.embeddings, mode="mean")
            roots = self._combine(0, self.rows(others), around * self._message_scale).tanh()
            return torch.cat([self.rows(own), roots])

        return dots_by_row(vectors, users, items)

    def unfold(self, users: Tensor, items: Tensor, depth: int) -> Tree:
        """``users`` are vectors and ``items`` node numbers."""
        tree, care = Tree([items[:, None]], []), self._care(users)
        for _ in range(depth):
            logits = care.gather(1, self.neighbour_relations[tree.nodes[-1]].flatten(1))
            tree.shares.append(logits.view(-1, self.config.neighbours).softmax(1))
            tree.nodes.append(self.neighbours[tree.nodes[-1]].flatten(1))
        return tree

    def roots(self, tree: Tree) -> Tensor:
        """Each item's vector, as its pair's user sees it."""
        depth = len(tree.shares)
        levels = [self.rows(nodes.flatten()) for nodes in tree.nodes[:-1]]
        # The leaves are by far the most, and are read straight from the table.
        below: list[tuple[Tensor, Tensor]] = [(self.embeddings, nodes) for nodes in tree.nodes[1:]]
        for turn in range(depth):
            gathered = [
                self._gather(table, nodes, shares)
                for (table, nodes), shares in zip(below, tree.shares, strict=False)
            ]
            levels = [self._combine(turn, x, m) for x, m in zip(levels, gathered, strict=False)]
            levels = [x.tanh() if turn == depth - 1 else x.relu() for x in levels]
            below = [(x, torch.arange(len(x), device=x.device)) for x in levels[1:]]
        return levels[0]

    def grid(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        if (items.depths > 1).any():
            return super().grid(users, items)
        # At depth 1 the layer is linear in π up to its tanh, so it is applied once per neighbour.
        own, config = self.rows(users.nodes), self.config
        care, scores = self._care(own).T, own.new_empty(len(items.nodes), len(own))
        for some in tiles(len(scores), 2 * config.dim * max(len(own), config.neighbours)):
            nodes = items.nodes[some]
            around = self.rows(self.neighbours[nodes]) * self._message_scale
            each = self._combine(0, self.rows(nodes)[:, None].expand_as(around), around)
            shares = care[self.neighbour_relations[nodes]].softmax(1)
            scores[some] = (shares.mT @ each).tanh_().mul_(own).sum(2)
        return scores.T.contiguous()

    def _care(self, users: Tensor) -> Tensor:
        return users @ self.relations.T / (self.config.dim if self.config.scaled else 1)

    @property
    def _message_scale(self) -> float:
        return 1 / self.config.neighbours if self.config.scaled else 1.0

    def _gather(self, table: Tensor, nodes: Tensor, shares: Tensor) -> Tensor:
        block = fan_in(nodes.view_as(shares), len(table))
        return weighted_sum(block, table, shares.flatten() * self._message_scale)

    def _combine(self, turn: int, own: Tensor, gathered: Tensor) -> Tensor:
        if self.config.aggregator == "concat":
            return self.linears[turn](torch.cat([own, gathered], -1))
        return self.linears[turn](own + gathered if self.config.aggregator == "sum" else gathered)
