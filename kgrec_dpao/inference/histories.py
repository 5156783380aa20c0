"""Histories: read from a list, a mapping, a table or a file, and shown to a person."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from kgrec_dpao.data import notes
from kgrec_dpao.data.events.ordering import dense_ranks
from kgrec_dpao.data.events.roles import EventRules, as_times, types_of_rows
from kgrec_dpao.data.events.times import as_dates
from kgrec_dpao.data.events.types import INTERACTION, NEGATIVE, TARGET, EventType
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.ids import Ids, as_id, as_id_list, item_name, positions_of

OneHistory: TypeAlias = Ids | Mapping[str, float]
HistorySource: TypeAlias = Ids | Mapping[str, OneHistory] | pd.DataFrame | os.PathLike[str]
NEW_USER = "new"


class PastEvent(TypedDict):
    """All of a user's events of one type with one item."""

    item: str
    label: str
    event: str  # the type's name in the log
    role: str  # target, evidence or negative
    count: int
    value: float | None  # their total amount, such as a quantity, if the log has amounts
    time: str | None  # of the last one, in ISO 8601 and UTC, if the log has dates


def past_events(ckg: CKG, history: Events, k: int) -> list[PastEvent]:
    """The latest ``k`` of one user's ``history``."""
    edges, found = history.edges(), []
    for row in np.argsort(-edges.last)[:k].tolist():
        item, kind, time = int(edges.items[row]), history.event_types[edges.types[row]], None
        if history.is_dated and edges.times is not None:
            time = str(np.datetime_as_string(edges.times[row], "s", "UTC"))
        found.append(
            PastEvent(
                item=ckg.items[item],
                label=item_name(ckg, item),
                event=kind.name,
                role=kind.role,
                count=int(edges.counts[row]),
                value=None if history.weights is None else float(edges.weights[row]),
                time=time,
            )
        )
    return found


def read_histories(ckg: CKG, history: HistorySource) -> tuple[pd.Index, Events]:
    """The users in the order given, and their events. Unknown items cause a warning.

    A list of items is oldest first. A mapping of items to numbers gives their weights, and a
    weight of 0 or less marks a dislike. A table is read as the graph's own log was; without a
    column of times, its rows are in no order.
    """
    if isinstance(history, pd.DataFrame | os.PathLike):
        users, rows = _read_table(ckg, history)
        has_amounts = ckg.events is not None and ckg.events.train.weights is not None
        given = _numbered(ckg, rows, len(users), are_weights_given=not has_amounts)
    elif isinstance(history, Mapping):
        places, users = pd.factorize(pd.Index([*map(as_id, history)], dtype="str"))
        given = _numbered(ckg, _read_lists(ckg, places, list(history.values())), len(users))
    else:
        return pd.Index([NEW_USER], dtype="str"), read_history(ckg, history)
    return users, given


def read_history(ckg: CKG, history: OneHistory) -> Events:
    """The events of one new user."""
    return _numbered(ckg, _read_lists(ckg, np.zeros(1, dtype=int), [history]), 1)


def items_by_user(
    source: Mapping[str, Ids] | pd.DataFrame | os.PathLike[str],
) -> tuple[pd.Index, np.ndarray, list[str]]:
    """The distinct users in the order given; and for each pair, its user's place and its item."""
    if isinstance(source, Mapping):
        lists = [as_id_list(items) for items in source.values()]
        places, users = pd.factorize(pd.Index([*map(as_id, source)], dtype="str"))
        return users, places.repeat([*map(len, lists)]), [*chain.from_iterable(lists)]
    from kgrec_dpao.data.readers import read_interactions  # needs Arrow

    table = read_interactions(source)
    rows, users = pd.factorize(as_text(table["user"]))
    return users, rows, as_text(table["item"]).tolist()


