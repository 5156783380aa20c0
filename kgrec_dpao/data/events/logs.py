"""Logs of interactions: ids, and each event's rating, time, type, weight, basket and value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.events import columns as parse
from kgrec_dpao.data.events.identity import NO_BASKET, STEP, digest_of, row_hashes, rows_seen
from kgrec_dpao.data.events.times import has_dates
from kgrec_dpao.data.events.types import INTERACTION
from kgrec_dpao.data.guess import log as guess
from kgrec_dpao.data.guess.headers import Expected
from kgrec_dpao.data.guess.layout import guess_layout
from kgrec_dpao.data.guess.placeholders import with_guest_zero, with_placeholders
from kgrec_dpao.data.guess.roles import (
    BASKET,
    EVENT,
    HISTORY,
    ITEM,
    MONEY,
    NEXT_ITEM,
    RATING,
    TIME,
    USER,
    WEIGHT,
    Role,
)
from kgrec_dpao.data.ids import as_ids, as_text, cell_text
from kgrec_dpao.data.io.lists import parse_lists
from kgrec_dpao.data.io.sources import Source, TableSources
from kgrec_dpao.data.io.spec import HELD_OUT_ROLES, ColumnSpec, TableSpec
from kgrec_dpao.data.io.table import Table, read_table
from kgrec_dpao.data.options import Column
from kgrec_dpao.data.tables import Reading
from kgrec_dpao.errors import DataError, EmptyTable

Need: TypeAlias = Literal["required", "if present"]

NONE = "none"  # in place of a column's name: read none for this role
_PARSED = ("rating", "time", "event", "weight")
DETAILS = (*_PARSED, "basket", "value")
_ROLES = {role.name: role for role in (USER, ITEM, RATING, TIME, EVENT, WEIGHT, BASKET, MONEY)}
_GAPS = {"event": INTERACTION.name, "basket": NO_BASKET, "is_void": False}


@dataclass(frozen=True)
class LogOptions:
    """Which columns to read from a log."""

    columns: Mapping[str, Column] = field(default_factory=dict)  # those that the user named
    needs: Mapping[str, Need] = field(default_factory=dict)  # of DETAILS; the others are not read
    item_sep: str | None = None
    guest_id: object = None  # the user who stands for guests, or NONE
    numbers_as_dates: bool = True  # whether Unix times and 20240131 become dates
    is_held_out: bool = False  # then it may lack a named column, other than the user and the item
    other_columns: Callable[[TableSpec], list[str]] = lambda _: []  # to keep in the table
    catalogue: Callable[[], pd.Index] | None = None  # the cells of the items table
    # By role, the columns of a graph's own log. A later log's column of that name is read alike.
    earlier: Mapping[str, ColumnSpec] = field(default_factory=dict)


class Log(NamedTuple):
    rows: pd.DataFrame  # indexed like the table
    spec: TableSpec
    table: Table  # with the other columns alone
    n_read: int

    def without(self, marked: np.ndarray) -> "Log":
        rows, cells = self.rows[~marked], self.table.cells
        table = replace(self.table, cells=cells[cells.index.isin(rows.index)])
        return self._replace(rows=rows, table=table)


def read_logs(flag: str, sources: TableSources, options: LogOptions, reading: Reading) -> list[Log]:
    """Read each source of ``flag``. An event that several of them hold is kept once."""
    logs, empty = [], []
    for source, spec, encoding in reading.each(flag, sources):
        try:
            logs.append(_read_log(source, spec, encoding, options, reading))
        except EmptyTable as error:
            empty.append((source.name, error))
    if not logs:
        raise empty[0][1]
    for name, _ in empty:
        notes.chose(f"{name} has no rows.")
    reading.used[flag] = [log.spec for log in logs]
    return _without_overlap(logs) if len(logs) > 1 else logs


def join_logs(logs: Sequence[Log]) -> pd.DataFrame:
    """The rows of all logs. One that lacks a column has gaps there, and without types, targets."""
    if len(logs) == 1:
        return logs[0].rows.reset_index(drop=True)
    tables, joined = [log.rows for log in logs], {}
    for name in dict.fromkeys(name for rows in tables for name in rows):
        lacking = [log.table.name for log in logs if name not in log.rows]
        if lacking and name in _PARSED:
            notes.warn(f"{lacking[0]} has no {name} column, unlike the other tables of its flag.")
        gap = _GAPS.get(name, np.nan)
        parts = [rows[name] if name in rows else pd.Series(gap, rows.index) for rows in tables]
        if name in ("user", "item", "event"):
            ids = [as_ids(part) for part in parts]
            joined[name] = union_categoricals(ids, sort_categories=True)
        else:
            joined[name] = pd.concat(parts, ignore_index=True)
    return pd.DataFrame(joined)


def _without_overlap(logs: list[Log]) -> list[Log]:
    """Of an event in two tables, the later table's row is kept: its status may be newer."""
    if len({has_dates(log.rows["time"]) if "time" in log.rows else None for log in logs}) > 1:
        raise DataError(
            f"{', '.join(log.table.name for log in logs)} do not all have times of one kind; give "
            f"each a column of dates, or pass {option('time_col', NONE)}."
        )
    names = ("user", "item", "time", "event", "basket", "weight")
    shared = [name for name in names if all(name in log.rows for log in logs)]
    if {"time", "basket"}.isdisjoint(shared):  # a pair in both may be a repeat
        digests = [digest_of(log.rows) for log in logs]
        sizes = [rows_seen(log.rows, digests[:n]) for n, log in enumerate(logs)]
        marks = [np.arange(len(log.rows)) < size for log, size in zip(logs, sizes, strict=True)]
    else:
        # Numbering the equal rows of each table lets one pass find the overlap among all of them.
        keys = [pd.Series(row_hashes(log.rows, shared)) for log in logs]
        numbered = pd.concat(own + own.groupby(own).cumcount() for own in keys)
        ends = np.cumsum([len(own) for own in keys])
        marks = np.split(numbered.duplicated(keep="last").to_numpy(), ends[:-1])
    notes.dropped(sum(map(np.sum, marks)), "rows that another of the tables has too")
    return [log.without(marked) for log, marked in zip(logs, marks, strict=True)]


