"""Logs of interactions: ids, and each event's rating, time, type and weight."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from kgrec_dpao.data import notes
from kgrec_dpao.data.events.times import has_dates
from kgrec_dpao.data.guess import log as guess
from kgrec_dpao.data.guess.headers import Expected
from kgrec_dpao.data.guess.layout import guess_layout
from kgrec_dpao.data.guess.roles import EVENT, ITEM, RATING, TIME, USER, WEIGHT
from kgrec_dpao.data.ids import as_ids, codes_of
from kgrec_dpao.data.io.cells import FALSE_MARKS, TRUE_MARKS, commonest_spellings, is_missing
from kgrec_dpao.data.io.dates import parse_clocks, parse_dates, parse_serial, parse_unix, unix_units
from kgrec_dpao.data.io.lists import parse_lists
from kgrec_dpao.data.io.numbers import parse_integers, parse_numbers
from kgrec_dpao.data.io.sources import Source, TableSources
from kgrec_dpao.data.io.table import Table, read_table
from kgrec_dpao.data.spec import ColumnSpec, TableSpec
from kgrec_dpao.data.tables import Reading
from kgrec_dpao.errors import DataError

Column: TypeAlias = str | int | None  # a name, or a position from 1
# "if present" stops at a cell that cannot be read; "if readable" leaves the column out instead.
Need: TypeAlias = Literal["required", "if present", "if readable"]

DETAILS = ("rating", "time", "event", "weight")
_ROLES = {role.name: role for role in (USER, ITEM, RATING, TIME, EVENT, WEIGHT)}


@dataclass(frozen=True)
class LogOptions:
    """Which columns to read from a log."""

    columns: Mapping[str, Column] = field(default_factory=dict)  # those that the user named
    needs: Mapping[str, Need] = field(default_factory=dict)  # of DETAILS; the others are not read
    item_sep: str | None = None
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


def read_logs(flag: str, sources: TableSources, options: LogOptions, reading: Reading) -> list[Log]:
    """Read each source of ``flag``."""
    logs = [
        _read_log(source, spec, encoding, options, reading)
        for source, spec, encoding in reading.each(flag, sources)
    ]
    reading.used[flag] = [log.spec for log in logs]
    return logs


def join_logs(logs: Sequence[Log], needs: Mapping[str, Need]) -> pd.DataFrame:
    """The rows of all logs. A log that lacks a rating, event type or weight has gaps there."""
    if len(logs) == 1:
        return logs[0].rows.reset_index(drop=True)
    tables = [log.rows for log in logs]
    scales = {has_dates(rows["time"]) if "time" in rows else None for rows in tables}
    if len(scales) > 1:
        names = ", ".join(log.table.name for log in logs)
        problem = f"{names} do not all have times of one kind; give each a column of dates"
        if needs.get("time") != "if readable":
            raise DataError(f"{problem}.")
        notes.warn(f"No time is read. {problem}.")
        tables = [rows.drop(columns="time", errors="ignore") for rows in tables]
    joined = {}
    for name in ("user", "item", *DETAILS):
        lacking = [
            log.table.name for log, rows in zip(logs, tables, strict=True) if name not in rows
        ]
        if len(lacking) == len(logs):
            continue
        if lacking:
            notes.warn(f"{lacking[0]} has no {name} column, unlike the other tables of its flag.")
        gap = "" if name == "event" else np.nan
        parts = [rows[name] if name in rows else pd.Series(gap, rows.index) for rows in tables]
        if name in ("user", "item", "event"):
            joined[name] = union_categoricals([as_ids(p) for p in parts], sort_categories=True)
        else:
            joined[name] = pd.concat(parts, ignore_index=True)
    return pd.DataFrame(joined)


def _read_log(
    source: Source, spec: TableSpec | None, encoding: str, options: LogOptions, reading: Reading
) -> Log:
    is_guessed = spec is None
    spec = spec or _guess_roles(source, encoding, options)
    for role, need in options.needs.items():
        if need == "required" and not spec.column(role):
            raise DataError(f"The spec gives no column of {source.name} the role {role}; add it.")
    kept = options.other_columns(spec) + (guess.outcome_columns(spec) if is_guessed else [])
    used = [column.name for role in (*_ROLES, "time_of_day") if (column := spec.column(role))]
    table = read_table(source, spec, list(dict.fromkeys(used + kept)), reading.skip_bad_rows)
    n_read = len(table.cells)
    user, item = (spec.required(role) for role in ("user", "item"))
    if is_guessed:
        user = _as_earlier(user, options, reading) or guess.guess_user(user, table)
        item = _as_earlier(item, options, reading) or guess.guess_item(
            item, table, options.item_sep
        )
    ids = table.ids(user, item)
    table.cells = table.cells.drop(columns=[user.name, item.name])
    details, columns = {}, [user, item]
    for column in filter(None, map(spec.column, DETAILS)):
        role, is_given = column.role, options.columns.get(column.role) is not None
        is_needed = not is_guessed or is_given or options.needs[role] != "if readable"
        try:
            if is_guessed:
                column = _as_earlier(column, options, reading) or guess.guess_detail(
                    column, table, is_given, reading.date_order, options.numbers_as_dates
                )
            if column.role != "ignore":
                details[role] = _parse(column, spec, table, may_skip=is_needed)
        except DataError as error:
            if is_needed:
                raise
            notes.warn(
                f"{column.name!r} is not read as the {role} (--{role}-col requires it). {error}"
            )
            column = column.ignored(f"not readable as the {role}")
        columns.append(column)
    spec = spec.with_columns(columns)
    if (clock := spec.column("time_of_day")) and "time" not in details:
        spec = spec.with_columns([clock.ignored()])
    if is_guessed:
        guess.warn_of_returns(spec, table)
    rows = pd.DataFrame(
        {name: table.kept(values) for name, values in (dict(ids) | details).items()}
    )
    table.cells = table.cells[[name for name in options.other_columns(spec) if name in table.cells]]
    if item.type == "list":
        items = parse_lists(rows["item"].astype("str"), item.separator, keep_marks=True)
        rows = rows.loc[items.index].assign(item=as_ids(items).array)
        rows["user"] = rows["user"].cat.remove_unused_categories()
        notes.dropped(len(table.cells) - items.index.nunique(), "rows with an empty list of items")
    return Log(rows, spec, table, n_read)


def _guess_roles(source: Source, encoding: str, options: LogOptions) -> TableSpec:
    roles = {name: role.named(options.columns.get(name)) for name, role in _ROLES.items()}
    if options.needs.get("rating") == "required" and not roles["rating"].given:
        roles["rating"] = replace(RATING, patterns=(*RATING.patterns, "weight"))
    earlier = {name: options.earlier[name] for name in options.earlier.keys() & roles.keys()}
    earlier = {name: column for name, column in earlier.items() if not roles[name].given}
    roles |= {name: roles[name].preferring(column.name) for name, column in earlier.items()}
    in_header = [roles[name] for name in ("user", "item", "rating", "time")]
    layout = guess_layout(source, Expected(in_header, needed=1), encoding)
    for name, column in earlier.items():
        if column.name in layout.spec.names and column.name not in options.columns.values():
            is_parted = name == "time" and "time_of_day" in options.earlier
            roles[name] = roles[name] if is_parted else roles[name].named(column.name)
    if roles["user"].given is None and roles["item"].given is None:
        guess.refuse_matrix(source, layout)
    for name in DETAILS:
        if options.is_held_out and not layout.has(roles[name]):
            roles[name] = _ROLES[name]
        elif roles[name].given:
            layout.require(roles[name])
    return guess.guess_roles(layout, roles, options.needs, options.catalogue)


def _as_earlier(column: ColumnSpec, options: LogOptions, reading: Reading) -> ColumnSpec | None:
    """The earlier log's column, if it is spelled in a way that a few rows may not show."""
    earlier = options.earlier.get(column.role)
    if not earlier or earlier.name != column.name or (column.role == "time" and reading.date_order):
        return None
    return earlier if earlier.but(type=column.type) != column else None


