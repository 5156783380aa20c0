"""Each user's best unseen items out of all items, in chunks of bounded size."""

from collections.abc import Iterator
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.products import Product, plain_product, using_product

NO_ITEM = -1
_CHUNK_USERS = 128  # enough for an efficient product, and few enough to stay in the cache
_FEWEST_SCORES, _MOST_SCORES = 1 << 21, 1 << 25  # in a chunk; the latter take 128 MB
_BLOCK = 32
_FEW_SCORES = 1 << 16  # take less time to partition whole than to search by blocks


class Lists(NamedTuple):
    """Ranked lists for ``users``. One that runs out of unseen items ends in ``NO_ITEM``."""

    users: np.ndarray  # (users,)
    items: np.ndarray  # (users, k)
    scores: np.ndarray  # (users, k)


def ranked_lists(
    scorer: Scorer,
    users: np.ndarray,
    seen: sparse.csr_array,
    k: int,
    chunk: int | None = None,
    allowed: np.ndarray | None = None,
    product: Product = plain_product,
) -> Iterator[Lists]:
    """The top ``k`` outside ``seen``, ``chunk`` users at a time. Ties go to the earlier item.

    ``seen`` has a column for every item; items that the scorer does not know rank last.
    ``allowed`` marks the items that may be listed. ``product`` computes the scorer's products.
    """
    n_items = seen.shape[1]
    k, chunk = min(k, n_items), chunk or chunk_size(n_items)
    for start in range(0, len(users), chunk):
        batch = users[start : start + chunk]
        with using_product(product):
            scores = scorer.score(batch)
        rows, columns = seen[batch].nonzero()
        if columns.max(initial=0) >= scores.shape[1]:  # unscored items then differ by user
            scores = np.pad(scores, ((0, 0), (0, n_items - scores.shape[1])), mode="minimum")
        scores[rows, columns] = -np.inf
        unscored = np.arange(scores.shape[1], n_items)
        if allowed is not None:
            scores += np.where(allowed[: scores.shape[1]], np.float32(0), np.float32(-np.inf))
            unscored = unscored[allowed[unscored]]
        best, items = top_k(scores, min(k, scores.shape[1]))
        yield Lists(batch, *_complete(items, best, unscored, k))


def chunk_size(n_items: int) -> int:
    """How many users to score at once."""
    return max(int(np.clip(_CHUNK_USERS * n_items, _FEWEST_SCORES, _MOST_SCORES)) // n_items, 1)


@singledispatch
def top_k(scores: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The first ``k`` values and columns of a stable descending sort of each row."""
    if scores.size <= _FEW_SCORES:
        best = _first_best(scores, k)
        return scores[np.arange(len(scores))[:, None], best], best
    n_rows, n_columns = scores.shape
    block = min(_BLOCK, max(n_columns // (8 * k), 1))
    n_blocks = n_columns // block
    # A block is every n_blocks-th column, so that taking the maxima is one vectorised pass. The
    # best k lie in the k blocks with the largest maxima, or in the columns that are left over.
    maxima = scores[:, : n_blocks * block].reshape(n_rows, block, n_blocks).max(1)
    threshold = np.partition(maxima, -k, axis=1)[:, [-k]]
    reaches = maxima >= threshold
    is_tied = np.count_nonzero(reaches, axis=1) != k
    rows = np.flatnonzero(~is_tied)
    blocks = (np.flatnonzero(reaches[rows]) % n_blocks).reshape(len(rows), 1, k)
    inside = (blocks + n_blocks * np.arange(block)[:, None]).reshape(len(rows), block * k)
    left_over = np.tile(np.arange(n_blocks * block, n_columns), (len(rows), 1))
    candidates = np.hstack([inside, left_over])  # ascending in each row

    best = np.empty((n_rows, k), dtype=np.int64)
    places = _first_best(scores[rows[:, None], candidates], k)
    best[rows] = np.take_along_axis(candidates, places, axis=1)
    for row in np.flatnonzero(is_tied):
        best[row] = _best_despite_ties(scores[row], threshold[row, 0], k)
    return np.take_along_axis(scores, best, axis=1), best


def _first_best(values: np.ndarray, k: int) -> np.ndarray:
    """The places of each row's ``k`` largest float32 values, the earlier of equal ones first."""
    # Sorting integers is vectorised, so each value is packed with its place into one.
    bits = (0 - values.astype(np.float32, copy=False)).view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32
    keys |= np.arange(values.shape[1])
    keys.partition(k - 1, axis=1)
    return np.sort(keys[:, :k], axis=1) & 0xFFFFFFFF


def _best_despite_ties(row: np.ndarray, threshold: float, k: int) -> np.ndarray:
    """One row's best ``k`` columns, given that at least ``k`` values reach ``threshold``."""
    above = np.flatnonzero(row > threshold)
    above = above[np.argsort(-row[above], kind="stable")[:k]]
    if len(above) == k:
        return above
    return np.append(above, np.flatnonzero(row == threshold)[: k - len(above)])


def _complete(
    items: np.ndarray, scores: np.ndarray, unscored: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fill a list that is too short with unscored items, at the list's lowest score."""
    lengths = (scores > -np.inf).sum(1, keepdims=True)
    if (lengths == k).all():
        return items, scores
    padding = ((0, 0), (0, k - items.shape[1]))
    items, scores = np.pad(items, padding), np.pad(scores, padding)
    overrun = np.arange(k) - lengths
    fillers = np.append(unscored, NO_ITEM)[overrun.clip(0, len(unscored))]
    lowest = np.where(lengths > 0, np.take_along_axis(scores, lengths - 1, axis=1), 0)
    return np.where(overrun < 0, items, fillers), np.where(overrun < 0, scores, lowest)