def _read_log(
    source: Source, spec: TableSpec | None, encoding: str, options: LogOptions, reading: Reading
) -> Log:
    is_guessed = spec is None
    spec = spec or _guess_roles(source, encoding, options)
    for role, need in options.needs.items():
        if need == "required" and not spec.column(role):
            raise DataError(f"The spec gives no column of {source.name} the role {role}; add it.")
    names = [spec.name_of("user"), *spec.names_of(*HELD_OUT_ROLES), *options.other_columns(spec)]
    names += [spec.value.name] if spec.value else []
    table = read_table(source, spec, list(dict.fromkeys(names)), reading.skip_bad_rows)
    n_read = len(table.cells)
    if history := spec.column("history"):
        return Log(_cases(history, spec, table), spec, table, n_read)
    if is_guessed:
        spec = _guess_cells(spec, table, options, reading)

    user, item, found = spec.required("user"), spec.required("item"), {}
    if basket := _basket_column(spec, options):
        found["basket"] = parse.parse_baskets(basket, table)
        parse.mark_guests(user, found["basket"], table)
    found = dict(table.ids(user, item)) | found
    table.cells = table.cells.drop(columns=[user.name, item.name])
    for column in filter(None, map(spec.column, _PARSED)):
        found[column.role] = parse.parse_column(column, spec, table)
    if spec.value:
        found["value"] = parse.parse_values(spec.value, table, found.get("weight"))
    for column in spec.columns:
        if column.role == "status":
            found["is_void"] = found.get("is_void", False) | parse.parse_status(column, table)
    rows = pd.DataFrame({name: table.kept(values) for name, values in found.items()})
    table.cells = table.cells[[name for name in options.other_columns(spec) if name in table.cells]]
    if item.type == "list":
        items = parse_lists(rows["item"].astype("str"), item.separator, keep_marks=True)
        rows = rows.loc[items.index].assign(item=as_ids(items).array)
        rows["user"] = rows["user"].cat.remove_unused_categories()
        if "value" in rows:
            rows["value"] /= rows.groupby(level=0)["item"].transform("size")
        notes.dropped(len(table.cells) - items.index.nunique(), "rows with an empty list of items")
    return Log(rows, spec, table, n_read)


def _cases(history: ColumnSpec, spec: TableSpec, table: Table) -> pd.DataFrame:
    """A row for each item of a case's history, and then one for its next item."""
    ends = table.ids(spec.required("user"), spec.required("item"))
    earlier = parse_lists(table.text(history.name), history.separator, keep_marks=True)
    notes.dropped(len(ends) - earlier.index.nunique(), "cases with an empty history")
    last = as_text(ends["item"])[ends.index.isin(earlier.index)]
    items = pd.concat([earlier, last]).sort_index(kind="stable")
    steps = items.groupby(level=0).cumcount()
    return ends.loc[items.index].assign(item=as_ids(items).array, **{STEP: steps.array})


