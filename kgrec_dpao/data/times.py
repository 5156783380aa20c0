"""The scale of a ``time`` column: real dates, or numbers that only give an order."""

import numpy as np
import pandas as pd

from kgrec_dpao.errors import UsageError

# Unix time between 1973 and 2100, in seconds. The ranges of the four units do not overlap.
_UNIX_SECONDS = 10**8, 4_102_444_800
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def has_dates(times: pd.Series) -> bool:
    """Whether ``times`` holds real dates rather than positions."""
    return pd.api.types.is_datetime64_any_dtype(times)


def as_dates(times: pd.Series) -> pd.Series:
    """Unix times in any one unit as dates, in the same order. Other columns stay as they are.

    >>> as_dates(pd.Series([1_700_000_000_000])).tolist()
    [Timestamp('2023-11-14 22:13:20')]
    """
    if has_dates(times) or times.empty:
        return times
    low, high = times.min(), times.max()
    for unit, per_second in _PER_SECOND.items():
        if _UNIX_SECONDS[0] * per_second <= low and high < _UNIX_SECONDS[1] * per_second:
            if times.dtype.kind == "f":
                return pd.to_datetime(times, unit=unit)
            return pd.Series(times.to_numpy(np.int64).view(f"M8[{unit}]"), times.index)
    return times


def parse_cutoff(value: object, times: pd.Series, flag: str) -> pd.Timestamp | int | float:
    """The moment that a user typed for ``flag``, comparable with the column ``times``.

    >>> parse_cutoff("10 Nov 2011", pd.Series(pd.to_datetime(["2011-01-01"])), "--test-from")
    Timestamp('2011-11-10 00:00:00')
    """
    number = pd.to_numeric(str(value), errors="coerce")
    if not has_dates(times):
        if pd.isna(number):
            raise UsageError(f"The times are numbers, not dates; give {flag} as a number too.")
        return number
    if pd.notna(number) and has_dates(unix := as_dates(pd.Series([number]))):
        return unix[0]
    moment = pd.to_datetime(str(value), errors="coerce", utc=True)
    if pd.isna(moment):
        raise UsageError(f"{flag} {value!r} is not a date; write it as 2024-01-31.")
    return moment.tz_localize(None)