def _numbered(ckg: CKG, rows: pd.DataFrame, n_users: int, are_weights_given: bool = True) -> Events:
    items = positions_of(ckg.items, rows["item"].tolist())
    if (items < 0).any():
        unknown = rows["item"][items < 0].unique()
        shown = ", ".join(map(repr, unknown[:5])) + (", …" if len(unknown) > 5 else "")
        notes.warn(f"Left out {len(unknown):,} unknown items of the history: {shown}.")
        rows, items = rows[items >= 0], items[items >= 0]

    # The graph's own types keep their numbers, for models that have a parameter for each.
    found, codes = types_of_rows(rows)
    kinds = tuple(dict.fromkeys([*_event_types(ckg), *found]))
    events = Events.of(
        rows["user"],
        items,
        n_users,
        len(ckg.items),
        types=np.array([*map(kinds.index, found)], dtype=np.uint8)[codes],
        times=as_times(rows["time"]) if "time" in rows else None,
        weights=rows.get("weight"),
        event_types=kinds,
    )
    return replace(events, are_weights_given=are_weights_given and "weight" in rows)


def after_past(ckg: CKG, past: Events, given: Events, now: Any) -> Events:
    """Both of the same users' events. Only with ``repeats`` does a target repeat.

    ``now`` is the time of the log's last event.
    """
    kinds = tuple(dict.fromkeys([*past.event_types, *given.event_types]))
    types = np.array([*map(kinds.index, given.event_types)], dtype=np.uint8)[given.types]
    past, given = replace(past, event_types=kinds), replace(given, event_types=kinds, types=types)
    if given.are_weights_given:  # they replace what the log says about those items
        past = past.where(past.has_role(NEGATIVE) | ~past.is_among(given.binary))
        past = replace(past, weights=None, are_weights_given=True)
    elif not ckg.repeats:
        is_repeat = given.has_role(TARGET) & given.is_among(past.with_role(TARGET).binary)
        given = given.where(~is_repeat)
    if past.weights is not None or given.weights is not None:
        past, given = _with_weights(past), _with_weights(given)
    if past.times is None:
        return past.followed_by(replace(given, times=None))
    if given.times is not None and given.is_dated and past.is_dated:
        times = given.times
    else:  # only their order is known
        order = np.zeros(len(given)) if given.times is None else dense_ranks(given.times)
        times = past.times.max(initial=now) + (1 + order.astype(np.int64))
    return past.followed_by(replace(given, times=times))


def _with_weights(events: Events) -> Events:
    ones = np.ones(len(events), dtype=np.float32)
    return replace(events, weights=ones) if events.weights is None else events


def _event_types(ckg: CKG) -> tuple[EventType, ...]:
    """The first is a target type."""
    return (INTERACTION,) if ckg.events is None else ckg.events.train.event_types


def _read_table(ckg: CKG, source: pd.DataFrame | os.PathLike[str]) -> tuple[pd.Index, pd.DataFrame]:
    from kgrec_dpao.data.readers import read_interactions  # needs Arrow

    rules = EventRules.stored_in(ckg.provenance)
    with_rating = False if rules.min_rating is None else None
    rows = read_interactions(
        source, with_time=None, with_event=None, with_weight=None, with_rating=with_rating
    )
    numbers, users = pd.factorize(as_text(rows["user"]))
    rows = rows.assign(user=numbers, item=as_text(rows["item"]))
    if "time" in rows:
        rows["time"] = as_dates(rows["time"])
    return users, rules.apply(rows)


def _read_lists(ckg: CKG, users: np.ndarray, histories: list[OneHistory]) -> pd.DataFrame:
    lists = [as_id_list([*one] if isinstance(one, Mapping) else one) for one in histories]
    sizes = np.array([*map(len, lists)], dtype=np.int64)
    is_ordered = np.repeat([not isinstance(one, Mapping | set) for one in histories], sizes)
    columns = {
        "user": users.repeat(sizes),
        "item": pd.array([item for items in lists for item in items], dtype="str"),
        "time": np.arange(sizes.sum()) * is_ordered.astype(np.int64),
        "event": _event_types(ckg)[0].name,
    }
    if any(isinstance(history, Mapping) for history in histories):
        weights = np.concatenate([*map(_weights, histories, sizes)])
        columns |= {
            "weight": np.where(weights > 0, weights, 1),
            "role": np.where(weights > 0, TARGET, NEGATIVE),
        }
    return pd.DataFrame(columns)


def _weights(history: OneHistory, size: int) -> np.ndarray:
    if not isinstance(history, Mapping):
        return np.ones(size)
    for item, weight in history.items():
        if not isinstance(weight, Real) or not math.fabs(weight) < 1e15:
            raise UsageError(f"The weight of {item!r} must be an ordinary number, not {weight!r}.")
    return np.array(list(history.values()), dtype=float)
