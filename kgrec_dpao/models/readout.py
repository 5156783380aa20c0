"""A model as it stands, read at any depths. DPAO's rewards and depth selection need no more."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.layer_weights import weighted

_NODES_AT_ONCE = 1 << 16


class NodesAtDepth(NamedTuple):
    """Node numbers, each with the depth at which it is read."""

    nodes: Tensor
    depths: Tensor

    def take(self, rows: Tensor | slice) -> "NodesAtDepth":
        return NodesAtDepth(self.nodes[rows], self.depths[rows])


class Readout(Protocol):
    def score(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        """(pairs,): each user with the item beside it."""

    def grid(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        """(users, items): every user with every item."""

    def scorer(self, depths: Tensor) -> Scorer:
        """The recommender at ``depths``, which has an entry per user, then per item."""


@dataclass(frozen=True)
class VectorReadout:
    """For models whose score is a dot product."""

    vectors: Callable[[NodesAtDepth], Tensor]
    n_users: int

    def score(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        return (self.vectors(users) * self.vectors(items)).sum(1)

    def grid(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        return self.vectors(users) @ self.vectors(items).T

    def scorer(self, depths: Tensor) -> EmbeddingScorer:
        return self.scorer_for(np.arange(self.n_users), depths)

    def scorer_for(self, users: np.ndarray, depths: Tensor) -> EmbeddingScorer:
        """``scorer``, for these users only. The others' vectors are zeros, never written."""
        nodes = np.concatenate([users, np.arange(self.n_users, len(depths))])
        table = None
        for some in np.split(nodes, range(_NODES_AT_ONCE, len(nodes), _NODES_AT_ONCE)):
            own = torch.tensor(some, dtype=torch.long, device=depths.device)
            vectors = self.vectors(NodesAtDepth(own, depths[own])).numpy(force=True)
            if table is None:
                table = np.zeros((len(depths), vectors.shape[1]), dtype=np.float32)
            table[some] = vectors
        assert table is not None
        return EmbeddingScorer(*np.split(table, [self.n_users]))


@dataclass(frozen=True)
class LayeredReadout(VectorReadout):
    """Also tells what each layer adds to a node's pooled vector."""

    contributions: Callable[[NodesAtDepth], list[Tensor]]
    layer_weights: Tensor | None = field(default=None, kw_only=True)

    def weighted(self, weights: Tensor | None) -> Self:
        """The read-out of a cosine-scored model with the layer weights of a run of format 3."""
        if weights is None:
            return self

        def vectors(at: NodesAtDepth) -> Tensor:
            return unit_rows(weighted(self.contributions(at), weights[at.nodes]))

        return replace(self, vectors=vectors, layer_weights=weights)
