"""The same graph as it stood earlier, for back-tests over rolling windows of time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kgrec_dpao.caller import option
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.assembly import target_pairs
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import EventParts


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
    train, valid, test = (np.asarray(part.times) for part in parts)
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
    log = ckg.events.train.followed_by(ckg.events.valid).followed_by(ckg.events.test)
    assert log.times is not None
    places = np.searchsorted(np.array(window), log.times, side="right")
    events = EventParts(*(log.where(places == part) for part in range(3)))
    train, valid, test = target_pairs(events, ckg.repeats)
    return replace(ckg, train=train, valid=valid, test=test, events=events)
