"""Linear scorers that filter a history over the normalised item graph, never forming its matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays
from kgrec_dpao.scoring.linear import LinearScorer
from kgrec_dpao.scoring.products import times_dense

_USERS_AT_ONCE = 64  # the dense operand of a product then stays in the cache


def normalised(interactions: sparse.csr_array) -> sparse.csr_array:
    """N: each interaction over the square roots of its user's and its item's degrees."""
    users, items = (1 / np.sqrt(interactions.sum(axis=axis).clip(min=1)) for axis in (1, 0))
    return (interactions * users[:, None] * items).tocsr()


@dataclass(frozen=True, eq=False)
class FilterScorer(LinearScorer):
    """GF-CF's scores, :math:`x N^T N + w x D^{-1/2} V V^T D^{1/2}`."""

    kind = "graph-filter"
    basis: np.ndarray  # √w V

    def multiply(self, rows: sparse.csr_array) -> np.ndarray:
        by_item, into_basis, out_of_basis = self._factors
        scores = times_dense(rows, into_basis) @ out_of_basis
        for start in range(0, len(scores), _USERS_AT_ONCE):
            some = slice(start, start + _USERS_AT_ONCE)
            scores[some] += times_dense(by_item, (rows[some] @ by_item).T.toarray(order="C")).T
        return scores

    @cached_property
    def _factors(self) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        interactions = self.histories.binary
        roots = np.sqrt(interactions.sum(axis=0))[:, None]
        by_item = normalised(interactions).T.tocsr()
        return by_item, self.basis / roots.clip(min=1), (self.basis * roots).T

    def to_arrays(self) -> Arrays:
        return {"basis": self.basis}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        return cls(histories, arrays["basis"])
