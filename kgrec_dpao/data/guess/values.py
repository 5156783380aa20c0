"""How the values in a column are spelled: decimal marks, date orders, units of time and lists."""

import re

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.io.cells import sampled
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.dates import SHORT_DATE, is_date, parse_dates, unix_units
from kgrec_dpao.data.io.lists import parse_lists
from kgrec_dpao.data.io.numbers import parse_numbers
from kgrec_dpao.data.io.spec import ColumnSpec
from kgrec_dpao.data.io.table import Table

MOSTLY = 0.8  # the share of a column's values that makes it one of numbers, or of dates

LIKE_LISTS = 0.25  # of ``parts_recur``, from which cells are taken for lists
_DIGIT_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_NUMERIC = "[-+]?[0-9０-９][0-9０-９,.'’ \u00a0\u202f]*([eE][-+]?[0-9]+)?"
_SERIAL_DAYS = 32_874, 54_789  # 1990 to 2050, as spreadsheets count days
_DATE_WORD = (
    "(date|timestamp|(creat|updat|releas|launch|publish|add|modifi|list|join|register)ed"
    "|(creation|create|update|release|launch|publish|signup)(time|ts)|since|release)"
    "(at|on)?(utc|gmt|ms)?$|^date"
)
_NAME_SUFFIX = r"(?i)(inc|ltd|llc|plc|co|corp|gmbh|s\.?a|jr|sr|i{2,3}|the|an?|ph\.?d|m\.?d)\.?"


def guess_quantity(
    column: ColumnSpec, text: pd.Series, table: Table, date_order: str | None, share: float = MOSTLY
) -> ColumnSpec | None:
    """``column`` as one of dates or of numbers, if this ``share`` of its cells are such."""
    sample = sampled(text)
    if is_date(sample).mean() >= share:
        return column.but(type="date", date_order=guess_date_order(text, table, date_order))
    if sample.str.contains("[0-9０-９]").mean() < share:
        return None
    if names_a_date(column.name) and (dates := _as_numbered_dates(column, sample, share)):
        return dates
    if max(parse_numbers(sample, mark).notna().mean() for mark in ".,") < share:
        return None
    return column.but(type="number", decimal=guess_decimal(text, table))


def names_a_date(name: str) -> bool:
    return re.search(_DATE_WORD, name_key(name)) is not None


def _as_numbered_dates(column: ColumnSpec, sample: pd.Series, share: float) -> ColumnSpec | None:
    """Dates written as 20240131, as Unix times or as a spreadsheet's day numbers."""
    days = parse_dates(sample.where(sample.str.len() == 8, ""), None, _DIGIT_DATES[8])
    if days.dt.year.between(1800, 2100).mean() >= share:
        return column.but(type="date", date_format=_DIGIT_DATES[8])
    numbers = parse_numbers(sample, ".")
    if sum(mask.mean() for mask in unix_units(numbers.to_numpy()).values()) >= share:
        return column.but(type="unix")
    return column.but(type="serial") if numbers.between(*_SERIAL_DAYS).mean() >= share else None


def guess_decimal(text: pd.Series, table: Table) -> str:
    """The mark under which more cells are numbers. Where both fit and differ, it warns."""
    text = text.drop_duplicates()
    has_commas = text.str.contains(",", regex=False).any()
    if not has_commas and not text.str.contains(r"\.\d{3}(?:\D|$)").any():
        return "."
    text = sampled(text[text.str.contains("[.,]")])
    with_point, with_comma = parse_numbers(text, "."), parse_numbers(text, ",")
    if with_comma.count() > with_point.count():
        return ","
    differs = with_point.notna() & (with_point != with_comma)
    if with_point.count() > with_comma.count() or not differs.any():
        return "."
    if any(table.sample(name, 100).str.fullmatch(r"-?\d+,\d\d?").any() for name in table.cells):
        return ","  # as in the table's other columns
    if has_commas or table.separator == ";":
        row = differs.argmax()
        notes.warn(
            f"{table.place(text.index[row])}: {text.iloc[row]!r} in {text.name!r} is read as "
            f"{with_point.iloc[row]:g}. If it means {with_comma.iloc[row]:g}, write it so, or set "
            f"the column's decimal in the file that {option('save_spec')} writes."
        )
    return "."


def guess_date_order(text: pd.Series, table: Table, given: str | None) -> str | None:
    """The one order that fits all dates such as 01/02/2024. It stops if several do."""
    if given:
        return given
    short = text[text.str.match(SHORT_DATE)]
    days = short.str.replace(f"({SHORT_DATE}).*", r"\1", regex=True).drop_duplicates()
    if days.empty:
        return None
    readings = {order: parse_dates(days, order) for order in ("dmy", "mdy", "ymd")}
    most = max(dates.count() for dates in readings.values())
    readings = {order: dates for order, dates in readings.items() if dates.count() == most}
    if "dmy" in readings and days.str.contains(".", regex=False).all():
        readings.pop("mdy", None)
    spans = {order: dates.max() - dates.min() for order, dates in readings.items()}
    # Year-first is the rarest order, so it counts only if it draws the dates closer together.
    if "ymd" in spans and any(spans["ymd"] >= spans[order] for order in set(spans) - {"ymd"}):
        del readings["ymd"]
    (first, dates), *others = readings.items()
    for _, other in others:
        if (differs := dates.notna() & (dates != other)).any():
            row = differs.argmax()
            raise table.error(
                days.index[row],
                f"{text.name!r} does not settle the order of day, month and year in "
                f"{days.iloc[row]!r}; pass {option('date_order')} as {' or '.join(readings)}, or "
                "write dates as 2024-01-31",
            )
    return first


