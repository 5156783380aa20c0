"""A closed-form model and a graph model as one."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from kgrec_dpao.models.linear.ease import UserSideScorer
from kgrec_dpao.models.linear.gfcf import FilterScorer
from kgrec_dpao.models.scorers import (
    Arrays,
    ArrayScorer,
    DenseItemScorer,
    EmbeddingScorer,
    HistoryScorer,
    SparseItemScorer,
)

_LINEAR: dict[str, type[HistoryScorer]] = {
    scorer.kind: scorer
    for scorer in (DenseItemScorer, UserSideScorer, SparseItemScorer, FilterScorer)
}


class Blend(NamedTuple):
    r"""With x the linear scores, y the graph model's, and each term over its spread for the user:

    .. math:: s = (p^{\beta} x + w \, a^{\alpha} p^{\gamma} \exp(y / \tau)) / (1 + w)

    a is the user's number of items and p the item's number of users, plus one and over the mean.
    """

    weight: float = 1.0  # w
    temperature: float = 0.2  # τ
    activity: float = 0.0  # α
    linear_popularity: float = 0.0  # β
    graph_popularity: float = 0.0  # γ

    def sharpened(self, graph: Tensor) -> Tensor:
        top = graph.detach().amax(1, keepdim=True)
        return standardised((graph - top).div_(self.temperature).exp_())

    def mix(self, linear: Tensor, graph: Tensor, activity: Tensor, popularity: Tensor) -> Tensor:
        """From the standardised and the sharpened scores."""
        share = self.weight / (1 + self.weight)
        mixed = graph * popularity**self.graph_popularity
        mixed *= share * activity[:, None] ** self.activity
        return mixed.addcmul_(linear, popularity**self.linear_popularity, value=1 - share)


def standardised(scores: Tensor) -> Tensor:
    fixed = scores.detach()
    squares = torch.linalg.vector_norm(fixed, dim=1, keepdim=True).square() / scores.shape[1]
    return scores / (squares - fixed.mean(1, keepdim=True).square()).clamp(min=1e-20).sqrt()


@dataclass(frozen=True, eq=False)
class BlendScorer(ArrayScorer):
    kind = "blend"
    linear: HistoryScorer
    graph: EmbeddingScorer
    blend: Blend

    def score(self, users: np.ndarray) -> Tensor:
        sizes = self.linear.history.indptr[users + 1] - self.linear.history.indptr[users]
        return self.combine(self.linear.score(users), self.graph.score(users), sizes)

    def combine(self, linear: Tensor, graph: Tensor, sizes: np.ndarray) -> Tensor:
        """From both parts' scores for users who have ``sizes`` items."""
        # Items that were added since have no linear score.
        linear = torch.nn.functional.pad(linear.to(graph), (0, graph.shape[1] - linear.shape[1]))
        terms = standardised(linear), self.blend.sharpened(graph)
        return self.blend.mix(*terms, self.activity(sizes), self.popularity)

    def activity(self, sizes: np.ndarray) -> Tensor:
        history = self.linear.history
        return torch.tensor((1 + sizes) / (1 + history.nnz / history.shape[0])).to(self.graph.items)

    @cached_property
    def popularity(self) -> Tensor:
        counts = 1 + np.bincount(self.linear.history.indices, minlength=len(self.graph.items))
        mean = counts[: self.linear.history.shape[1]].mean()
        return torch.tensor(counts / mean).to(self.graph.items)

    def to_arrays(self) -> Arrays:
        own = {"kind": self.linear.kind, "items": self.linear.history.shape[1], "blend": self.blend}
        return {
            **{name: np.array(value) for name, value in own.items()},
            **{f"linear.{name}": array for name, array in self.linear.to_arrays().items()},
            **{f"graph.{name}": array for name, array in self.graph.to_arrays().items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, history: sparse.csr_array, device: torch.device) -> Self:
        def under(prefix: str) -> Arrays:
            return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

        history = history[:, : int(arrays["items"])]
        linear = _LINEAR[str(arrays["kind"])].from_arrays(under("linear."), history, device)
        graph = EmbeddingScorer.from_arrays(under("graph."), history, device)
        return cls(linear, graph, Blend(*arrays["blend"].tolist()))
