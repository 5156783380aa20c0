"""Nearest neighbours by cosine, in time that grows about linearly with the number of vectors."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from kgrec_dpao.features.dense import unit_rows
from kgrec_dpao.progress import progress_bar

Vectors: TypeAlias = np.ndarray | sparse.csr_array
_MOST_EXACT = 30_000  # vectors
_TREES, _LEAF_SIZE = 8, 1024
_BLOCK_ENTRIES = 1 << 22


class Neighbours(NamedTuple):
    """Each query's nearest vectors, nearest first. A missing one has the cosine -inf."""

    rows: np.ndarray
    cosines: np.ndarray


def search(queries: Vectors, vectors: Vectors, k: int, are_same: bool = False) -> Neighbours:
    """Exact search among unit vectors. With ``are_same``, no row is its own neighbour.

    >>> vectors = np.array([[1.0, 0.0], [0.6, 0.8], [0.0, 1.0]])
    >>> search(vectors, vectors, 1, are_same=True).rows.tolist()
    [[1], [2], [1]]
    """
    found, n_vectors = _none(queries.shape[0], k), vectors.shape[0]
    columns = vectors.T if isinstance(vectors, np.ndarray) else vectors.T.tocsr()
    size = max(_BLOCK_ENTRIES // max(n_vectors, 1), 32)
    for start in range(0, queries.shape[0] if n_vectors else 0, size):
        cosines = queries[start : start + size] @ columns
        cosines = cosines if isinstance(cosines, np.ndarray) else cosines.toarray()
        own = np.arange(len(cosines))
        if are_same:
            cosines[own, start + own] = -np.inf
        for place in range(k):  # for a small k, quicker than a partition
            best = cosines.argmax(axis=1)
            found.rows[start + own, place] = best
            found.cosines[start + own, place] = cosines[own, best]
            cosines[own, best] = -np.inf
    return found


def nearest_neighbours(vectors: Vectors, k: int, layout: np.ndarray) -> Neighbours:
    """Each unit vector's ``k`` nearest others. ``layout`` is a dense form of the vectors.

    Above 30,000 vectors this is approximate: it compares only those that share a leaf in one of
    several randomised trees over ``layout``. They split at the median, so duplicates cost nothing.
    """
    if len(layout) <= _MOST_EXACT:
        return search(vectors, vectors, k, are_same=True)
    rng, found = np.random.default_rng(0), _none(len(layout), k)
    with progress_bar("Finding neighbours", _TREES * len(layout), unit="item") as bar:
        for _ in range(_TREES):
            for leaf in _leaves(layout, np.arange(len(layout)), rng):
                near = search(vectors[leaf], vectors[leaf], k, are_same=True)
                _keep_nearest(found, leaf, Neighbours(leaf[near.rows], near.cosines))
                bar.update(len(leaf))
    return found


def _none(n_queries: int, k: int) -> Neighbours:
    shape = n_queries, k
    return Neighbours(np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32))


def _leaves(
    vectors: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    if len(rows) <= _LEAF_SIZE:
        yield rows
        return
    # A few power iterations turn a random direction towards one along which the rows spread.
    sample = vectors[rng.choice(rows, 256)]
    sample -= sample.mean(axis=0)
    direction = sample[0]
    for _ in range(3):
        direction = unit_rows((sample.T @ (sample @ direction))[None])[0]
    parts = np.array_split(rows, -(-len(rows) // 8192))
    order = np.concatenate([vectors[part] @ direction for part in parts]).argsort(kind="stable")
    for half in np.array_split(rows[order], 2):
        yield from _leaves(vectors, half, rng)


def _keep_nearest(found: Neighbours, queries: np.ndarray, new: Neighbours) -> None:
    rows, cosines = found.rows[queries], found.cosines[queries]
    is_repeat = (new.rows[:, :, None] == rows[:, None]) & np.isfinite(cosines)[:, None]
    rows = np.hstack([rows, new.rows])
    cosines = np.hstack([cosines, np.where(is_repeat.any(axis=2), -np.inf, new.cosines)])
    best = np.argsort(-cosines, axis=1, kind="stable")[:, : new.rows.shape[1]]
    found.rows[queries] = np.take_along_axis(rows, best, axis=1)
    found.cosines[queries] = np.take_along_axis(cosines, best, axis=1)
