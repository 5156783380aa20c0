"""A linear model that weighs each item of a history by recency, event type and count."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.ordering import run_starts
from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, prefixed, unprefixed
from kgrec_dpao.scoring.graph_filters import ChebyshevScorer, FilterScorer
from kgrec_dpao.scoring.linear import (
    DenseItemScorer,
    LinearScorer,
    ScaledUserSideScorer,
    SparseItemScorer,
    UserSideScorer,
)
from kgrec_dpao.scoring.trends import trend_ratios
from kgrec_dpao.scoring.updated import Updatable

# By kind, the stored scorers whose histories can be weighed.
LINEAR_SCORERS: dict[str, type[LinearScorer]] = {
    ChebyshevScorer.kind: ChebyshevScorer,
    DenseItemScorer.kind: DenseItemScorer,
    FilterScorer.kind: FilterScorer,
    ScaledUserSideScorer.kind: ScaledUserSideScorer,
    SparseItemScorer.kind: SparseItemScorer,
    UserSideScorer.kind: UserSideScorer,
}


@dataclass(frozen=True)
class Weighting:
    r"""How a history becomes a row of weights. The defaults give each of its items a 1.

    An item's weight is the largest, over its event types e, of

    .. math:: w_e \, ((1 - f) \, 2^{-a / h} + f) \, n^c \, q^d

    for n events of mean amount q, of which the last has a later events after it.

    >>> history = Events.of([0, 0, 0], [2, 0, 1], n_users=1, n_items=3, times=[1, 2, 3])
    >>> Weighting(half_life=1, recency_floor=0).rows(history).toarray().tolist()
    [[0.5, 1.0, 0.25]]
    """

    half_life: float = 0  # h, in events; 0 for no decay
    recency_floor: float = 0.05  # f
    event_weights: Mapping[str, float] = field(default_factory=dict)  # w, by name; by default 1
    count_power: float = 0  # c
    amount_power: float = 0  # d
    self_weight: float = 0  # times its weight, added to the score of an item of the history
    demote_viewed: bool = False  # whether a user's items without a target event rank last
    trend_power: float = 0  # scores are multiplied by each item's trend ratio to this power
    trend_half_life: float = 14  # in days

    def rows(self, histories: Events) -> sparse.csr_array:
        """The user × item matrix of weights."""
        edges, shape = histories.edges(), (histories.n_users, histories.n_items)
        by_type = [self.event_weights.get(kind.name, 1.0) for kind in histories.event_types]
        weights = np.array(by_type)[edges.types]
        if self.half_life:
            decay = np.exp2(-histories.ages()[edges.last] / self.half_life)
            weights *= (1 - self.recency_floor) * decay + self.recency_floor
        if histories.are_weights_given:
            weights *= edges.weights
        else:
            weights *= edges.counts**self.count_power
            weights *= (edges.weights / edges.counts) ** self.amount_power
        starts = np.flatnonzero(run_starts(edges.users) | run_starts(edges.items))
        largest = np.maximum.reduceat(weights, starts).astype(np.float32)
        offsets = edges.users[starts].searchsorted(np.arange(shape[0] + 1)).astype(np.int32)
        return sparse.csr_array((largest, edges.items[starts], offsets), shape)


@dataclass(frozen=True, eq=False)
class WeightedScorer(LinearScorer):
    """Applies a ``Weighting`` around a fitted item × item matrix, which it leaves as it is."""

    kind = "weighted"
    attribution_meaning = "the model's item weights, times each item's weight in the history"
    inner: LinearScorer
    weighting: Weighting

    def score(self, users: np.ndarray) -> np.ndarray:
        return self.score_histories(self.histories.of_users(users))

    def score_histories(self, histories: Events) -> np.ndarray:
        scores = super().score_histories(histories)
        if self.weighting.demote_viewed:
            known = histories.limited_to(self.histories.n_items)
            users, items = (known.binary - known.with_role(TARGET).binary).nonzero()
            lowest = np.nextafter(scores.min(axis=1), -np.inf)
            scores[users, items] = lowest[users]
        return scores

    def rows_of(self, histories: Events) -> sparse.csr_array:
        return self.weighting.rows(histories.limited_to(self.histories.n_items))

    def multiply(self, rows: sparse.csr_array) -> np.ndarray:
        scores = self.inner.multiply(rows)
        if self.weighting.trend_power:
            scores *= self._trends
        if self.weighting.self_weight:
            users = np.arange(rows.shape[0]).repeat(np.diff(rows.indptr))
            scores[users, rows.indices] += self.weighting.self_weight * rows.data
        return scores

    def similarities(self, item: int) -> np.ndarray:
        return self.inner.similarities(item)

    def weights_into(self, item: int, sources: np.ndarray) -> np.ndarray:
        weights = self.inner.weights_into(item, sources) * self._trends[item]
        return weights + self.weighting.self_weight * (sources == item)

    def updated(self, histories: Events, unchanged: np.ndarray) -> Self:
        assert isinstance(self.inner, Updatable)
        return replace(self, histories=histories, inner=self.inner.updated(histories, unchanged))

    @cached_property
    def _trends(self) -> np.ndarray:
        if not (self.weighting.trend_power and self.histories.is_dated):
            return np.ones(self.histories.n_items, dtype=np.float32)
        ratios = trend_ratios(self.histories, self.weighting.trend_half_life)
        return (ratios**self.weighting.trend_power).astype(np.float32)

    def to_arrays(self) -> Arrays:
        own = {"inner": self.inner.kind, "weighting": json.dumps(asdict(self.weighting))}
        arrays = {name: np.array(text) for name, text in own.items()}
        return arrays | prefixed("inner.", self.inner.to_arrays())

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        kind = LINEAR_SCORERS[str(arrays["inner"])]
        inner = kind.from_arrays(unprefixed("inner.", arrays), histories)
        return cls(histories, inner, Weighting(**json.loads(str(arrays["weighting"]))))
