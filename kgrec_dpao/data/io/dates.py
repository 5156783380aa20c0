"""Dates, time zones and Unix times, all read as moments in UTC."""

import re
import warnings
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kgrec_dpao.errors import DataError

# Three numbers whose meaning depends on the date order, as in 01/02/24.
SHORT_DATE = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b"
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"{SHORT_DATE}|^\d{{4}}(?:-\d\d$|[-/.]\d{{1,2}}[-/.]\d|\d{{4}}t|[- ]{_MONTH})"
    rf"|^(?:[a-z]+,? )?(?:\d{{1,2}}[a-z.]*[-/ ]?)?{_MONTH}[-./, ]*\d"
)
_CLOCK = r":\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?(?: ?[-+]\d\d:?\d\d)?"
_ZONE = (
    r"Etc/GMT[-+]\d\d?|[A-Z][A-Za-z]+/[A-Za-z_/]+(?:-[A-Za-z]+)*"
    r"|(?i:(?:utc|gmt) ?[-+][\d:]+|[a-z]{2,4}t|utc|msk)"
)
_ZONED = rf"({_CLOCK}) ?({_ZONE})\b"
# Abbreviations are those of these zones, so CST is Chicago's and IST is India's.
_ABBREVIATED_ZONES = """
    America/New_York America/Chicago America/Denver America/Los_Angeles America/Anchorage
    America/Halifax Pacific/Honolulu Europe/London Europe/Lisbon Europe/Berlin Europe/Athens
    Europe/Moscow Africa/Johannesburg Asia/Kolkata Asia/Hong_Kong Asia/Tokyo Asia/Seoul
    Australia/Perth Australia/Adelaide Australia/Sydney Pacific/Auckland UTC
"""
_UNIX_SECONDS = 10**8, 4_102_444_800  # 1973 to 2100, in which the four units do not overlap


def is_date(text: pd.Series) -> pd.Series:
    """Which cells start like a date. Parsers would also take "today" and "12" for one."""
    return text.str.lower().str.match(f"(?:{_DATE})")


def is_clock(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)?", case=False)


def parse_dates(text: pd.Series, order: str | None, date_format: str | None = None) -> pd.Series:
    """The moment in each cell, or NaT. Without ``order``, a date such as 01/02/2024 is NaT too.

    >>> parse_dates(pd.Series(["01/02/24 12:00 UTC+2"]), "dmy").tolist()
    [Timestamp('2024-02-01 10:00:00')]
    """
    codes, distinct = pd.factorize(text)
    cells = pd.Series(distinct, dtype="str")
    if date_format:
        try:
            moments = _to_datetime(cells, date_format)
        except (ValueError, re.error) as error:
            raise DataError(f"The date_format {date_format!r} is wrong ({error}).") from error
    else:
        cells = _year_first(cells[is_date(cells)], order)
        # Some programs add the zone's name in brackets after its offset.
        cells = cells.str.replace(r"([-+]\d\d:?\d\d|Z) ?(?:\(.*\)|\[.*\])$", r"\1", regex=True)
        has_zone = cells.str.contains(rf"{_CLOCK} ?(?:{_ZONE})\b")
        parts = [_parse_spelled(cells[~has_zone], order), *_parse_zoned(cells[has_zone], order)]
        moments = pd.concat(parts).reindex(range(len(distinct)))
    return pd.Series(moments.to_numpy()[codes], text.index, name=text.name)


def parse_clocks(text: pd.Series) -> pd.Series:
    """The time since midnight in each cell, or NaT. An empty cell is midnight."""
    moments = parse_dates("2000-01-01 " + text, None)
    return moments - pd.Timestamp("2000-01-01")


def unix_units(numbers: np.ndarray) -> dict[str, np.ndarray]:
    """For each unit that occurs, which of ``numbers`` are Unix times in it."""
    low, high = _UNIX_SECONDS
    fits = {u: (low * n <= numbers) & (numbers < high * n) for u, n in PER_SECOND.items()}
    return {unit: mask for unit, mask in fits.items() if mask.any()}


