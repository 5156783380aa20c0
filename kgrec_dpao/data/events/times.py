"""The scale of a ``time`` column: real dates, or numbers that only give an order."""

import re

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.io.dates import parse_dates, parse_unix, unix_units
from kgrec_dpao.errors import UsageError

_LONGEST_GAP_YEARS = 10
_DAY = np.timedelta64(1, "D")
_RECENT_MOMENTS = 50  # whose gaps show how long a pause is usual
# A gap this long is looked at. With no sound row beside them, only about a year tells a slip from
# a pause, and with too few gaps to know the usual one, only about a decade.
_MONTH, _ABOUT_A_YEAR, _ABOUT_A_DECADE = 30 * _DAY, 300 * _DAY, 3000 * _DAY


def has_dates(times: pd.Series) -> bool:
    """Whether ``times`` holds real dates rather than positions."""
    return pd.api.types.is_datetime64_any_dtype(times)


def as_dates(times: pd.Series) -> pd.Series:
    """Unix times as dates, in the same order. Other columns stay as they are.

    >>> as_dates(pd.Series([1_700_000_000_000])).tolist()
    [Timestamp('2023-11-14 22:13:20')]
    """
    if times.dtype.kind not in "iuf" or times.empty:
        return times
    n_unix = sum(mask.sum() for mask in unix_units(times.to_numpy()).values())
    return parse_unix(times) if n_unix == len(times) else times


def parse_cutoff(value: object, times: pd.Series, flag: str) -> pd.Timestamp | int | float:
    """The moment that a user typed for ``flag``, comparable with the column ``times``.

    >>> parse_cutoff("10 Nov 2011", pd.Series(pd.to_datetime(["2011-01-01"])), "test_from=")
    Timestamp('2011-11-10 00:00:00')
    """
    text = str(value).strip()
    number = pd.to_numeric(text, errors="coerce")
    if not has_dates(times):
        if pd.isna(number):
            raise UsageError(f"The times are numbers, not dates; give {flag} as a number too.")
        return number
    if pd.notna(number) and has_dates(unix := as_dates(pd.Series([number]))):
        return unix[0]
    spelling = {4: "%Y", 8: "%Y%m%d"}.get(len(text)) if re.fullmatch(r"\d+", text) else None
    cell = pd.Series([text], dtype="str")
    readings = {parse_dates(cell, order, spelling)[0] for order in ("dmy", "mdy")} - {pd.NaT}
    if len(readings) != 1:
        problem = "could have the day or the month first" if readings else "is not a date"
        raise UsageError(f"{flag} {text!r} {problem}; write it as 2024-01-31.")
    return readings.pop()


def report_span(times: pd.Series) -> None:
    """Say from when to when the times run, and warn where that makes no sense for a log."""
    first, last = times.min(), times.max()
    if not has_dates(times):
        notes.chose(f"The times run from {first:,} to {last:,}: numbers that only give an order.")
        sizes = np.unique(np.log10(times[times > 0].drop_duplicates().to_numpy(float)).astype(int))
        if len(sizes) and sizes[-1] >= 8 and np.diff(sizes, prepend=sizes[0]).max() >= 3:
            notes.warn(
                f"The times differ a thousandfold, as if in two units; check {option('time_col')}."
            )
        return
    span = f"The times run from {first.floor('s')} to {last.floor('s')}"
    years = np.arange(first.year, last.year + 1)
    if len(years) > _LONGEST_GAP_YEARS:
        years = np.unique(times.dt.year.unique())
    gaps = np.diff(years, prepend=years[0])
    remedy = f"check their unit, {option('time_col')} and {option('date_order')}"
    if gaps.max() > _LONGEST_GAP_YEARS:
        after = gaps.argmax()
        notes.warn(f"{span}, with none between {years[after - 1]} and {years[after]}; {remedy}.")
    elif first.year < 1980 or last.year > pd.Timestamp.now().year + 1:
        notes.warn(f"{span}, which is unlikely for a log; {remedy}.")
    else:
        notes.chose(f"{span}.")


def with_sound_dates(rows: pd.DataFrame, earlier: np.ndarray | None = None) -> pd.DataFrame:
    """The rows, with those dated far after the rest moved to the latest sound date.

    Trends are measured back from the latest event, so one mistyped year would wipe them out.
    ``earlier`` has the dates of the graph that the rows will join.
    """
    if "time" not in rows or not has_dates(rows["time"]) or rows.empty:
        return rows
    times = rows["time"].to_numpy().astype("M8[us]")
    known = times[:0] if earlier is None else earlier.astype("M8[us]")
    latest = _latest_sound_date(times, rows["user"], known)
    if not (is_stray := times > latest).any():
        return rows
    notes.warn(
        f"Rows dated long after all others, such as {pd.Timestamp(times[is_stray][0])}: "
        f"{is_stray.sum():,}. They count as of {pd.Timestamp(latest)}; correct their dates."
    )
    return rows.assign(time=np.where(is_stray, latest, rows["time"].to_numpy()))


def _latest_sound_date(times: np.ndarray, users: pd.Series, known: np.ndarray) -> np.datetime64:
    moments = np.sort(pd.unique(np.concatenate([known, times])))
    tomorrow = np.datetime64("now", "us") + _DAY
    if np.mean((known if len(known) else times) > tomorrow) < 0.5:  # else the log is made up
        moments = moments[: max(1, np.searchsorted(moments, tomorrow, "right"))]
    gaps = np.diff(moments)
    for place in np.flatnonzero(gaps > _MONTH)[-_RECENT_MOMENTS:]:
        if len(known) and moments[place] < known.max():
            continue
        is_later = times > moments[place]
        n_later = users[is_later & (times <= moments[-1])].nunique()
        usual = gaps[max(0, place - _RECENT_MOMENTS) : place]
        is_long = gaps[place] > (_ABOUT_A_YEAR if is_later.all() else 10 * max([_DAY, *usual]))
        # When a shop opens again, more than a customer or two come.
        is_few = n_later <= max(1, users.nunique() // 50)
        is_few &= is_later.sum() <= max(1, (len(known) + len(times)) // 10)
        if is_long and is_few and (len(usual) >= 10 or gaps[place] > _ABOUT_A_DECADE):
            return moments[place]
    return moments[-1]
