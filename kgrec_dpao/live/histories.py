"""Users' histories with the events that the store has and their run has not."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.events.types import (
    EVIDENCE,
    IGNORED,
    MAX_EVENT_TYPES,
    NEGATIVE,
    ROLES,
    TARGET,
    EventType,
)
from kgrec_dpao.data.events.undoing import after_returns, with_last_opinions
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import DETAILS, GAPS, Events
from kgrec_dpao.inference.ids import positions_of
from kgrec_dpao.live.events import Kind, Roles, as_dates, as_seconds, same_kind, twins
from kgrec_dpao.live.store import DAY, Event

_REMEMBERED = 8192  # histories, and items' positions
_LONGEST_LEAD = 30 * DAY  # over the run's last event; after a longer one, all the past would fade


class LiveHistories:
    """``log`` has all events of the graph's users, and ``saved_at`` is when their run was saved."""

    def __init__(self, ckg: CKG, log: Events, saved_at: float) -> None:
        self.roles, self._ckg, self._log, self._saved_at = Roles(ckg), ckg, log, saved_at
        self._types, self._adding = log.event_types, Lock()
        last: Any = 0 if log.times is None else log.times.max()
        self.end = float(as_seconds(last)) if log.is_dated else 0  # of the log, in Unix seconds
        self._last = last
        self._history = lru_cache(_REMEMBERED)(self._joined)
        self._item = lru_cache(16 * _REMEMBERED)(lambda item: positions_of(ckg.items, [item])[0])
        self._user = lru_cache(16 * _REMEMBERED)(lambda user: positions_of(ckg.users, [user]))

    def of(self, events: Iterable[Event]) -> dict[str, Events]:
        """The whole history of each user for whom these events, oldest first, change anything."""
        by_user = defaultdict(list)
        for event in events:
            by_user[event.user_id].append(event)
        found = {user: self._history(tuple(own)) for user, own in by_user.items()}
        return {user: history for user, history in found.items() if history is not None}

    def _joined(self, events: tuple[Event, ...]) -> Events | None:
        user = self._user(events[0].user_id)
        past = self._log.of_users(user[user >= 0])
        usable = [e for e in events if self._item(e.item) >= 0 and self.roles.of(e).role != IGNORED]
        if not (new := self._unheard(past, sorted(usable, key=lambda event: event.time))):
            return None
        kinds = [*map(self.roles.of, new)]
        added: dict[str, Any] = {
            "users": np.zeros(len(new)),
            "items": [self._item(event.item) for event in new],
            "types": [*map(self._type, kinds)],
            "times": self._times(np.array([event.time for event in new])),
            "weights": [abs(event.quantity or 1) for event in new],
            "baskets": np.full(len(new), GAPS["baskets"]),
            "values": [np.nan if event.value is None else abs(event.value) for event in new],
        }
        columns = {
            name: np.concatenate([own, np.asarray(added[name]).astype(own.dtype)])
            for name, own in past.columns().items()
        }
        disliked = past.items[past.has_role(NEGATIVE)].tolist()
        if {kind.role for kind in kinds} - {TARGET, EVIDENCE} or {*disliked} & {*added["items"]}:
            columns = _settled(columns, [*(past.event_types[n] for n in past.types), *kinds])
        order = np.argsort(columns.get("times", columns["users"]), kind="stable")
        ordered = {name: column[order] for name, column in columns.items()}
        return replace(past, n_users=1, event_types=self._types, **ordered)  # type: ignore[arg-type]

    def _unheard(self, past: Events, events: list[Event]) -> list[Event]:
        """Without those that reached the run through an export."""
        early = [event for event in events if event.arrived < self._saved_at]
        if not early or not len(past):
            return events
        told = [(self._item(event.item), same_kind(*self.roles.of(event)[:2])) for event in early]
        names = [same_kind(*kind) for kind in past.event_types]
        told += zip(past.items.tolist(), (names[number] for number in past.types), strict=True)
        times = np.zeros(len(told))
        if past.times is not None and past.is_dated:
            times = np.append([event.time for event in early], as_seconds(past.times))
        found = twins(np.array([*map(hash, told)]), times, len(early))
        heard = {id(event) for event, twin in zip(early, found, strict=True) if twin >= 0}
        return [event for event in events if id(event) not in heard]

    def _times(self, seconds: np.ndarray) -> np.ndarray:
        steps = 1 + np.unique(seconds, return_inverse=True)[1]
        if not self._log.is_dated:
            return self._last + steps
        return as_dates(np.where(seconds > self.end + _LONGEST_LEAD, self.end + steps, seconds))

    def _type(self, kind: Kind) -> int:
        """The graph's own types keep their numbers, for models that have a parameter for each."""
        if kind.role not in ROLES:
            return 0  # it only undoes others
        with self._adding:
            known = [same_kind(*other) for other in self._types]
            if (own := EventType(kind.name, kind.role)) in self._types:
                return self._types.index(own)
            if same_kind(*own) in known:
                return known.index(same_kind(*own))
            if len(known) >= MAX_EVENT_TYPES:
                own = EventType(own.role, own.role)
            self._types += (own,) * (own not in self._types)
            return self._types.index(own)


def _settled(
    columns: dict[str, np.ndarray], kinds: list[EventType | Kind]
) -> dict[str, np.ndarray]:
    """The events that stand after returns and changes of mind."""
    details = {name: columns[column] for name, column in DETAILS.items() if column in columns}
    names = {"event": [kind.name for kind in kinds], "role": [kind.role for kind in kinds]}
    rows = pd.DataFrame({"user": "user", "item": columns["items"]} | names | details)
    with notes.muted():
        rows = after_returns(with_last_opinions(rows))[0]
    changed = {DETAILS[name]: rows[name].to_numpy() for name in details}
    return {name: column[rows.index] for name, column in columns.items()} | changed