def guess_time(
    column: ColumnSpec, table: Table, date_order: str | None, numbers_as_dates: bool
) -> ColumnSpec:
    """Dates, Unix times, or numbers that only give an order."""
    cells = table.cells[column.name]
    if pd.api.types.is_datetime64_any_dtype(cells):
        return column.but(type="date")
    sample = table.sample(column.name)
    sample = sample[sample != ""]
    if not sample.str.fullmatch(_NUMERIC).mean() > 0.5 or is_date(sample).mean() > 0.5:
        order = guess_date_order(table.text(column.name), table, date_order)
        return column.but(type="date", date_order=order)
    column = column.but(type="number", decimal=guess_decimal(sample, table))
    if sample.str.fullmatch(r"\d[.,]\d{1,5}E\+\d\d").any():
        notes.warn(
            f"{table.name}: the times in {column.name!r} look rounded by a spreadsheet, which "
            "loses their order; export the column as text."
        )
    n_digits = sample.str.len().max()
    for spelling in _digit_formats(n_digits, date_order):
        is_full = sample.str.len() >= n_digits - (not spelling.startswith("%Y"))
        years = parse_dates(sample, None, spelling).dt.year
        is_wanted = numbers_as_dates or not spelling.startswith("%Y")
        if is_wanted and (years.between(1950, 2100) & is_full).mean() >= MOSTLY:
            return column.but(type="date", date_format=spelling)
    numbers = parse_numbers(sample, column.decimal).to_numpy()
    units = unix_units(numbers)
    is_unix = sum(mask.sum() for mask in units.values()) > len(numbers) / 2
    if is_unix and (numbers_as_dates or len(units) > 1):
        return column.but(type="unix")
    is_named_date = "date" in name_key(column.name) or names_a_date(column.name)
    if numbers_as_dates and is_named_date and pd.Series(numbers).between(*_SERIAL_DAYS).all():
        return column.but(type="serial")
    if n_digits == 8 and any(
        parse_dates(sample, None, spelling).dt.year.between(1990, 2100).all()
        for spelling in ("%d%m%Y", "%m%d%Y")
    ):
        raise table.error(
            sample.index[0],
            f"{sample.iloc[0]!r} in {column.name!r} looks like a date that ends in its year; pass "
            f"{option('date_order')} as dmy or mdy",
        )
    return column


def _digit_formats(n_digits: int, date_order: str | None) -> list[str]:
    """The ways in which a date may be written with this many digits and nothing else."""
    year_last = {"dmy": ["%d%m%Y"], "mdy": ["%m%d%Y"]}.get(date_order or "", [])
    year_first = [_DIGIT_DATES[n_digits]] if n_digits in _DIGIT_DATES else []
    return year_first + (year_last if n_digits == 8 else [])


def guess_separator(text: pd.Series) -> str | None:
    """The mark between the values of plain lists, if the cells are such."""
    if text.str.contains("|", regex=False).any():
        return "|"
    # Prose has semicolons too, and so has &amp;.
    parted = text[text.str.contains(";", regex=False) & ~text.str.contains(r"&#?\w+;")]
    if len(parted) >= max(1, 0.1 * len(text)) and parse_lists(parted, ";").str.len().mean() < 25:
        return ";"
    distinct = text.drop_duplicates().reset_index(drop=True)
    return next((mark for mark in ";," if parts_recur(distinct, mark) >= LIKE_LISTS), None)


def parts_recur(cells: pd.Series, separator: str) -> float:
    """How much distinct cells behave like lists, from 0 to 1.

    In a list a value turns up both first and further on, or both alone and in company. In
    "Portland, OR" neither part does.
    """
    if not cells.str.contains(separator, regex=False).any():
        return 0.0
    parts = parse_lists(cells, separator)
    is_later, in_company = parts.index.duplicated(), parts.index.duplicated(keep=False)
    later = parts[is_later]
    if later.empty or later.str.fullmatch(_NAME_SUFFIX).mean() >= 0.5:
        return 0.0
    moves = later.isin(parts[~is_later].unique()).mean()
    stands_alone = parts[in_company].isin(parts[~in_company].unique()).groupby(level=0).any().mean()
    if later.str.fullmatch("[A-Z]{2}").all():  # states or countries
        return float(moves)
    # "Portland" beside "Portland, OR" is rare, so standing alone must be twice as common.
    return float(max(moves, stands_alone / 2))
