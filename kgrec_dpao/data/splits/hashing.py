"""Pseudo-random numbers that depend on a row's ids alone, whatever other rows there are."""

import numpy as np
import pandas as pd


def id_hashes(ids: pd.Index, salt: str) -> np.ndarray:
    """A uint64 for each id. Different salts give unrelated numbers."""
    salted = pd.util.hash_array(np.array([salt], dtype=object))
    return mixed(pd.util.hash_array(ids.to_numpy(dtype=object), categorize=False) ^ salted)


def mixed(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, applied in place: each bit of a key affects each bit of its hash."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    keys ^= keys >> np.uint64(31)
    return keys


class PairHasher:
    """A uint32 for each (user, item), given as positions in ``users`` and ``items``."""

    def __init__(self, users: pd.Index, items: pd.Index, salt: str) -> None:
        self._users, self._items = id_hashes(users, f"u{salt}"), id_hashes(items, f"i{salt}")

    def __call__(
        self, users: np.ndarray, items: np.ndarray, occurrences: np.ndarray | None = None
    ) -> np.ndarray:
        """``occurrences`` numbers the repeats of a pair, to give each a hash of its own."""
        keys = self._users[users]
        keys += self._items[items]
        if occurrences is not None:
            keys += occurrences.astype(np.uint64)
        return mixed(keys).astype(np.uint32)
