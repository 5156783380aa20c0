"""From the logs as read to a split: roles, then the k-core, then the parts."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.triples import ENDS
from kgrec_dpao.data.events.filters import core_ids
from kgrec_dpao.data.events.identity import STEP, basket_times, digest_of, receipts_of
from kgrec_dpao.data.events.roles import EventRules, has_role, is_guest
from kgrec_dpao.data.events.times import has_dates, with_sound_dates
from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.data.events.undoing import after_returns, with_last_opinions
from kgrec_dpao.data.ids import positions_in
from kgrec_dpao.data.options import BuildOptions
from kgrec_dpao.data.splits import sessions
from kgrec_dpao.data.splits.holdout import TRAIN, VALID, Log
from kgrec_dpao.data.splits.parts import (
    Split,
    cut_at,
    cut_latest_tenth,
    keep_events,
    parts_by_time,
    split_events,
    split_method,
)
from kgrec_dpao.data.splits.sessions import BY_SESSION, GIVEN_CASES, SESSION
from kgrec_dpao.errors import DataError, UsageError

GIVEN, BY_DATE = "given", "by date"
_MANY_REPEATS = 0.1
TABLES_READ = "tables_read"  # in a graph's provenance: the digests of tables without times


class Prepared(NamedTuple):
    split: Split
    guests: Split  # the purchases in baskets without a user
    triples: pd.DataFrame  # without those of users and items outside the core
    receipts: np.ndarray  # see ``CKG.receipts``
    settings: dict[str, Any]  # for the graph's provenance


def needs_time(options: BuildOptions) -> bool:
    """Whether the split cannot be made without times. Options that conflict are refused."""
    method = options.split and split_method(options.split)
    if _is_by_date(options) and method not in (None, "temporal", SESSION):
        raise UsageError(
            f"{option('valid_from')} and {option('test_from')} make the split; leave out "
            f"{option('split')}."
        )
    return _is_by_date(options) or method in ("temporal", "user-temporal", SESSION)


def prepare(
    log: pd.DataFrame,
    held_out: Mapping[str, pd.DataFrame],
    triples: pd.DataFrame,
    options: BuildOptions,
    users_are_sessions: bool,
) -> Prepared:
    """Split ``log``, or keep the split that ``held_out`` gives under "valid" and "test"."""
    _check_beside(held_out, options)
    cases = [part for part, rows in held_out.items() if STEP in rows]
    test = held_out.get("test")
    if by_session := bool(cases) or _is_by_session(log, test, options, users_are_sessions):
        sessions.check_sessions(log)
        log = sessions.with_visitors(log)
        held_out = {
            part: sessions.cases_as_sessions(rows, log, part)
            if part in cases
            else sessions.with_visitors(rows)
            for part, rows in held_out.items()
        }
    logs = {"train": log} | {p: _with_times_like(rows, log, p) for p, rows in held_out.items()}
    is_published = bool(options.source or held_out)
    rules = EventRules.of(logs.values(), options.named_events, options.min_rating, is_published)
    receipts = []
    for part, rows in logs.items():
        rows = with_last_opinions(rules.with_roles(rows))
        dated = rows if is_published else with_sound_dates(rows)
        logs[part], spent = after_returns(dated)
        receipts.append(receipts_of(rows, dated, spent))
    guests = {part: rows[is_guest(rows) & has_role(rows, TARGET)] for part, rows in logs.items()}
    logs = {part: rows[~is_guest(rows)] for part, rows in logs.items()}
    if not has_role(logs["train"], TARGET).any():
        raise DataError(
            "No row of the log is a user's event to predict; check the users' column, or name an "
            f"event type with {option('target_events')}."
        )

    # Cutting first keeps the later events from deciding who is in the core.
    if options.test_from is not None:
        logs["train"], logs["test"] = _cut(logs["train"], "test_from", options, by_session)
    if options.core is not None:
        logs, triples = _within_core(logs, triples, options.core)
        items = pd.Index(logs["train"]["item"].unique(), dtype="str")
        guests = {
            part: rows[positions_in(items, rows["item"]) >= 0] for part, rows in guests.items()
        }
    method, split = _split(logs, bool(held_out), options, by_session)
    settings = _settings(method, options) | {"event_rules": asdict(rules)}
    if by_session:
        settings |= {BY_SESSION: True, GIVEN_CASES: cases}
        _report_sessions(method, split, cases, bool(options.repeats))
    if "time" not in log and "basket" not in log:
        settings[TABLES_READ] = [digest_of(log)]
    _report_repeats_and_guests(split.train, guests["train"], bool(options.repeats))
    guests_split = _split_guests(guests, split, method)
    return Prepared(split, guests_split, triples, np.concatenate(receipts), settings)


def _is_by_session(
    log: pd.DataFrame, test: pd.DataFrame | None, options: BuildOptions, users_are_sessions: bool
) -> bool:
    """As asked. By default, where the log has no users and a given test part has new sessions."""
    method = options.split and split_method(options.split)
    if method == SESSION:
        return True
    if method not in (None, "none") or not (users_are_sessions or is_guest(log).all()):
        return False
    if "time" not in log:
        notes.chose(
            "The sessions count as users, since their events have no order. To score on unseen "
            f"sessions, name the column that gives one with {option('time_col')}."
        )
        return False
    if test is None:
        return sessions.have_next_events(log)
    is_known = positions_in(pd.Index(log["user"].unique(), dtype="str"), test["user"]) >= 0
    return "time" in test and not (is_known & ~is_guest(test)).any()


def _report_sessions(method: str, split: Split, cases: list[str], repeats: bool) -> None:
    if method != "none":
        notes.chose("Whole sessions are held out, each to be scored on what follows its start.")
    for part in cases if not repeats else ():
        rows = getattr(split, part)
        is_repeat = rows.duplicated(["user", "item"]) & ~rows.duplicated("user", keep="last")
        if is_repeat.any():
            raise DataError(
                f"The next item of {is_repeat.sum():,} {part} cases is in their history, and lists "
                f"would leave it out; pass {option('repeats', True)}."
            )


def _report_repeats_and_guests(log: pd.DataFrame, guests: pd.DataFrame, repeats: bool) -> None:
    if len(guests):
        notes.chose(
            f"{len(guests):,} events in {guests['basket'].nunique():,} baskets have no user. They "
            "are kept as guests' baskets, which say what sells and what goes together."
        )
    occasions = log[has_role(log, TARGET)].filter(["user", "item", "time", "basket"])
    if occasions.shape[1] > 2:
        occasions = occasions.drop_duplicates()
    share = occasions.duplicated(["user", "item"]).mean()
    if share >= _MANY_REPEATS and not repeats:
        notes.chose(
            f"{share:.0%} of the events repeat an item that the user had before. Lists will leave "
            f"such items out; to recommend and score them too, pass {option('repeats', True)}."
        )


def _is_by_date(options: BuildOptions) -> bool:
    return options.valid_from is not None or options.test_from is not None


def _check_beside(held_out: Mapping[str, pd.DataFrame], options: BuildOptions) -> None:
    for part, moment in (("valid", options.valid_from), ("test", options.test_from)):
        if moment is not None and part in held_out:
            raise UsageError(
                f"The data comes with its own {part} part, which is kept; leave out "
                f"{option(f'{part}_from')}."
            )
    for part, rows in held_out.items():
        if options.min_rating is not None and "rating" not in rows:
            notes.warn(
                f"The {part} table has no ratings, so {option('min_rating')} keeps all of it."
            )


def _with_times_like(rows: pd.DataFrame, main: pd.DataFrame, part: str) -> pd.DataFrame:
    """A held-out table keeps its times only if they can be compared with the main log's."""
    if "time" not in rows or (
        "time" in main and has_dates(rows["time"]) == has_dates(main["time"])
    ):
        return rows
    notes.chose(
        f"The times of the {part} table are left out: the interactions have none like them."
    )
    return rows.drop(columns="time")


