"""What the second stage knows about a user and a candidate, besides the models' scores.

A feature is named ``signal.detail``, and explanations add up the features of each signal.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.ordering import run_starts
from kgrec_dpao.data.events.types import EVIDENCE, TARGET
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays
from kgrec_dpao.scoring.trends import trend_ratios

Features = Iterator[tuple[str, np.ndarray]]  # each with an entry per pair
_DAY = np.timedelta64(1, "D")
_TREND_HALF_LIVES, _REPEAT_HALF_LIVES = (3, 14), (14, 120)  # in days
_TRANSITION_LAGS, _RECENT_EVENTS, _RECENT_DECAY = 3, 20, 0.75


class Pairs(NamedTuple):
    """Candidates, sorted by user. Users are rows of the histories that are being scored."""

    users: np.ndarray
    items: np.ndarray

    def entries_of(self, matrix: sparse.csr_array) -> np.ndarray:
        """The pairs' entries in a user × item matrix."""
        if len(self.users) == 0:
            return np.zeros(0, dtype=matrix.dtype)
        matrix.sum_duplicates()  # so that each look-up is a binary search
        return matrix[self.users, self.items]


class ItemContent(NamedTuple):
    """What items are, as opposed to who had them. Either matrix may have no entries."""

    attributes: sparse.csr_array  # item × node: unit rows over the neighbours in the triples
    features: np.ndarray  # item × d: unit rows from text or given vectors

    def to_arrays(self) -> Arrays:
        parts = {name: getattr(self.attributes, name) for name in ("data", "indices", "indptr")}
        return parts | {"shape": np.array(self.attributes.shape), "features": self.features}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        parts = arrays["data"], arrays["indices"], arrays["indptr"]
        attributes = sparse.csr_array(parts, shape=tuple(arrays["shape"]))
        attributes.check_format()  # SciPy's products trust the indices
        return cls(attributes, arrays["features"])


@dataclass(frozen=True, eq=False)
class Signals:
    """Computes the features that a log supports: an undated one has no trends, for instance."""

    known: Events  # what the first stage was fitted on, with a column for every item
    content: ItemContent

    def features(self, histories: Events, pairs: Pairs) -> Features:
        profiles = self._profiles(histories)
        for name, values in self._item_features.items():
            yield name, values[pairs.items]
        yield "activity.items", np.log1p(histories.sizes)[pairs.users]
        usual = (profiles["all"] @ self._popularity)[pairs.users]
        yield "popularity.of_history", usual
        yield "popularity.over_history", _coarse(self._popularity[pairs.items] - usual)
        for name, profile in profiles.items():
            yield from self._similarities(name, profile, pairs)
            if self.known.times is not None:
                yield f"transitions.from_{name}", pairs.entries_of(profile @ self._transitions)
        yield from self._own_events(histories, pairs)

    def _profiles(self, histories: Events) -> dict[str, sparse.csr_array]:
        """Users as means of their items: of all and, in an ordered log, of the latest ones."""
        profiles = {"all": histories.strengths}
        if self.known.times is not None:
            ages = histories.ages()
            recent = histories.where(ages < _RECENT_EVENTS)
            profiles["recent"] = recent.matrix(_RECENT_DECAY ** ages[ages < _RECENT_EVENTS])
            profiles["last"] = histories.where(ages == 0).binary
        return {
            name: (rows / rows.sum(axis=1).clip(min=1e-9)[:, None]).tocsr()
            for name, rows in profiles.items()
        }

    def _similarities(self, name: str, profile: sparse.csr_array, pairs: Pairs) -> Features:
        attributes, features = self.content
        if attributes.nnz:
            own = attributes[pairs.items].tocoo()
            shared = Pairs(pairs.users[own.row], own.col).entries_of(profile @ attributes)
            yield f"attributes.{name}", np.bincount(own.row, shared * own.data, len(pairs.items))
        if features.size:
            means = profile @ features
            starts = np.searchsorted(pairs.users, np.arange(1, len(means)))
            each = zip(np.split(pairs.items, starts), means, strict=True)
            yield f"text.{name}", np.concatenate([features[items] @ mean for items, mean in each])

    def _own_events(self, histories: Events, pairs: Pairs) -> Features:
        """The user's events with the candidate itself: earlier purchases, or views."""
        targets = histories.with_role(TARGET)
        yield "own_events.evidence", pairs.entries_of(histories.with_role(EVIDENCE).matrix())
        counts = targets.matrix()
        yield "own_events.targets", pairs.entries_of(counts)
        repeats = 1 - np.diff(counts.indptr) / counts.sum(axis=1).clip(min=1)
        yield "activity.repeat_share", repeats[pairs.users]
        if histories.times is not None:
            recency = histories.matrix(1 / (1 + histories.ages()))
            yield "own_events.recency", pairs.entries_of(recency)
        if not (histories.is_dated and self.known.is_dated and len(histories)):
            return
        assert histories.times is not None
        assert targets.times is not None
        latest = histories.times[(histories.offsets[1:] - 1).clip(min=0)]
        now = np.maximum(latest, self._now)
        yield "activity.days_idle", np.log1p((now - latest) / _DAY)[pairs.users]
        for half_life in _REPEAT_HALF_LIVES:
            weights = np.exp2((targets.times - now[targets.users]) / _DAY / half_life)
            own = pairs.entries_of(targets.matrix(weights))
            is_order = run_starts(targets.users) | run_starts(targets.times)
            orders = np.bincount(targets.users, weights * is_order, histories.n_users)
            yield f"own_events.decayed_{half_life}", own
            yield f"own_events.share_of_orders_{half_life}", own / (0.5 + orders[pairs.users])

    @cached_property
    def _item_features(self) -> dict[str, np.ndarray]:
        known = self.known
        features = {"popularity.item": _coarse(self._popularity)}
        targets = known.with_role(TARGET)
        if len(targets) > targets.binary.nnz:
            again, buyers = ((targets.matrix() > n).sum(axis=0) for n in (1, 0))
            features["popularity.repeat_rate"] = _coarse(np.log((1 + again) / (5 + buyers)))
        if known.is_dated:
            for half_life in _TREND_HALF_LIVES:
                features[f"trend.{half_life}"] = _coarse(np.log(trend_ratios(known, half_life)))
        return features

    @cached_property
    def _popularity(self) -> np.ndarray:
        """The log of each item's degree, relative to the mean so that a refit does not shift it."""
        degrees = self.known.binary.sum(axis=0)
        return np.log(0.05 + degrees / degrees[degrees > 0].mean())

    @cached_property
    def _transitions(self) -> sparse.csr_array:
        """Item × item: how often one follows the other closely, over the first one's total."""
        users, items, n_items = self.known.users, self.known.items, self.known.n_items
        counts = sparse.csr_array((n_items, n_items), dtype=np.float32)
        for lag in range(1, _TRANSITION_LAGS + 1):
            rows = np.flatnonzero(users[lag:] == users[:-lag])
            weights = np.full(len(rows), 1 / lag, dtype=np.float32)
            counts += sparse.csr_array((weights, (items[rows], items[rows + lag])), counts.shape)
        counts += counts.T / 2  # the order of events that are close together is partly chance
        return (counts / (10 + counts.sum(axis=1))[:, None]).tocsr()

    @cached_property
    def _now(self) -> np.datetime64:
        assert self.known.times is not None
        return self.known.times.max()


def _coarse(values: np.ndarray) -> np.ndarray:
    """An exact value would identify an item, and the trees would memorise its validation pairs."""
    return np.round(3 * values) / 3
