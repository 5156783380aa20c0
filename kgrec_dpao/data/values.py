"""Numbers and dates as people spell them. A column is read by one convention throughout."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kgrec_dpao.data import notes
from kgrec_dpao.data.tables import Table
from kgrec_dpao.errors import UsageError, unknown_name

DATE_ORDERS = ("dmy", "mdy")

_MISSING_MARKS = (
    r"|-+|[–—?.]|na|n/a|n\.a\.|nan|nat|null|none|nil|unknown|missing|undefined|<na>|\\n|\[\]"
    r"|#(n/a|[a-z/0]+!|name\?)|\(no .* listed\)|\((blank|none|null|empty|not set)\)"
)
_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](?:\d{4}|\d{2})\b"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"{_DAY_AND_MONTH}|^\d{{4}}(?:-\d\d$|[-/.]\d{{1,2}}[-/.]\d|\d{{4}}T)"
    rf"|^(?:[a-z]+,? )?(?:\d{{1,2}}[a-z.]*[- ])?{_MONTH}[-., ]+\d"
)


def is_missing(text: pd.Series) -> pd.Series:
    """Which cells hold one of the usual marks for no value."""
    return text.str.lower().str.fullmatch(f"(?:{_MISSING_MARKS})")


def is_date(text: pd.Series) -> pd.Series:
    return text.str.lower().str.match(f"(?:{_DATE})")


def parse_numbers(text: pd.Series, table: Table) -> pd.Series:
    """The number in each cell, or NaN. Currency signs and marks between thousands are allowed."""
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC")  # wide digits, and every kind of space
    bare = text.str.replace("[$€£¥₹%'’ ]", "", regex=True).str.replace("−", "-")
    with_point, with_comma = _numbers(bare, ".", ","), _numbers(bare, ",", ".")
    if with_comma.count() > with_point.count():
        return with_comma
    differs = with_point.notna() & (with_point != with_comma)
    if with_point.count() == with_comma.count() and differs.any():
        row = differs.argmax()
        if table.separator == ";" or "," in text.iloc[row]:
            notes.warn(
                f"{table.place(text.index[row])}: {text.iloc[row]!r} is read as "
                f"{with_point.iloc[row]:g}; if it means {with_comma.iloc[row]:g}, write it so."
            )
    return with_point


def _numbers(text: pd.Series, decimal: str, thousands: str) -> pd.Series:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+)"
    number = rf"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]{{1,2}})?"
    plain = text.where(text.str.fullmatch(number)).str.replace(thousands, "")
    return plain.str.replace(decimal, ".").astype(np.float64)


def parse_dates(text: pd.Series, table: Table, order: str | None) -> pd.Series:
    """The moment in each cell, in UTC, or NaT. ``order`` settles 01/02/2024 if no cell does."""
    if order is not None and order not in DATE_ORDERS:
        raise UsageError(unknown_name("date order", order, DATE_ORDERS))
    text = text.where(is_date(text))
    dates = _to_datetime(text, "ISO8601")
    rest = text[dates.isna() & text.notna()]
    is_year_first = rest.str.match(r"\d{4}")  # then the month follows, whatever the order
    for cells, cell_order in ((rest[is_year_first], "mdy"), (rest[~is_year_first], order)):
        if len(cells):
            day_first = cell_order == "dmy" if cell_order else _is_day_first(cells, table)
            dates = dates.fillna(_spelled_dates(cells, day_first))
    return dates


def _spelled_dates(text: pd.Series, day_first: bool) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):  # of a format that defies day_first
        # One format for all is quick; "mixed" then takes the cells that are spelled otherwise.
        usual = guess_datetime_format(text.iloc[0], dayfirst=day_first)
        dates = _to_datetime(text, usual or "mixed", day_first)
        return dates.fillna(_to_datetime(text.where(dates.isna()), "mixed", day_first))


def is_clock(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)?", case=False)


def parse_clocks(text: pd.Series) -> pd.Series:
    """The time since midnight in each cell, or NaT. An empty cell is midnight."""
    spellings = text.drop_duplicates()
    moments = _to_datetime("2000-01-01 " + spellings, "mixed")
    return text.map((moments - moments.dt.normalize()).set_axis(spellings))


def _to_datetime(text: pd.Series, spelling: str, day_first: bool = False) -> pd.Series:
    dates = pd.to_datetime(text, format=spelling, dayfirst=day_first, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).dt.as_unit("us")


def _is_day_first(text: pd.Series, table: Table) -> bool:
    text = text.drop_duplicates()
    parts = text.str[:10].drop_duplicates().str.extract(_DAY_AND_MONTH).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    day_first, month_first = (first > 12) | (parts[1] == "."), second > 12
    if month_first.any() and not (first > 12).any():
        return False
    if day_first.any() and not month_first.any():
        return True
    unclear = month_first if month_first.any() else first != second
    if unclear.any():
        row = unclear.idxmax()
        raise table.error(
            row,
            f"the column does not settle whether the day or the month comes first in "
            f"{text[[row]].iloc[0]!r}; pass --date-order dmy or mdy, or write dates as 2024-01-31",
        )
    return False
