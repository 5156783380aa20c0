"""Dividing a log into training, validation and test parts."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.events.filters import distinct_pairs
from kgrec_dpao.data.events.identity import basket_times
from kgrec_dpao.data.events.ordering import packed
from kgrec_dpao.data.events.roles import has_role
from kgrec_dpao.data.events.times import has_dates, parse_cutoff
from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.data.ids import as_ids, as_text, codes_of, positions_in
from kgrec_dpao.data.splits import holdout
from kgrec_dpao.data.splits.holdout import SHARE, TEST, TRAIN, VALID, Log
from kgrec_dpao.data.splits.sessions import SESSION, latest_sessions
from kgrec_dpao.errors import DataError, UsageError, unknown_name

_METHODS: dict[str, Callable[[Log], np.ndarray]] = {
    "random": holdout.at_random,
    "temporal": holdout.latest_overall,
    "user-temporal": holdout.latest_per_user,
    "leave-one-out": holdout.leave_one_out,
    SESSION: latest_sessions,
    "cold-item": holdout.cold_items,
    "none": holdout.nothing,
}
# A date must leave each held-out part this many users with a history, or this share of all.
_ENOUGH_USERS, _ENOUGH_SHARE = 200, 1 / 3


class Split(NamedTuple):
    """The rows of each part, with the columns ``user`` and ``item`` and any others of the log.

    >>> rows = pd.DataFrame({"user": ["ann", "ann"], "item": ["hat", "cap"]})
    >>> len(Split(train=rows[:1], valid=rows[:0], test=rows[1:]).test)
    1
    """

    train: pd.DataFrame
    valid: pd.DataFrame
    test: pd.DataFrame

    @classmethod
    def of(cls, rows: pd.DataFrame, parts: np.ndarray) -> Self:
        """Divide ``rows`` by the number of each one's part: 0, 1 or 2.

        >>> len(Split.of(pd.DataFrame({"user": ["ann"], "item": ["hat"]}), np.array([1])).valid)
        1
        """
        return cls(*(rows[parts == part] for part in (TRAIN, VALID, TEST)))


def split_interactions(interactions: pd.DataFrame, method: str = "random", seed: int = 0) -> Split:
    """Remove repeats, then hold out a test part and a validation part of the distinct pairs.

    ``random`` holds out a tenth of the pairs for each; ``temporal`` the latest tenth of all pairs
    and the tenth before it; ``user-temporal`` the same of each user's pairs; ``leave-one-out`` each
    user's last pair and the one before it (random ones, without a ``time`` column); ``session``
    the latest tenth of the sessions and the tenth before it; ``cold-item`` all pairs of a tenth of
    the items each; ``none`` nothing.

    >>> log = pd.DataFrame({"user": "ann", "item": ["tea", "jam", "tea", "oil"], "time": range(4)})
    >>> [list(part["item"]) for part in split_interactions(log, "leave-one-out")]
    [['tea'], ['jam'], ['oil']]
    """
    return split_events(distinct_pairs(interactions), method, seed)


def split_events(
    events: pd.DataFrame, method: str = "random", seed: int = 0, repeats: bool = False
) -> Split:
    """Divide a log by a method of ``split_interactions``, keeping every row and column.

    With ``repeats``, each occurrence of a pair can be held out, not only the first.

    >>> log = pd.DataFrame({"user": "ann", "item": ["tea", "jam", "oil", "tea"], "time": range(4)})
    >>> [list(part["item"]) for part in split_events(log, "leave-one-out", repeats=True)]
    [['tea', 'jam'], ['oil'], ['tea']]
    """
    return Split.of(events, _METHODS[split_method(method)](Log(events, seed, repeats)))


def parts_by_time(log: Log) -> tuple[str, np.ndarray]:
    """The default for a log with times, and its name: one date for all, if that can be scored."""
    reason = "the times only give an order"
    if has_dates(log.rows["time"]):
        parts = holdout.latest_overall(log)
        n_scored = min(_count_scored(log, parts, part) for part in log.parts)
        n_able = np.count_nonzero(np.bincount(log.users[log.examples[0]]) > len(log.parts))
        if n_scored >= max(1, min(_ENOUGH_USERS, _ENOUGH_SHARE * n_able)):
            notes.chose("The latest events are held out, from one date for all users.")
            return "temporal", parts
        reason = f"one date for all would leave only {n_scored:,} known users to score"
    notes.chose(f"Each user's latest events are held out: {reason}.")
    method = "leave-one-out" if log.repeats else "user-temporal"
    return method, _METHODS[method](log)


def _count_scored(log: Log, parts: np.ndarray, part: int) -> int:
    """The users with a target in training and one to be found in ``part``."""
    known, held = log.is_target & (parts == TRAIN), log.is_target & (parts == part)
    users = log.users[held]
    if not log.repeats:
        keys = packed(log.users, log.items)
        users = users[~pd.Index(keys[held]).isin(keys[log.is_target & (parts < part)])]
    return len(np.intersect1d(users, np.flatnonzero(np.bincount(log.users[known]))))


def keep_split(
    train: pd.DataFrame, test: pd.DataFrame, valid: pd.DataFrame | None = None, seed: int = 0
) -> Split:
    """Keep a given split, as distinct pairs. Without ``valid``, a tenth of training becomes it.

    >>> train = pd.DataFrame({"user": "ann", "item": ["tea", "jam"]})
    >>> [len(part) for part in keep_split(train, pd.DataFrame({"user": ["ann"], "item": ["oil"]}))]
    [1, 1, 1]
    """
    valid = None if valid is None else distinct_pairs(valid)
    return keep_events(distinct_pairs(train), distinct_pairs(test), valid, seed)


def keep_events(
    train: pd.DataFrame,
    test: pd.DataFrame,
    valid: pd.DataFrame | None = None,
    seed: int = 0,
    repeats: bool = False,
    by_session: bool = False,
) -> Split:
    """``keep_split`` for whole logs. Validation is carved as the test part seems to have been."""
    if valid is None:
        log = Log(train, seed, repeats, parts=(VALID,))
        parts = latest_sessions(log) if by_session else _like_the_test(log, test)(log)
        train, valid = train[parts == TRAIN], train[parts == VALID]
    elif not repeats:
        repeated = _among(valid, train)
        what = "validation pairs that are in training too"
        notes.dropped(_count_pairs(valid[repeated]), what, logging.WARNING)
        valid = valid[~repeated]
    if not repeats:
        overlap = _among(test, train) | _among(test, valid)
        notes.count("train_test_overlap", count := _count_pairs(test[overlap]))
        notes.dropped(count, "test pairs that are in training too", logging.WARNING)
        test = test[~overlap]
    return Split(train, valid, test)


def _like_the_test(log: Log, test: pd.DataFrame) -> Callable[[Log], np.ndarray]:
    train = log.rows
    if "time" not in train or "time" not in test:
        return holdout.at_random
    if test["time"].min() > train["time"].max():
        notes.chose("The test part follows training, so validation is training's latest tenth.")
        return holdout.latest_overall
    ends, starts = (rows["time"].groupby(as_text(rows["user"])) for rows in (train, test))
    leads = (starts.min() - ends.max()).dropna()
    if log.baskets is not None and len(leads) and (leads > 0 * leads).all():
        notes.chose("Each user's test baskets come last, so validation is the basket before them.")
        return holdout.leave_one_out
    return holdout.at_random


def cut_at(
    events: pd.DataFrame,
    moment: object,
    flag: str,
    times_of: Callable[[pd.DataFrame], pd.Series] = basket_times,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The events before ``moment``, as typed for ``flag``, and those from it on."""
    if "time" not in events:
        raise DataError(f"{flag} needs times; name their column with {option('time_col')}.")
    times = times_of(events)
    is_later = (times >= parse_cutoff(moment, times, flag)).to_numpy()
    is_target = has_role(events, TARGET)
    if is_later[is_target].all() or not is_later[is_target].any():
        side = "before" if is_later[is_target].any() else "from"
        raise DataError(
            f"There is nothing to predict {side} {flag} {moment}; choose a moment after "
            f"{times[is_target].min()} and up to {times[is_target].max()}."
        )
    return events[~is_later], events[is_later]


