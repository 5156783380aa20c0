"""What a model is told about a batch of users in order to score them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Histories:
    """The past interactions of some users, known or new, with one row per user."""

    matrix: sparse.csr_array  # binary, user × item

    @classmethod
    def single(cls, items: np.ndarray, n_items: int) -> Self:
        """One user who has ``items``. Positions outside the catalogue are dropped."""
        marks = np.isin(np.arange(n_items), items)
        return cls(sparse.csr_array(marks[None], dtype=np.float32))

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, matrix=self.matrix[rows])

    @property
    def n_items(self) -> int:
        return self.matrix.shape[1]

    @property
    def sizes(self) -> np.ndarray:
        """Each user's number of distinct items."""
        return np.diff(self.matrix.indptr)

    def limited_to(self, n_items: int) -> Self:
        """Without the items from position ``n_items`` on, which a model does not know."""
        return self if n_items >= self.n_items else replace(self, matrix=self.matrix[:, :n_items])
