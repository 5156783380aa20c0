"""A weighted blend of a closed-form model's and a graph model's scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import (
    Arrays,
    Attribution,
    Query,
    Scorer,
    ScoresHistories,
    prefixed,
)
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.linear import LinearScorer

# At this power, similar items are on average as popular as the item that they resemble.
_DAMPING = 0.25


class Blend(NamedTuple):
    r"""The weights of a blend. With x the linear model's scores and y the graph model's:

    .. math:: s = (p^{\beta} x + w \, a^{\alpha} p^{\gamma} \exp(y / \tau)) / (1 + w)

    Both x and the exponential are first divided by their standard deviation over the items. a is
    the user's degree and p the item's, each plus one and relative to the mean.
    """

    weight: float = 1.0  # w
    temperature: float = 0.2  # τ
    activity: float = 0.0  # α
    linear_popularity: float = 0.0  # β
    graph_popularity: float = 0.0  # γ

    def sharpened(self, graph: np.ndarray) -> np.ndarray:
        """exp(y / τ), standardised."""
        scores = graph - graph.max(1, keepdims=True)
        scores /= self.temperature
        np.exp(scores, out=scores)
        scores /= deviations(scores)
        return scores

    def mix(
        self, linear: np.ndarray, graph: np.ndarray, activity: np.ndarray, popularity: np.ndarray
    ) -> np.ndarray:
        """The blend of the standardised linear scores and the sharpened graph scores."""
        share = self.weight / (1 + self.weight)
        mixed = graph * popularity**self.graph_popularity
        mixed *= share * activity[:, None] ** self.activity
        mixed += linear * ((1 - share) * popularity**self.linear_popularity)
        return mixed


def deviations(scores: np.ndarray) -> np.ndarray:
    """(rows, 1): each row's standard deviation, kept above zero. It copies nothing."""
    squares = np.vecdot(scores, scores) / scores.shape[1]
    return np.sqrt((squares - scores.mean(1) ** 2).clip(min=1e-20))[:, None]


@dataclass(frozen=True, eq=False)
class BlendScorer(Scorer):
    """Blends two scorers, and delegates each capability to them."""

    kind = "blend"
    linear: LinearScorer
    graph: EmbeddingScorer
    blend: Blend

    def score(self, users: np.ndarray) -> np.ndarray:
        sizes = self.linear.histories.sizes[users]
        return self.combine(self.linear.score(users), self.graph.score(users), sizes)

    def score_histories(self, histories: Events) -> np.ndarray:
        """Needs a graph part that scores histories; see ``inference.cold_start``."""
        assert isinstance(self.graph, ScoresHistories)
        parts = self.linear.score_histories(histories), self.graph.score_histories(histories)
        return self.combine(*parts, histories.sizes)

    def similarities(self, item: int) -> np.ndarray:
        """The mean of both parts' standardised similarities, without a lean to popular items.

        The blend's weights were chosen to predict purchases, so they play no part here.
        """
        linear = self._padded(self.linear.similarities(item)[None]) / self.popularity**_DAMPING
        graph = self.graph.similarities(item)[None]
        return (linear / deviations(linear) + graph / deviations(graph))[0] / 2

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        """Each part's attribution, times the blend's derivative by that part's score."""
        linear, graph = self._padded(query.scores_by(self.linear)), query.scores_by(self.graph)
        sharpened, zero = self.blend.sharpened(graph)[:, [item]], np.zeros((1, 1))
        factors = self.activity(query.history.sizes), self.popularity[item]
        by_graph = self.blend.mix(zero, sharpened / self.blend.temperature, *factors)
        by_linear = self.blend.mix(1 / deviations(linear), zero, *factors)
        return [
            attribution._replace(values=attribution.values * gradient.item())
            for part, gradient in ((self.graph, by_graph), (self.linear, by_linear))
            for attribution in part.attribute(query, item)
        ]

    def embeddings(self) -> EmbeddingScorer:
        return self.graph

    def with_embeddings(self, embeddings: EmbeddingScorer) -> Self:
        return replace(self, graph=embeddings)

    def combine(self, linear: np.ndarray, graph: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Blend both parts' scores, for users who have ``sizes`` items."""
        linear = self._padded(linear)
        terms = linear / deviations(linear), self.blend.sharpened(graph)
        return self.blend.mix(*terms, self.activity(sizes), self.popularity)

    def activity(self, sizes: np.ndarray) -> np.ndarray:
        """The formula's a, for users who have ``sizes`` items."""
        known = self.linear.histories.binary
        return ((1 + sizes) / (1 + known.nnz / known.shape[0])).astype(np.float32)

    @cached_property
    def popularity(self) -> np.ndarray:
        """The formula's p, for every item."""
        known = self.linear.histories.binary
        counts = 1 + np.bincount(known.indices, minlength=len(self.graph.items))
        return (counts / counts[: known.shape[1]].mean()).astype(np.float32)

    def _padded(self, linear: np.ndarray) -> np.ndarray:
        """Items that were added after training have a linear score of zero."""
        missing = len(self.graph.items) - linear.shape[1]
        return np.pad(linear, ((0, 0), (0, missing))) if missing else linear

    def to_arrays(self) -> Arrays:
        own = {"kind": self.linear.kind, "items": self.linear.histories.n_items}
        return {
            **{name: np.array(value) for name, value in (own | {"blend": self.blend}).items()},
            **prefixed("linear.", self.linear.to_arrays()),
            **prefixed("graph.", self.graph.to_arrays()),
        }