def cut_latest_tenth(events: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Cut where about a tenth of the target events are later, and some are earlier."""
    every = basket_times(events)
    times: Any = every[has_role(events, TARGET)]
    moment = max(times.quantile(1 - SHARE, "higher"), times[times > times.min()].min())
    is_later = (every >= moment).to_numpy() & (moment > times.min())
    if is_later.any():
        notes.chose(
            f"Validation starts at {moment}. Choose another moment with {option('valid_from')}."
        )
    return events[~is_later], events[is_later]


def split_method(name: str) -> str:
    """The proper spelling of a method's name."""
    method = name.lower().replace("_", "-")
    if method not in _METHODS:
        raise UsageError(unknown_name("split", name, _METHODS))
    return method


def _among(rows: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """Mark the target rows whose pair is a target among ``others``."""
    known = [as_ids(others[end][has_role(others, TARGET)]) for end in ("user", "item")]
    users, items = (
        positions_in(ids.cat.categories, rows[end])
        for ids, end in zip(known, ("user", "item"), strict=True)
    )
    # An id that the others lack has position -1, which makes its key negative.
    keys = pd.Index(packed(users, items))
    return keys.isin(packed(*map(codes_of, known))) & has_role(rows, TARGET)


def _count_pairs(rows: pd.DataFrame) -> int:
    return len(rows[["user", "item"]].drop_duplicates())