def parse_unix(numbers: pd.Series) -> pd.Series:
    """Unix times as moments. Each number's size tells its unit, and integers stay exact."""
    values = numbers.to_numpy()
    units = unix_units(values) or {"s": np.zeros(len(values), bool)}
    # A number of no unit's size, such as 0, is in the usual one.
    usual = max(units, key=lambda unit: units[unit].sum())
    in_reach = np.abs(values) < 2 * _UNIX_SECONDS[1] * float(PER_SECOND[usual])
    units[usual] = units[usual] | (in_reach & ~np.any(list(units.values()), axis=0))
    finest = "ns" if values.dtype.kind == "f" else max(units, key=PER_SECOND.__getitem__)
    ticks = np.full(len(values), np.iinfo(np.int64).min)  # which is NaT
    for unit, mask in units.items():
        scale, whole = PER_SECOND[finest] // PER_SECOND[unit], values[mask].astype(np.int64)
        ticks[mask] = whole * scale
        if values.dtype.kind == "f":
            ticks[mask] += np.rint((values[mask] - whole) * scale).astype(np.int64)
    return pd.Series(ticks.view(f"M8[{finest}]"), numbers.index, name=numbers.name)


def parse_serial(days: pd.Series) -> pd.Series:
    """A spreadsheet's day numbers as moments, to the second."""
    seconds = (days.where(days.between(0, 10**5)) * 86_400).round()
    return pd.to_datetime(seconds, unit="s", origin="1899-12-30")


def _year_first(cells: pd.Series, order: str | None) -> pd.Series:
    """Rewrite numeric dates year first, since parsers swap day and month to make a date fit."""
    is_short = cells.str.match(SHORT_DATE)
    short = cells[is_short & bool(order)]
    if order and len(short):
        fields = "-".join(f"\\{order.index(field) + 1}" for field in "ymd")
        short = short.str.replace(SHORT_DATE, fields, regex=True)
        short = short.str.replace(r"^([7-9]\d-)", r"19\1", regex=True)
        short = short.str.replace(r"^(\d\d-)", r"20\1", regex=True)
    cells = pd.concat([cells[~is_short], short[short.str.match(r"\d{4}-\d\d?-\d\d?(?:\D|$)")]])
    return cells[~cells.str.match(r"\d{4}[-/.](?:1[3-9]|[2-9]\d)")]


def _parse_spelled(cells: pd.Series, order: str | None) -> pd.Series:
    """ISO 8601 first, then the format of the first other cell, and only then cell by cell."""
    parts = [_to_datetime(cells, "ISO8601").dropna()]
    rest = cells.drop(parts[0].index)
    with warnings.catch_warnings(action="ignore"):
        # pandas infers a 12-hour format from a morning time only.
        example = re.sub(r"(?i)\d+(:[\d:]+ ?)[ap]m", r"01\1AM", rest.iloc[0]) if len(rest) else ""
        for spelling in filter(None, (guess_datetime_format(example), "mixed")):
            if len(rest):
                parts.append(_to_datetime(rest, spelling, order == "ymd").dropna())
                rest = rest.drop(parts[-1].index)
    return pd.concat(parts)


def _parse_zoned(cells: pd.Series, order: str | None) -> list[pd.Series]:
    """Named zones are applied here: dateutil ignores EST, and reads UTC+2 as two hours behind."""
    if cells.empty:
        return []
    names = cells.str.extract(_ZONED)[1].fillna("")
    bare = cells.str.replace(_ZONED, r"\1", regex=True)
    has_offset = bare.str.contains(r":\d\d(?:\.\d+)? ?[-+]\d")
    local, parts = _parse_spelled(bare, order), []
    for name, moments in local.groupby(names.mask(has_offset | (names == ""), "UTC")):
        if zone := _zone(name):
            is_summer = np.ones(len(moments), bool)
            zoned = moments.dt.tz_localize(zone, ambiguous=is_summer, nonexistent="shift_forward")
            parts.append(zoned.dt.tz_convert(None))
    return parts


def _zone(name: str) -> tzinfo | None:
    try:
        if offset := re.fullmatch(r"(?:UTC|GMT) ?([-+])(\d\d?):?(\d\d)?", name.upper()):
            shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(shift if offset[1] == "+" else -shift)
        return ZoneInfo(name) if "/" in name else _abbreviations().get(name.upper())
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


@cache
def _abbreviations() -> dict[str | None, tzinfo]:
    moments = [
        datetime(2024, month, 1, tzinfo=ZoneInfo(zone))
        for zone in _ABBREVIATED_ZONES.split()
        for month in (1, 7)
    ]
    return {moment.tzname(): timezone(moment.utcoffset() or timedelta()) for moment in moments}


def _to_datetime(text: pd.Series, spelling: str, year_first: bool = False) -> pd.Series:
    moments = pd.to_datetime(
        text, format=spelling, yearfirst=year_first, errors="coerce", utc=True, cache=False
    )
    moments = moments.dt.tz_localize(None)
    return moments if moments.dt.unit == "ns" else moments.dt.as_unit("us")