def _parse(column: ColumnSpec, spec: TableSpec, table: Table, may_skip: bool) -> pd.Series:
    """The column's values. A row with a cell that is none is a bad row."""
    cells = table.cells[column.name]
    if column.role == "event":
        types = as_ids(cells)
        if not column.ignore_case:
            return types
        return as_ids(types.map(commonest_spellings(types.value_counts())))
    if column.role == "time":
        values = _times(column, table)
        is_bad = values.isna()
        expected = (
            "a date like the others, such as 2024-01-31" if column.type == "date" else "a number"
        )
    else:
        values, is_bad = _numbers(column, cells)
        expected = "a number"
    if column.role == "time" and (clock := spec.column("time_of_day")) and has_dates(values):
        values = values.dt.normalize() + parse_clocks(table.text(clock.name))
        if not is_bad.any():
            cells, expected = table.cells[clock.name], "one such as 17:30"
        is_bad = values.isna()
    if is_bad.any():
        row = is_bad.idxmax()
        problem = f"the {column.role} {str(cells[row])[:60]!r} is not {expected}"
        if not may_skip or is_bad.mean() > 0.5:
            raise table.error(row, f"{problem}; correct it, or how {column.name!r} is read")
        table.reject(is_bad, problem, f"with an unreadable {column.role}")
        if column.role == "time" and column.type != "date":  # without gaps, integers stay exact
            return _times(column, table)
    return values


def _numbers(column: ColumnSpec, cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Floats, with NaN for a gap, and which cells are neither a number nor a gap."""
    if cells.dtype.kind in "biuf":
        return cells.astype(float), pd.Series(False, cells.index)
    ids = as_ids(cells)
    text = pd.Series(ids.cat.categories)
    numbers = parse_numbers(text, column.decimal)
    numbers = numbers.mask(text.str.lower().isin(TRUE_MARKS), 1)
    numbers = numbers.mask(text.str.lower().isin(FALSE_MARKS), 0)
    is_bad, codes = numbers.isna() & ~is_missing(text), codes_of(ids)
    return (
        pd.Series(numbers.to_numpy()[codes], cells.index),
        pd.Series(is_bad.to_numpy()[codes], cells.index),
    )


def _times(column: ColumnSpec, table: Table) -> pd.Series:
    cells = table.cells[column.name]
    if has_dates(cells):
        moments = cells if isinstance(cells.dtype, np.dtype) else pa.array(cells).to_pandas()
        return pd.to_datetime(moments, utc=True).dt.tz_localize(None).set_axis(cells.index)
    if column.type == "date":
        return parse_dates(table.text(column.name), column.date_order, column.date_format)
    if cells.dtype.kind in "iuf":
        numbers = cells.astype("int64" if cells.dtype.kind != "f" and not cells.hasnans else float)
    elif cells.dtype != "str" or (numbers := parse_integers(cells)) is None:
        text = table.text(column.name)
        if (numbers := parse_integers(text)) is None:
            numbers = parse_numbers(text, column.decimal)
    if column.type == "number":
        return numbers
    if column.type == "serial":
        return parse_serial(numbers)
    if len(units := unix_units(numbers.to_numpy())) > 1:
        notes.warn(
            f"{table.name}: {column.name!r} mixes Unix times in {' and '.join(units)}. Each is "
            "read in the unit that its size suggests."
        )
    return parse_unix(numbers)
