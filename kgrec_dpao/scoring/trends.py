"""Counts that fade with time: what sells now, and what a user keeps buying."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, ArrayScorer, Attribution, Query

_DAY = np.timedelta64(1, "D")


def recent_popularity(events: Events, half_life: float) -> np.ndarray:
    """Each item's number of users, who count half for every ``half_life`` days since they came.

    The days run back from the last of all events. Without dates or a half-life, nothing fades.
    """
    edges, weights = events.edges(), None
    if events.is_dated and half_life and len(events):
        assert edges.times is not None
        weights = np.exp2((edges.times - edges.times.max()) / _DAY / half_life)
    return np.bincount(edges.items, weights, minlength=events.n_items).astype(np.float32)


def trend_ratios(events: Events, half_life: float) -> np.ndarray:
    """Each item's recent popularity over what its popularity of all time would lead one to expect.

    One is added to both counts, so that an item with few events stays near 1.
    """
    recent, ever = recent_popularity(events, half_life), recent_popularity(events, 0)
    return (recent + 1) / (ever * (recent.sum() / ever.sum()) + 1)


@dataclass(frozen=True, eq=False)
class BuyAgainScorer(ArrayScorer):
    """A user's own target items by their faded counts, and then all others by popularity."""

    kind = "buy-again"
    histories: Events  # of the known users
    half_life: float  # in days, or in events where the log has an order only; 0 for no decay
    popularity: np.ndarray  # in [0, 1), so that it ranks below every past item

    def score(self, users: np.ndarray) -> np.ndarray:
        return self.score_histories(self.histories.of_users(users))

    def score_histories(self, histories: Events) -> np.ndarray:
        own = histories.limited_to(len(self.popularity)).with_role(TARGET)
        counts = own.matrix(self._weights(own))
        scores = np.tile(self.popularity, (own.n_users, 1))
        scores[np.arange(own.n_users).repeat(np.diff(counts.indptr)), counts.indices] = (
            1 + counts.data
        )
        return scores

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        meaning = "zero, since this model counts the user's own purchases and follows no path"
        own = self.score_histories(query.history)[0, item] - self.popularity[item]
        return [Attribution(own * (query.sources == item), meaning, "interactions")]

    def _weights(self, events: Events) -> np.ndarray | None:
        if events.are_weights_given:
            return events.weights
        # A half-life in days says nothing about a history that has only an order.
        if not self.half_life or events.times is None or self.histories.is_dated > events.is_dated:
            return None
        if not self.histories.is_dated:
            return np.exp2(-events.ages() / self.half_life)
        latest = events.times[events.offsets[events.users + 1] - 1]
        return np.exp2((events.times - latest) / _DAY / self.half_life)

    def to_arrays(self) -> Arrays:
        return {"half_life": np.array(self.half_life), "popularity": self.popularity}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        return cls(histories, float(arrays["half_life"]), arrays["popularity"])
