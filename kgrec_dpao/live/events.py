"""What a live event means to a graph, and whether the graph's log has it too."""

from collections import deque
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.events.roles import EventRules, typed
from kgrec_dpao.data.events.types import IGNORED, INTERACTION, TARGET, VOID
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.inference.ids import positions_of
from kgrec_dpao.live.store import DAY, Event

TAKEN = "stores_read"  # in a graph's provenance: by store, the last of its events and items read
_RATINGS = ("rating", "rate", "rated", "review", "reviewed")


class Kind(NamedTuple):
    name: str
    role: str  # or that of a row that no graph keeps, such as a return
    is_understood: bool = True


def last_taken(ckg: CKG, store: str, kind: str) -> int:
    return int(ckg.provenance.get(TAKEN, {}).get(store, {}).get(kind, 0))


def spelled_as(known: Vocabulary, id_: str) -> str:
    """The graph's own spelling of an id that it has, such as 7 for 7.0."""
    place = -1 if id_ in known else positions_of(known, [id_])[0]
    return id_ if place < 0 else known[place]


def is_rating(name: str | None) -> bool:
    return name_key(name or "") in _RATINGS


class Roles:
    """The graph's own ``EventRules``, asked once for each kind of event."""

    def __init__(self, ckg: CKG) -> None:
        self.rules, self._kind = EventRules.stored_in(ckg.provenance), lru_cache(4096)(self._asked)

    def of(self, event: Event) -> Kind:
        is_negative = min(event.value or 0, event.quantity or 0) < 0
        return self._kind(event.type, event.rating, is_negative)

    def _asked(self, name: str | None, rating: float | None, is_negative: bool) -> Kind:
        if is_rating(name) and self.rules.min_rating is not None and not self.rules.roles:
            name = None  # every row of that log was one
        row = {"event": name or INTERACTION.name, "value": -1.0 if is_negative else 1.0}
        rows = pd.DataFrame([row if rating is None else row | {"rating": rating}])
        try:
            with notes.muted(), notes.recording() as noted:
                rows = typed(self.rules.with_roles(rows))
        except DataError:
            return Kind(name or "", IGNORED, is_understood=False)
        if rows.empty:
            return Kind(name or "", IGNORED)
        return Kind(rows["event"].iloc[0], rows["role"].iloc[0], not noted.warnings)


def same_kind(name: str, role: str) -> str:
    """What two tellings of one event share. An order stays the same one when it fails."""
    return TARGET if role in (TARGET, VOID) else f"{role} {name.casefold()}"


def twins(keys: np.ndarray, times: np.ndarray, count: int) -> np.ndarray:
    """For each of the first ``count`` events, which of the others is the same one, or -1.

    A shop's export and its pages seldom agree to the second: one may have only the date, or local
    time. So events of one key pair up within a day, each at most once. They pair in their order,
    since taking the nearest first would cross days and leave both ends of a run of them unpaired.

    >>> twins(np.array([7, 7, 8, 7, 7, 8]), DAY * np.array([0.6, 1.6, 0, 0, 1, 2]), 3).tolist()
    [0, 1, -1]
    """
    found, order = np.full(count, -1), np.lexsort([times, keys])
    order = order[np.isin(keys[order], np.intersect1d(keys[:count], keys[count:]))]
    waiting: deque[tuple[int, int, float]] = deque()  # all of one side
    for event in zip(order.tolist(), keys[order].tolist(), times[order].tolist(), strict=True):
        place, key, time = event
        while waiting and (waiting[0][1] != key or time - waiting[0][2] > DAY):
            waiting.popleft()
        if waiting and (waiting[0][0] < count) != (place < count):
            own, other = sorted([waiting.popleft()[0], place])
            found[own] = other - count
        else:
            waiting.append(event)
    return found


def as_seconds(dates: np.ndarray) -> np.ndarray:
    return dates.astype("M8[us]").astype(np.int64) / 1e6


def as_dates(seconds: np.ndarray) -> np.ndarray:
    return np.round(np.asarray(seconds, float) * 1e6).astype(np.int64).astype("M8[us]")
