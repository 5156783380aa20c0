"""A model as it stands, read at any depths. DPAO's rewards and checks know nothing else."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from kgrec_dpao.models.scorers import EmbeddingScorer, Scorer


class At(NamedTuple):
    """Node numbers, each with the depth at which it is read."""

    nodes: Tensor
    depths: Tensor

    def take(self, rows: Tensor | slice) -> "At":
        return At(self.nodes[rows], self.depths[rows])


class Readout(Protocol):
    def score(self, users: At, items: At) -> Tensor:
        """(pairs,): each user with the item beside it."""

    def grid(self, users: At, items: At) -> Tensor:
        """(users, items): every user with every item."""

    def scorer(self, depths: Tensor) -> Scorer:
        """The recommender at ``depths``, which has an entry per user, then per item."""


@dataclass(frozen=True)
class VectorReadout:
    """For models whose score is a dot product."""

    vectors: Callable[[At], Tensor]
    n_users: int

    def score(self, users: At, items: At) -> Tensor:
        return (self.vectors(users) * self.vectors(items)).sum(1)

    def grid(self, users: At, items: At) -> Tensor:
        return self.vectors(users) @ self.vectors(items).T

    def scorer(self, depths: Tensor) -> EmbeddingScorer:
        vectors = self.vectors(At(torch.arange(len(depths), device=depths.device), depths))
        return EmbeddingScorer(vectors[: self.n_users], vectors[self.n_users :])
