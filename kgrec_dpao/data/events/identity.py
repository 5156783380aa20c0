"""Telling which rows are one basket, and which are the same event told twice."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kgrec_dpao.data.events.types import EVIDENCE, NEGATIVE, RETURN
from kgrec_dpao.data.ids import as_ids, codes_of

NO_BASKET = 0
STEP = "step"  # the column that numbers the items of a given case, whose last is to be found
_LEAST_PREFIX = 10  # fewer rows may begin another day's table by chance


def text_hashes(cells: pd.Series | pd.Index) -> np.ndarray:
    """An int64 for each cell's text, the same in every table and on every machine."""
    ids = as_ids(pd.Series(cells))
    return pd.util.hash_array(ids.cat.categories.to_numpy(object)).view(np.int64)[codes_of(ids)]


def as_baskets(ids: pd.Series) -> pd.Series:
    """Integers for the baskets of a table that was made by hand."""
    return ids if ids.dtype.kind in "iu" else pd.Series(text_hashes(ids), ids.index)


def row_hashes(rows: pd.DataFrame, names: Iterable[str]) -> np.ndarray:
    """An int64 for each row, from those of these columns that the table has."""
    columns = {name: _comparable(rows[name]) for name in names if name in rows}
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy().view(np.int64)


def event_keys(rows: pd.DataFrame) -> np.ndarray:
    """What tells one event from another. A target stays the same one when its status changes."""
    kinds = np.zeros(len(rows), dtype=np.int64)
    if "role" in rows:
        is_other = rows["role"].isin([EVIDENCE, NEGATIVE, RETURN]).to_numpy()
        kinds[is_other] = text_hashes(rows["event"][is_other].astype("str").str.casefold())
        kinds += (rows["role"] == RETURN).to_numpy()
    return row_hashes(rows, ("user", "item", "time", "basket")) + kinds


def receipts_of(rows: pd.DataFrame, dated: pd.DataFrame, spent: np.ndarray) -> np.ndarray:
    """``CKG.receipts`` for the ``spent`` positions, and for the rows whose date was corrected."""
    if "time" in rows:
        spent = np.union1d(spent, np.flatnonzero(rows["time"] != dated["time"]))
    elif "basket" not in rows:  # nothing tells such an event from the next
        spent = spent[:0]
    rows = rows.iloc[spent]
    return np.column_stack([text_hashes(rows["user"]), event_keys(rows)])


def are_among(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Mark the keys that are ``known``. Equal keys are known only as often as ``known`` has them.

    >>> are_among(np.array([7, 7, 8]), np.array([7, 9])).tolist()
    [True, False, False]
    """
    counts = pd.Series(known).value_counts().reindex(keys, fill_value=0).to_numpy()
    return pd.Series(keys).groupby(keys).cumcount().to_numpy() < counts


def digest_of(rows: pd.DataFrame) -> list[int]:
    """The number of rows and a hash of them, by which a table without times is known again."""
    return [len(rows), int(_content(rows).sum())]


def rows_seen(rows: pd.DataFrame, digests: Iterable[list[int]]) -> int:
    """How many of the first rows are those of an earlier table, as in an export that grows."""
    sums = _content(rows).cumsum()
    fitting = ((n, total) for n, total in digests if 0 < n <= len(rows) and sums[n - 1] == total)
    return max((n for n, _ in fitting if n == len(rows) or n >= _LEAST_PREFIX), default=0)


def basket_times(rows: pd.DataFrame) -> pd.Series:
    """Each row's time, or that of the last event in its basket."""
    if "basket" not in rows:
        return rows["time"]
    last = rows["time"].groupby(row_hashes(rows, ("user", "basket"))).transform("max")
    return last.where(rows["basket"].to_numpy() != NO_BASKET, rows["time"].to_numpy())


def _content(rows: pd.DataFrame) -> np.ndarray:
    return row_hashes(rows, ("user", "item", "event", "rating", "weight", "basket", "is_void"))


def _comparable(column: pd.Series) -> np.ndarray:
    """Values that are equal whatever type, or unit of time, a file gave them."""
    if column.dtype.kind == "M":
        return column.to_numpy().astype("M8[us]").view(np.int64)
    if column.dtype.kind not in "biuf":
        return text_hashes(column)
    is_exact = column.name in ("basket", "item") or (column.abs() > 2**53).any()
    return column.to_numpy(np.int64 if is_exact else np.float64)
