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
    """The graph before each cut-off, latest first, and the task of finding what came next.

    Each period is as long as the validation part, in time or in each user's visits.
    """
    events, later = data.events, valid.later
    if events is None or later is None or not (len(events) and len(later)):
        return
    assert events.times is not None
    assert later.times is not None
    end, guests = events.times.max(), None
    if later.times.min() >= end and later.times.max() > end:
        span, guests = later.times.max() - end, data.guests
        periods = (end - events.times) // span
    elif events.has_role(EVIDENCE).any():
        return  # the view just before a purchase would give it away
    else:
        visits = clocks(later, None)[0].ages[later.offsets[valid.users]] + 1
        periods = clocks(events, None)[0].ages // round(visits.mean())
    for back in range(_MOST_DATES):
        past = events.where(periods > back)
        if len(past) < _LEAST_PAST * len(events):
            return
        if guests and guests.times is not None:
            guests = guests.where((end - guests.times) // span > back)
        pairs = past.with_role(TARGET).pairs().astype(np.int64)
        yield (
            replace(data, pairs=pairs, events=past, guests=guests),
            _task(past, events.where(periods == back), data.repeats),
        )


def _task(past: Events, period: Events, repeats: bool) -> HeldOut:
    had, wanted = (events.with_role(TARGET).binary for events in (past, period))
    users = np.flatnonzero(np.diff(had.indptr))
    task = HeldOut(excluded_items(past, repeats), wanted, users, past=had, repeats=repeats)
    return task.finding(wanted if repeats else wanted - wanted.multiply(had))
