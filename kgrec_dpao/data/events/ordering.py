"""Sorting long columns by several keys, with one integer sort where few rows tie."""

from collections.abc import Callable

import numpy as np


def dense_ranks(values: np.ndarray) -> np.ndarray:
    """Integers in [0, 2³²) that compare as ``values`` do. They need not be consecutive.

    >>> dense_ranks(np.array([0.5, -1.0, 0.5])).tolist()
    [1, 0, 1]
    """
    if values.dtype.kind == "M":
        values = values.view(np.int64)
    is_whole = values.dtype.kind in "iu" and len(values) > 0
    if is_whole and int(values.max()) - int(values.min()) < 2**32:
        return (values - values.min()).astype(np.uint32)
    order = np.argsort(values)
    ranks = np.empty(len(values), dtype=np.uint32)
    ranks[order] = np.cumsum(run_starts(values[order]), dtype=np.uint32) - 1
    return ranks


def run_starts(values: np.ndarray) -> np.ndarray:
    """Mark each entry that differs from the one before it.

    >>> run_starts(np.array([4, 4, 7])).tolist()
    [True, False, True]
    """
    starts = np.ones(len(values), dtype=bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    """``np.unique(rows, axis=0)`` for non-negative integers."""
    rows = rows[np.lexsort(rows.T[::-1])]
    return rows[np.diff(rows, axis=0, prepend=-1).any(axis=1)]


def packed(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """One int64 key from two non-negative ones, below 2³¹ and 2³²."""
    keys = high.astype(np.int64)
    keys <<= 32
    keys |= low
    return keys


def sort_order(keys: np.ndarray, *tie_breakers: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The order that sorts ``keys``, like ``np.lexsort`` but several times faster.

    A tie breaker is given the rows that still tie, and returns their values of the next key.

    >>> second = np.array([9, 5, 1])
    >>> sort_order(np.array([2, 1, 2]), lambda rows: second[rows]).tolist()
    [1, 2, 0]
    """
    order = np.argsort(keys)
    keys, places = keys[order], None
    for values_of in tie_breakers:
        starts = run_starts(keys)
        tied = np.flatnonzero(~(starts & np.roll(starts, -1)))
        if not len(tied):
            break
        places = tied if places is None else places[tied]
        rows = order[places]
        keys = packed(np.cumsum(starts[tied], dtype=np.int32), dense_ranks(values_of(rows)))
        within = np.argsort(keys)
        order[places], keys = rows[within], keys[within]
    return order
