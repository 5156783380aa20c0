"""The validation task as it stood at earlier dates, each with nothing of its own future."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kgrec_dpao.data.events.types import EVIDENCE, TARGET
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.histories import excluded_items
from kgrec_dpao.scoring.rhythms import clocks

_MOST_DATES = 16
_LEAST_PAST = 0.4  # of the log; with less, the counts are on another scale than today's


def earlier_tasks(data: TrainingGraph, valid: HeldOut) -> Iterator[tuple[TrainingGraph, HeldOut]]:
    """The graph before each cut-off, latest first, and the task of finding what came next."""
    (periods, of_guests), events = _periods(data, valid), data.events
    for back in _cut_offs(periods):
        assert events is not None
        past, guests = events.where(periods > back), None
        if data.guests and of_guests is not None:
            guests = data.guests.where(of_guests > back)
        pairs = past.with_role(TARGET).pairs().astype(np.int64)
        yield (
            replace(data, pairs=pairs, events=past, guests=guests),
            _task(past, events.where(periods == back), data.repeats),
        )


def count_earlier_dates(data: TrainingGraph, valid: HeldOut) -> int:
    return len(_cut_offs(_periods(data, valid)[0]))


def _periods(data: TrainingGraph, valid: HeldOut) -> tuple[np.ndarray, np.ndarray | None]:
    """Of the users' events and of the guests', from 0 for the latest; none without an order.

    Each period is as long as the validation part, in time or in each user's visits.
    """
    events, later, guests = data.events, valid.later, data.guests
    if not (events and later):
        return np.zeros(0), None
    assert events.times is not None
    assert later.times is not None
    end = events.times.max()
    if later.times.min() >= end and later.times.max() > end:
        span = later.times.max() - end
        of_guests = (end - guests.times) // span if guests and guests.times is not None else None
        return (end - events.times) // span, of_guests
    if events.has_role(EVIDENCE).any():
        return np.zeros(0), None  # the view just before a purchase would give it away
    visits = clocks(later, None)[0].ages[later.offsets[valid.users]] + 1
    return clocks(events, None)[0].ages // round(visits.mean()), None


def _cut_offs(periods: np.ndarray) -> list[int]:
    least = max(_LEAST_PAST * len(periods), 1)
    return [back for back in range(_MOST_DATES) if (periods > back).sum() >= least]


def _task(past: Events, period: Events, repeats: bool) -> HeldOut:
    had, wanted = (events.with_role(TARGET).binary for events in (past, period))
    users = np.flatnonzero(np.diff(had.indptr))
    task = HeldOut(excluded_items(past, repeats), wanted, users, past=had, repeats=repeats)
    return task.finding(wanted if repeats else wanted - wanted.multiply(had))