def _basket_column(spec: TableSpec, options: LogOptions) -> ColumnSpec | None:
    """An order's number may give both the time and the basket."""
    time = spec.column("time")
    is_wanted = "basket" in options.needs and options.columns.get("basket") != NONE
    return spec.column("basket") or (
        time if is_wanted and time and BASKET.recognises(time.name) else None
    )


def _guess_roles(source: Source, encoding: str, options: LogOptions) -> TableSpec:
    unread = {name for name in DETAILS if options.columns.get(name) == NONE}
    needs = {name: need for name, need in options.needs.items() if name not in unread}
    roles = {
        name: _with_remedy(role).named(None if name in unread else options.columns.get(name))
        for name, role in _ROLES.items()
    }
    if needs.get("rating") == "required" and not roles["rating"].given:
        roles["rating"] = replace(roles["rating"], patterns=(*RATING.patterns, "weight"))
    earlier = {name: options.earlier[name] for name in options.earlier.keys() & roles.keys()}
    earlier = {name: column for name, column in earlier.items() if not roles[name].given}
    roles |= {name: roles[name].preferring(column.name) for name, column in earlier.items()}
    in_header = [roles[name] for name in ("user", "item", "rating", "time")]
    in_header += [HISTORY, NEXT_ITEM] * options.is_held_out
    layout = guess_layout(source, Expected(in_header, needed=1), encoding)
    if options.is_held_out and (cases := guess.guess_cases(layout, options.item_sep)):
        return cases
    for name, column in earlier.items():
        if column.name in layout.spec.names and column.name not in options.columns.values():
            is_parted = name == "time" and "time_of_day" in options.earlier
            roles[name] = roles[name] if is_parted else roles[name].named(column.name)
    if roles["user"].given is None and roles["item"].given is None:
        guess.refuse_matrix(source, layout)
    for name in DETAILS:
        if options.is_held_out and not layout.has(roles[name]):
            roles[name] = _with_remedy(_ROLES[name])
        elif roles[name].given:
            layout.require(roles[name])
    return guess.guess_roles(layout, roles, needs, options.catalogue)


def _with_remedy(role: Role) -> Role:
    keyword, place = f"{role.name}_col", {"user": 1, "item": 2}.get(role.name)
    if place:
        other = f" (without a header, its position: {option(keyword, place)})"
    else:
        other = f", or read none with {option(keyword, NONE)}"
    return replace(role, remedy=f"choose with {option(keyword, 'NAME')}{other}")


def _guess_cells(spec: TableSpec, table: Table, options: LogOptions, reading: Reading) -> TableSpec:
    """How the cells of each column are spelled. They may show that it has no role after all."""
    spec = guess.with_outcomes(spec, table, options.earlier.get("status"))
    user, item = spec.required("user"), spec.required("item")
    user = _as_earlier(user, options, reading) or guess.guess_user(user, table)
    item = _as_earlier(item, options, reading) or guess.guess_item(item, table, options.item_sep)
    user = user.but(missing=()) if options.guest_id == NONE else with_placeholders(user, table)
    if options.guest_id not in (None, NONE):
        guest = cell_text(options.guest_id)
        user = user.but(missing=tuple(sorted({*user.missing, guest, f"{guest}.0"})))
    elif options.guest_id is None and not options.earlier:
        user = with_guest_zero(user, table, has_baskets=bool(spec.column("basket")))
    columns = [user, item if item.type == "list" else with_placeholders(item, table)]
    for column in filter(None, map(spec.column, _PARSED)):
        is_given = options.columns.get(column.role) is not None or column.role in options.earlier
        columns.append(
            _as_earlier(column, options, reading)
            or guess.guess_detail(
                column, table, is_given, reading.date_order, options.numbers_as_dates
            )
        )
    spec = spec.with_columns(columns)
    if (clock := spec.column("time_of_day")) and not spec.column("time"):
        spec = spec.with_columns([clock.ignored()])
    if spec.value is None:
        return spec
    earlier = options.earlier.get("value")
    if earlier and earlier.name == spec.value.name:
        return spec.but(value=earlier)
    return spec.but(value=guess.guess_value(spec.value, table, bool(options.columns.get("value"))))


def _as_earlier(column: ColumnSpec, options: LogOptions, reading: Reading) -> ColumnSpec | None:
    """The earlier log's column, if it is spelled in a way that a few rows may not show."""
    earlier = options.earlier.get(column.role)
    if earlier and column.role == "user":
        return earlier.but(name=column.name)
    if not earlier or earlier.name != column.name or (column.role == "time" and reading.date_order):
        return None
    return earlier if earlier.but(type=column.type) != column else None
