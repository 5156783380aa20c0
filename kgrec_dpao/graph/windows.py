"""A built graph split again: in rolling windows of time, or to give it a validation part."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data.events.identity import basket_times
from kgrec_dpao.data.events.types import EVIDENCE, TARGET
from kgrec_dpao.data.splits.holdout import VALID, Log, at_random
from kgrec_dpao.data.splits.parts import parts_by_time
from kgrec_dpao.data.splits.sessions import BY_SESSION, SESSION, latest_sessions
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.assembly import target_pairs
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import EventParts, Events


class Window(NamedTuple):
    """Each part runs from its own moment up to, but without, the next one."""

    valid_from: np.datetime64
    test_from: np.datetime64
    until: np.datetime64


def rolling_windows(ckg: CKG, count: int) -> list[Window]:
    """The graph's own split, and then earlier ones, each moved back by its test part's length."""
    parts = ckg.events
    if parts is None or not all(len(part) and part.is_dated for part in parts):
        raise DataError(
            f"{option('windows')} needs dates; build the graph from a log that has them."
        )
    train, valid, test = map(_basket_times, parts)
    if train.max() > valid.min() or valid.max() > test.min():
        raise DataError(
            f"{option('windows')} needs one date for all users; build with "
            f"{option('test_from', 'DATE')} or {option('split', 'temporal')}."
        )
    # Where dates have no time of day, the last day lasts until the next.
    moments = np.unique(np.append(test, valid.max()))
    tick = np.diff(moments).min() if len(moments) > 1 else np.timedelta64(1, "s")
    own = Window(valid.min(), test.min(), test.max() + tick)
    step = own.until - own.test_from
    return [Window(*(moment - back * step for moment in own)) for back in range(count)]


def in_window(ckg: CKG, window: Window) -> CKG:
    """The graph split at ``window``, without later events. Its ids and triples stay as they are."""
    assert ckg.events is not None
    events = _split_at(ckg.events, window)
    train, valid, test = target_pairs(events, ckg.repeats)
    guests = ckg.guests and _split_at(ckg.guests, window)
    return replace(ckg, train=train, valid=valid, test=test, events=events, guests=guests)


def with_validation_part(ckg: CKG) -> CKG:
    """A graph that holds nothing out, with validation events chosen as a build would."""
    events, guests = ckg.known_events(), ckg.guests
    roles = np.where(events.has_role(TARGET), TARGET, EVIDENCE)
    rows = _rows(events).assign(item=events.items, role=roles)
    if by_session := ckg.provenance.get(BY_SESSION):
        rows["user"] = pd.Categorical.from_codes(events.users, ckg.users.index)  # ids give an order
    log = Log(rows, 0, ckg.repeats, parts=(VALID,))
    if by_session:
        method, places = SESSION, latest_sessions(log)
    else:
        method, places = ("random", at_random(log)) if events.times is None else parts_by_time(log)
    parts = _divided(events, places)
    if guests and method == "temporal":
        guests = _divided(
            guests.train, _basket_times(guests.train) >= _basket_times(parts.valid).min()
        )
    train, valid, _ = target_pairs(parts, ckg.repeats)
    return replace(ckg, train=train, valid=valid, events=ckg.events and parts, guests=guests)


def _split_at(parts: EventParts, window: Window) -> EventParts:
    log = EventParts.unsplit(*parts).train
    return _divided(log, np.searchsorted(np.array(window), _basket_times(log), side="right"))


def _divided(log: Events, places: np.ndarray) -> EventParts:
    return EventParts(*(log.where(places == part) for part in range(3)))


def _basket_times(log: Events) -> np.ndarray:
    return basket_times(_rows(log)).to_numpy()


def _rows(log: Events) -> pd.DataFrame:
    columns = {"user": log.users, "time": log.times, "basket": log.baskets}
    return pd.DataFrame({name: column for name, column in columns.items() if column is not None})
