"""When things are bought: counts over several windows, and the time between repeats.

Time is counted in a user's visits, which any ordered log has, and in days where it has dates.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kgrec_dpao.data.events.ordering import packed, run_starts
from kgrec_dpao.graph.events import Events

Features = Iterator[tuple[str, np.ndarray]]
_DAY = np.timedelta64(1, "D")
_HALF_LIVES = {"visits": (1, 4, 16), "days": (7, 30)}
_ITEM_HALF_LIVES = {"visits": (0.5, 3), "days": (1, 7, 30)}
_PRIOR_GAPS, _PRIOR_CHANCES = 3, 30  # so that an item with few repeats stays near the average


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


def pair_rhythms(
    slots: np.ndarray, n_slots: int, clock: Clock, usual_gaps: np.ndarray | None = None
) -> Features:
    """For each slot, such as a user and an item, from the events that ``slots`` assigns to it.

    The events are in order of time. All features of a slot without events are zero.
    """
    unit, ages = clock
    counts, (last, first) = np.bincount(slots, minlength=n_slots), np.zeros((2, n_slots))
    last[slots], first[slots[::-1]] = ages, ages[::-1]  # of repeated places, the last one stays
    had, waited = counts > 0, 1 + last
    yield f"lately_{unit}", had / waited
    for half_life in _HALF_LIVES[unit]:
        yield f"{unit}_{half_life}", np.bincount(slots, np.exp2(-ages / half_life), n_slots)
    if usual_gaps is None:
        return
    yield f"rate_{unit}", counts / (2 + first)
    yield f"due_{unit}", waited * (counts - 1).clip(min=0) / (1 + first - last)
    yield f"usually_due_{unit}", had * waited / usual_gaps


def item_rhythms(events: Events, clock: Clock) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each item's usual time between repeats, and its features. None grows with the log."""
    (unit, ages), n_items = clock, events.n_items
    order = np.argsort(keys := packed(events.users, events.items), kind="stable")
    items, ordered, is_first = events.items[order], ages[order], run_starts(keys[order])
    gaps = np.where(is_first, 0, np.roll(ordered, 1) - ordered)
    repeats = np.bincount(items, gaps > 0, n_items)
    logs = np.bincount(items, np.log1p(gaps), n_items)
    mean_log = logs.sum() / max(repeats.sum(), 1)
    usual_gaps = np.exp((logs + _PRIOR_GAPS * mean_log) / (repeats + _PRIOR_GAPS))

    features = {}
    if repeats.any():
        # A buyer could have come back in all the time since their first purchase.
        chances = np.bincount(items, is_first * ordered, n_items)
        prior = _PRIOR_CHANCES * ages.mean() / 10
        rates = (repeats + prior * repeats.sum() / chances.sum()) / (chances + prior)
        features[f"popularity.repeats_by_{unit}"] = np.log(rates * chances.sum() / repeats.sum())
        features[f"popularity.gap_{unit}"] = np.log(usual_gaps) - mean_log
    ever = np.bincount(events.items, minlength=n_items)
    for half_life in _ITEM_HALF_LIVES[unit]:
        recent = np.bincount(events.items, np.exp2(-ages / half_life), n_items)
        expected = ever * recent.sum() / max(ever.sum(), 1)
        features[f"trend.sales_{unit}_{half_life}"] = np.log(0.05 + recent / recent.mean())
        features[f"trend.growth_{unit}_{half_life}"] = np.log((2 + recent) / (2 + expected))
    return usual_gaps, features
