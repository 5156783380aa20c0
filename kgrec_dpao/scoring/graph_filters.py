"""Linear scorers that filter a history over the normalised item graph, never forming its matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays
from kgrec_dpao.scoring.linear import LinearScorer
from kgrec_dpao.scoring.products import times_dense
from kgrec_dpao.scoring.updated import with_rows

_USERS_AT_ONCE = 32  # the dense operand of a product then stays in the cache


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

    def updated(self, histories: Events, unchanged: np.ndarray) -> Self:
        """N follows the histories, and V stays as it was fitted."""
        return replace(self, histories=histories, basis=with_rows(self.basis, histories.n_items))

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


@dataclass(frozen=True, eq=False)
class ChebyshevScorer(LinearScorer):
    r"""ChebyCF's scores.

    .. math:: x D^{-\beta} \Big(\sum_k c_k T_k(I - 2 N^T N) + \alpha V V^T\Big) D^{\beta}
    """

    kind = "chebyshev-filter"
    coefficients: np.ndarray  # c, of which there are at least two
    basis: np.ndarray  # √α V
    degree_power: float  # β

    def multiply(self, rows: sparse.csr_array) -> np.ndarray:
        signals = (rows / self._scales).tocsr()
        scores = times_dense(signals, self.basis) @ self.basis.T
        for start in range(0, len(scores), _USERS_AT_ONCE):
            some = slice(start, start + _USERS_AT_ONCE)
            scores[some] += self._polynomial(signals[some].T.toarray(order="C")).T
        scores *= self._scales
        return scores

    def weights_into(self, item: int, sources: np.ndarray) -> np.ndarray:
        # The filter is symmetric, so the item's own row gives its column.
        return self.similarities(item)[sources] * (self._scales[item] / self._scales[sources]) ** 2

    def updated(self, histories: Events, unchanged: np.ndarray) -> Self:
        """N follows the histories, and V stays as it was fitted."""
        return replace(self, histories=histories, basis=with_rows(self.basis, histories.n_items))

    def _polynomial(self, signals: np.ndarray) -> np.ndarray:
        """Filter each column, by the recurrence T₊ = 2 L T − T₋ with L = I − 2NᵀN."""
        by_user, by_item = self._normalised
        first, *others = self.coefficients.tolist()
        total, previous, current = first * signals, None, signals
        for coefficient in others:
            following = times_dense(by_item, times_dense(by_user, current))
            following += current
            if previous is not None:
                following *= 2
                following -= previous
            previous, current = current, following
            total = coefficient * current + total  # not in place: the products may be on a GPU
        return total

    @cached_property
    def _normalised(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """N and −2Nᵀ."""
        by_user = normalised(self.histories.binary)
        return by_user, -2 * by_user.T.tocsr()

    @cached_property
    def _scales(self) -> np.ndarray:
        return self.histories.binary.sum(axis=0).clip(min=1) ** self.degree_power

    def to_arrays(self) -> Arrays:
        own = {"coefficients": self.coefficients, "basis": self.basis}
        return own | {"degree_power": np.array(self.degree_power)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        power = float(arrays["degree_power"])
        return cls(histories, arrays["coefficients"], arrays["basis"], power)
