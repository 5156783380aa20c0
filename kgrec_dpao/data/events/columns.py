"""The cells of a log's columns as values. A row with a cell that is none is a bad row."""

import numpy as np
import pandas as pd
import pyarrow as pa

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.events.identity import NO_BASKET, text_hashes
from kgrec_dpao.data.events.times import has_dates
from kgrec_dpao.data.events.types import GUEST
from kgrec_dpao.data.guess.roles import is_flag, is_label
from kgrec_dpao.data.guess.words import is_good_status, meaning_of
from kgrec_dpao.data.ids import as_ids, codes_of
from kgrec_dpao.data.io.cells import FALSE_MARKS, TRUE_MARKS, commonest_spellings, is_missing
from kgrec_dpao.data.io.dates import parse_clocks, parse_dates, parse_serial, parse_unix, unix_units
from kgrec_dpao.data.io.numbers import parse_integers, parse_numbers
from kgrec_dpao.data.io.spec import ColumnSpec, TableSpec
from kgrec_dpao.data.io.table import Table
from kgrec_dpao.errors import quoted


def parse_column(column: ColumnSpec, spec: TableSpec, table: Table) -> pd.Series:
    """A column of times, event types, ratings or weights."""
    cells = table.cells[column.name]
    if column.role == "event":
        values = as_ids(cells)
        if column.ignore_case:
            values = as_ids(values.map(commonest_spellings(values.value_counts())))
        is_bad, expected = values == "", "the name of a type"
    elif column.role == "time":
        values, is_date = _times(column, table), column.type == "date"
        is_bad = values.isna()
        expected = "a date like the others, such as 2024-01-31" if is_date else "a number"
    else:
        (values, is_bad), expected = _numbers(column, cells), "a number"
    if column.role == "weight" and _is_label(column, values):
        is_bad, expected = ~values.isin([-1, 0, 1]), "0 or 1"
    if column.role == "time" and (clock := spec.column("time_of_day")) and has_dates(values):
        values = values.dt.normalize() + parse_clocks(table.text(clock.name))
        if not is_bad.any():
            cells, expected = table.cells[clock.name], "one such as 17:30"
        is_bad = values.isna()
    if is_bad.any():
        row = is_bad.idxmax()
        problem = f"the {column.role} {str(cells[row])[:60]!r} is not {expected}"
        if is_bad.mean() > 0.5:
            keyword = f"{column.role}_col"
            raise table.error(
                row,
                f"{problem}; correct {column.name!r}, name another column with {option(keyword)}, "
                f"or pass {option(keyword, 'none')}",
            )
        table.reject(is_bad, problem, f"with an unreadable {column.role}")
        if column.role == "time" and column.type != "date":  # without gaps, integers stay exact
            return _times(column, table)
    return values


def parse_baskets(column: ColumnSpec, table: Table) -> pd.Series:
    """A number for each basket's id, which stays the same in later tables."""
    ids = as_ids(table.cells[column.name])
    names = pd.Series(ids.cat.categories).str.removesuffix(".0")
    numbers = np.where(is_missing(names), NO_BASKET, text_hashes(names))
    return pd.Series(numbers[codes_of(ids)], ids.index)


def mark_guests(user: ColumnSpec, baskets: pd.Series, table: Table) -> None:
    """Give ``GUEST`` the baskets in which no row has a user, so that they are no bad rows."""
    if not table.distinct(user.name).isin(["", *user.missing]).any():
        return
    ids = table.text(user.name)
    is_nobody = ids.isin(["", *user.missing])
    is_guest = is_nobody & (baskets != NO_BASKET) & ~baskets.isin(baskets[~is_nobody].unique())
    table.cells[user.name] = ids.mask(is_guest, GUEST)


def parse_values(column: ColumnSpec, table: Table, quantities: pd.Series | None) -> pd.Series:
    """What each row is worth. An event counts even where its amount is unreadable."""
    values, is_bad = _numbers(column, table.cells[column.name])
    if is_bad.any():
        notes.warn(
            f"{table.place(is_bad.idxmax())}: {column.name!r} is no amount. Events whose value is "
            f"unknown for that reason: {is_bad.sum():,}."
        )
    if column.role == "price" and quantities is not None:
        return values * table.kept(quantities).abs().fillna(1).replace(0, 1)
    return values


def parse_status(column: ColumnSpec, table: Table) -> pd.Series:
    """Mark the rows that are no purchases, by a status or by a column such as ``refunded``."""
    cells = as_ids(table.cells[column.name])
    names = pd.Series(cells.cat.categories)
    is_void = ~is_missing(names)
    if is_flag(column.name):
        is_void &= ~names.str.lower().isin(FALSE_MARKS)
    else:
        is_void &= ~names.map(is_good_status).astype(bool)
        unknown = [name for name in names[is_void] if meaning_of(name) not in ("return", "failure")]
        if unknown:
            notes.warn(
                f"{table.name}: rows whose {column.name!r} is {quoted(unknown)} "
                f"are not taken as purchases. To choose, pass {option('event_col', column.name)} "
                f"and {option('target_events')}."
            )
    return pd.Series(is_void.to_numpy()[codes_of(cells)], cells.index)


def _is_label(column: ColumnSpec, weights: pd.Series) -> bool:
    is_named = is_label(column.name)
    others = (weights.notna() & ~weights.isin([-1, 0, 1])).mean()
    return bool((is_named and others < 0.2) or (others == 0 and (weights == 0).mean() > 0.2))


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
