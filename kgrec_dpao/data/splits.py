"""Dividing interactions into training, validation and test parts.

Pairs are sorted by id before anything is drawn, so the order of the rows changes nothing.
Draws come from ``RandomState``, whose stream NumPy keeps the same in every release.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import RandomState

from kgrec_dpao.data import notes
from kgrec_dpao.data.filters import distinct_pairs
from kgrec_dpao.data.ids import codes_of, positions_in
from kgrec_dpao.errors import DataError, UsageError, unknown_name

HELD_OUT = 0.1


class Split(NamedTuple):
    """Three disjoint tables of distinct ``user``, ``item`` pairs."""

    train: pd.DataFrame
    valid: pd.DataFrame
    test: pd.DataFrame


def split_interactions(interactions: pd.DataFrame, method: str = "random", seed: int = 0) -> Split:
    """Remove repeats, then hold out a test part and a validation part.

    ``random`` holds out a tenth of each user's pairs for each; ``temporal`` the latest tenth of all
    pairs and the tenth before it; ``leave-one-out`` each user's last pair and the one before it
    (random ones, without a ``time`` column); ``cold-item`` all pairs of a tenth of the items each.
    """
    choose, rng = _METHODS[split_method(method)], RandomState(seed)
    rest, test = _divide(distinct_pairs(interactions), choose, HELD_OUT, rng)
    train, valid = _divide(rest, choose, HELD_OUT / (1 - HELD_OUT), rng)
    return Split(train, valid, test)


def keep_split(
    train: pd.DataFrame, test: pd.DataFrame, valid: pd.DataFrame | None = None, seed: int = 0
) -> Split:
    """Keep a given split. Without ``valid``, a tenth of each user's training pairs become it."""
    train, test = distinct_pairs(train), distinct_pairs(test)
    if valid is None:
        train, valid = _divide(train, _random, HELD_OUT, RandomState(seed))
    else:
        valid = distinct_pairs(valid)
        repeated = _among(valid, train)
        notes.dropped(repeated.sum(), "validation pairs that are in training too", logging.WARNING)
        valid = valid[~repeated]
    overlap = _among(test, train) | _among(test, valid)
    notes.count("train_test_overlap", overlap.sum())
    notes.dropped(overlap.sum(), "test pairs that are in training too", logging.WARNING)
    return Split(train, valid, test[~overlap])


def split_method(name: str) -> str:
    """The proper spelling of a method's name."""
    method = name.lower().replace("_", "-")
    if method not in _METHODS:
        raise UsageError(unknown_name("split", name, _METHODS))
    return method


# A method marks the rows to hold out, given sorted distinct pairs and the share to aim for.
_Method = Callable[[pd.DataFrame, float, RandomState], np.ndarray]


def _divide(
    pairs: pd.DataFrame, choose: _Method, share: float, rng: RandomState
) -> tuple[pd.DataFrame, pd.DataFrame]:
    held = choose(pairs, share, rng) if len(pairs) > 1 else np.zeros(len(pairs), dtype=bool)
    return pairs[~held], pairs[held]


def _random(pairs: pd.DataFrame, share: float, rng: RandomState) -> np.ndarray:
    sizes = _pairs_per_user(pairs)
    # Rounding at random keeps the share right on average, however few pairs users have.
    quotas = np.minimum((sizes * share + rng.random_sample(len(sizes))).astype(int), sizes - 1)
    if not quotas.any() and sizes.max() > 1:
        quotas[sizes.argmax()] = 1
    return _last_per_user(sizes, quotas, rng.permutation(len(pairs)))


def _leave_one_out(pairs: pd.DataFrame, _: float, rng: RandomState) -> np.ndarray:
    sizes = _pairs_per_user(pairs)
    ranks = _time_ranks(pairs, rng) if "time" in pairs else rng.permutation(len(pairs))
    return _last_per_user(sizes, np.minimum(sizes - 1, 1), ranks)


def _temporal(pairs: pd.DataFrame, share: float, rng: RandomState) -> np.ndarray:
    if "time" not in pairs:
        raise DataError("A temporal split needs times; name their column with --time-col.")
    return _time_ranks(pairs, rng) >= len(pairs) - max(1, round(share * len(pairs)))


def _cold_item(pairs: pd.DataFrame, share: float, rng: RandomState) -> np.ndarray:
    items = codes_of(pairs["item"])
    in_use = np.flatnonzero(np.bincount(items))
    quota = min(max(1, round(share * len(in_use))), len(in_use) - 1)
    return np.isin(items, rng.permutation(in_use)[:quota])


_METHODS: dict[str, _Method] = {
    "random": _random,
    "temporal": _temporal,
    "leave-one-out": _leave_one_out,
    "cold-item": _cold_item,
}


def _pairs_per_user(pairs: pd.DataFrame) -> np.ndarray:
    sizes = np.bincount(codes_of(pairs["user"]))
    return sizes[sizes > 0]


def _time_ranks(pairs: pd.DataFrame, rng: RandomState) -> np.ndarray:
    """Each pair's place in time. Ties fall at random, since the order of ids would bias them."""
    shuffled = rng.permutation(len(pairs))
    order = shuffled[np.argsort(pairs["time"].to_numpy()[shuffled], kind="stable")]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks


def _last_per_user(sizes: np.ndarray, quotas: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Mark each user's quota of rows with the highest ``ranks``, which are distinct."""
    order = np.argsort(np.repeat(np.arange(len(sizes), dtype=np.int64), sizes) << 32 | ranks)
    held = np.empty(len(order), dtype=bool)
    held[order] = np.arange(len(order)) >= np.repeat(sizes.cumsum() - quotas, sizes)
    return held


def _among(pairs: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    users, items = (
        positions_in(others[end].cat.categories, pairs[end]) for end in ("user", "item")
    )
    # An id that the others lack has position -1, which makes its key negative.
    keys = pd.Index(users << 32 | items)
    return keys.isin(codes_of(others["user"]) << 32 | codes_of(others["item"]))
