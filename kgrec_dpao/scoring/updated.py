"""Carrying a closed-form model over to histories that have grown, or that have lost a user."""

from typing import Protocol, Self, runtime_checkable

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.events import Events


@runtime_checkable
class Updatable(Protocol):
    """Takes other histories without being fitted again."""

    def updated(self, histories: Events, unchanged: np.ndarray) -> Self:
        """A copy for ``histories``, whose items are the scorer's own and then any new ones.

        ``unchanged`` has each user's earlier position if their items are the same, else -1.
        """


def with_rows(table: np.ndarray, count: int, value: float = 0) -> np.ndarray:
    """The table with ``count`` rows, of which the added ones hold ``value``."""
    padding = [(0, count - len(table)), *[(0, 0)] * (table.ndim - 1)]
    return np.pad(table, padding, constant_values=value)


def updated_inverse(
    inverse: np.ndarray, rows: sparse.csr_array, unchanged: np.ndarray, l2: float
) -> np.ndarray:
    """(X Xᵀ + λI)⁻¹ for X = ``rows``, from the ``inverse`` of an X that had the unchanged rows.

    By block inversion, the other earlier rows are taken out and the other later ones put in. For n
    rows of which c differ, that takes time in proportion to n² c, and not to n³.
    """
    same, added = np.flatnonzero(unchanged >= 0), np.flatnonzero(unchanged < 0)
    kept = unchanged[same]
    gone = np.setdiff1d(np.arange(len(inverse)), kept)
    across, block = inverse[np.ix_(kept, gone)], inverse[np.ix_(kept, kept)]
    block -= across @ np.linalg.solve(inverse[np.ix_(gone, gone)], across.T)

    products = (rows @ rows[added].T).toarray()
    weights = block @ products[same]
    complement = products[added] + l2 * np.eye(len(added)) - products[same].T @ weights
    corner = np.linalg.inv(complement).astype(inverse.dtype)
    border = -weights @ corner
    block -= border @ weights.T

    result = np.empty((len(unchanged), len(unchanged)), inverse.dtype)
    result[np.ix_(same, same)], result[np.ix_(added, added)] = block, corner
    result[np.ix_(same, added)], result[np.ix_(added, same)] = border, border.T
    return result
