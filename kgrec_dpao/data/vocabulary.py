"""The mapping between a user's own ids and dense positions."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

_FEW = 32  # ids are looked up one by one, which is quicker than making an index of them


class Vocabulary:
    """Distinct text ids in a fixed order; an id's position is its node number."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.index = _text_index(ids)
        if not self.index.is_unique:
            raise ValueError("a vocabulary's ids must be distinct")

    def positions(self, ids: Iterable[str]) -> np.ndarray:
        """The position of each id, or -1 for one that is not here."""
        if isinstance(ids, list) and len(ids) <= _FEW and all(isinstance(x, str) for x in ids):
            return np.array(
                [self.index.get_loc(x) if x in self.index else -1 for x in ids], np.intp
            )
        return self.index.get_indexer(_text_index(ids))

    def ids(self, positions: np.ndarray) -> pd.Index:
        """The id at each position."""
        return self.index.take(positions)

    def __getitem__(self, position: int) -> str:
        return str(self.index[position])

    def __contains__(self, id_: object) -> bool:
        return id_ in self.index

    def __iter__(self) -> Iterator[str]:
        return iter(self.index.tolist())

    def __len__(self) -> int:
        return len(self.index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.index.equals(other.index)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} ids)"


def _text_index(ids: Iterable[str]) -> pd.Index:
    is_array = isinstance(ids, pd.Index | pd.Series | np.ndarray)
    return pd.Index(ids if is_array else list(ids), dtype="str")