def _cut(
    rows: pd.DataFrame, keyword: str, options: BuildOptions, by_session: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    times_of = sessions.session_ends if by_session else basket_times
    return cut_at(rows, getattr(options, keyword), option(keyword), times_of)


def _split(
    logs: Mapping[str, pd.DataFrame], is_given: bool, options: BuildOptions, by_session: bool
) -> tuple[str, Split]:
    """The method's name, and its parts."""
    train, valid, test = logs["train"], logs.get("valid"), logs.get("test")
    seed, repeats = options.seed, bool(options.repeats)
    if options.valid_from is not None:
        train, valid = _cut(train, "valid_from", options, by_session)
    if is_given and test is not None:
        return GIVEN, keep_events(train, test, valid, seed, repeats, by_session)
    if _is_by_date(options):
        if valid is None and by_session:
            parts = sessions.latest_sessions(Log(train, seed, repeats, parts=(VALID,)))
            train, valid = train[parts == TRAIN], train[parts == VALID]
        train, valid = cut_latest_tenth(train) if valid is None else (train, valid)
        return BY_DATE, Split(train, valid, train[:0] if test is None else test)
    name = options.split or (SESSION if by_session else None)
    if name is None and "time" in train and (repeats or not options.source):
        method, parts = parts_by_time(Log(train, seed, repeats))
        return method, Split.of(train, parts)
    method = split_method(name or "random")
    if method == "leave-one-out" and "time" not in train:
        notes.chose("There is no time column, so leave-one-out holds out at random.")
    if method == "random" and "time" in train:
        notes.chose(
            f"The split is random{', as is usual for this layout' * (not options.split)}. Models "
            f"then learn from the future; {option('split', 'user-temporal')} is stricter."
        )
    return method, split_events(train, method, seed, repeats)


def _split_guests(guests: Mapping[str, pd.DataFrame], split: Split, method: str) -> Split:
    """Guests are never scored, but must not show a model the held-out days or items."""
    rows = guests["train"]
    parts = np.zeros(len(rows), dtype=np.int8)
    for number, held in enumerate(split[1:] if len(rows) else (), 1):
        if method == "cold-item":
            parts[rows["item"].isin(held["item"].unique())] = number
        elif "time" in held and method not in ("random", "user-temporal", "leave-one-out"):
            start = basket_times(held).min()
            if method != GIVEN or start >= split.train["time"].max():
                parts[basket_times(rows) >= start] = number
    own = Split.of(rows, parts)
    given = {part: rows for part, rows in guests.items() if part != "train" and len(rows)}
    return own._replace(**{part: pd.concat([getattr(own, part), given[part]]) for part in given})


def _within_core(
    logs: Mapping[str, pd.DataFrame], triples: pd.DataFrame, k: int
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """The events and triples that name no user or item outside the k-core of the training log."""
    kept = dict(logs)
    for kind, ids in core_ids(logs["train"], k).items():
        for end in ENDS:
            outside = (triples[f"{end}_type"] == kind) & (positions_in(ids, triples[end]) < 0)
            notes.dropped(outside.sum(), f"triples of {kind}s outside the core")
            triples = triples[~outside]
        kept = {part: rows[positions_in(ids, rows[kind]) >= 0] for part, rows in kept.items()}
    for part, rows in kept.items():
        if part != "train":
            notes.dropped(len(logs[part]) - len(rows), f"{part} pairs outside the core")
    return kept, triples


def _settings(method: str, options: BuildOptions) -> dict[str, Any]:
    minimum, core = options.min_rating, options.core
    moments = {"valid_from": options.valid_from, "test_from": options.test_from}
    return {
        "split": method,
        "seed": int(options.seed),  # NumPy's numbers cannot be stored as JSON
        "min_rating": None if minimum is None else float(minimum),
        "core": None if core is None else int(core),
    } | {name: str(moment) for name, moment in moments.items() if moment is not None}
