"""When things are bought: counts over several windows, and the time between repeats.

Time is counted in a user's visits, which any ordered log has, and in days where it has dates.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from kgrec_dpao.data.events.ordering import packed, run_starts
from kgrec_dpao.graph.events import Events

Features = Iterator[tuple[str, np.ndarray]]
_DAY = np.timedelta64(1, "D")
_HALF_LIVES = {"visits": (1, 4, 16), "days": (7, 30)}
_ITEM_HALF_LIVES = {"visits": (0.5, 3), "days": (1, 7, 30)}
_PRIOR_COUNT = 3  # of average repeats or buyers, so that a rare item stays near the average


class Clock(NamedTuple):
    """How long ago each of some events was."""

    unit: str
    ages: np.ndarray


def clocks(events: Events, now: np.datetime64 | None) -> list[Clock]:
    """A visit is all of a user's events of one moment. Days run back from ``now``, or from the
    user's latest event if that is later.

    >>> events = Events.of([0, 0, 0], [2, 1, 2], n_users=1, n_items=3, times=[4, 4, 9])
    >>> clocks(events, None)[0].ages.tolist()
    [1.0, 1.0, 0.0]
    """
    if (times := events.times) is None:
        return []
    last = events.offsets[events.users + 1] - 1
    visits = np.cumsum(run_starts(events.users) | run_starts(times))
    found = [Clock("visits", (visits[last] - visits).astype(np.float32))]
    if events.is_dated and now is not None:
        days = (np.maximum(times[last], now) - times) / _DAY
        found.append(Clock("days", days.astype(np.float32)))
    return found


class Slots(NamedTuple):
    """Joins (user, item) pairs with those of the user's events that are of the item's group."""

    rows: np.ndarray  # of the events that have a pair
    of_rows: np.ndarray
    of_pairs: np.ndarray

    @classmethod
    def of(cls, events: Events, users: np.ndarray, items: np.ndarray, groups: np.ndarray) -> Self:
        """``groups`` has a number for each item."""
        table = np.zeros((events.n_users, groups.max() + 1), dtype=np.int32)
        table[users, groups[items]] = 1 + np.arange(len(items))
        rows = np.flatnonzero(slots := table[events.users, groups[events.items]])
        return cls(rows, slots[rows] - 1, table[users, groups[items]] - 1)

    def totals(self, weights: np.ndarray | None = None) -> np.ndarray:
        """For each pair, its number of events or the sum of their ``weights``."""
        return np.bincount(self.of_rows, weights, len(self.of_pairs))[self.of_pairs]

    def least(self, values: np.ndarray) -> np.ndarray:
        """For each pair, the least of its events' ``values``; infinite without any."""
        least = np.full(len(self.of_pairs), np.inf, dtype=values.dtype)
        np.minimum.at(least, self.of_rows, values)
        return least[self.of_pairs]


def recent_counts(slots: Slots, clock: Clock) -> Features:
    """All are zero for a pair without events."""
    unit, ages = clock.unit, clock.ages[slots.rows]
    yield f"lately_{unit}", 1 / (1 + slots.least(ages))
    for half_life in _HALF_LIVES[unit]:
        yield f"{unit}_{half_life}", slots.totals(np.exp2(-ages / half_life))


def repeat_rhythms(slots: Slots, clock: Clock, usual_gaps: np.ndarray) -> Features:
    """The same, with how due a repeat is by the user's own gaps and by the item's usual one."""
    yield from recent_counts(slots, clock)
    counts, ages = slots.totals(), clock.ages[slots.rows]
    last, first = (np.where(counts > 0, sign * slots.least(sign * ages), 0) for sign in (1, -1))
    waited = (counts > 0) * (1 + last)
    yield f"rate_{clock.unit}", counts / (_HALF_LIVES[clock.unit][-1] + first)
    yield f"due_{clock.unit}", waited * (counts - 1) / (1 + first - last)
    yield f"usually_due_{clock.unit}", waited / usual_gaps


class ItemRhythms(NamedTuple):
    usual_gaps: np.ndarray  # between an item's repeats
    features: dict[str, np.ndarray]  # logarithms, which do not grow with the log


def item_rhythms(events: Events, clock: Clock) -> ItemRhythms:
    (unit, ages), n_items = clock, events.n_items
    order = np.argsort(keys := packed(events.users, events.items), kind="stable")
    items, ordered, is_first = events.items[order], ages[order], run_starts(keys[order])
    gaps = np.where(is_first, 0, np.roll(ordered, 1) - ordered)
    repeats = np.bincount(items, gaps > 0, n_items)
    logs = np.bincount(items, np.log1p(gaps), n_items)
    mean_log = logs.sum() / max(repeats.sum(), 1)
    usual_gaps = np.exp((logs + _PRIOR_COUNT * mean_log) / (repeats + _PRIOR_COUNT))

    features = {}
    if repeats.any():
        # A buyer could have come back in all the time since their first purchase.
        chances = np.bincount(items, is_first * ordered, n_items)
        prior = _PRIOR_COUNT * ages.mean()
        rates = (repeats + prior * repeats.sum() / chances.sum()) / (chances + prior)
        features[f"popularity.repeats_by_{unit}"] = np.log(rates * chances.sum() / repeats.sum())
        features[f"popularity.gap_{unit}"] = np.log(usual_gaps) - mean_log
    ever = np.bincount(events.items, minlength=n_items)
    for half_life in _ITEM_HALF_LIVES[unit]:
        recent = np.bincount(events.items, np.exp2(-ages / half_life), n_items)
        expected = ever * recent.sum() / max(ever.sum(), 1)
        features[f"trend.sales_{unit}_{half_life}"] = np.log(0.05 + recent / (recent.mean() or 1))
        features[f"trend.growth_{unit}_{half_life}"] = np.log((2 + recent) / (2 + expected))
    return ItemRhythms(usual_gaps, features)
