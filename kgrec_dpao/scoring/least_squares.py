"""Matrix factorisation that folds in a new user by least squares."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.updated import with_rows


@dataclass(frozen=True, eq=False)
class LeastSquaresScorer(EmbeddingScorer):
    r"""ALS's factors. With Y all items' factors and H those of a history, a user's factors are

    .. math:: (Y^T Y + (c - 1) H^T H + \lambda I)^{-1} \, c \, H^T \mathbf{1}
    """

    kind = "least-squares"
    confidence: float  # c
    l2: float  # λ

    def score_histories(self, histories: Events) -> np.ndarray:
        return self.encode(histories) @ self.items.T

    def encode(self, histories: Events) -> np.ndarray:
        return self._factors(histories.limited_to(len(self.items)).strengths)

    def updated(self, histories: Events, unchanged: np.ndarray) -> Self:
        """Solves for the changed users, and then in the same way for the items without factors."""
        later = replace(
            self, users=self.users[unchanged], items=with_rows(self.items, histories.n_items)
        )
        changed, new = np.flatnonzero(unchanged < 0), np.flatnonzero(~later.items.any(axis=1))
        later.users[changed] = later._factors(histories.binary[changed])
        transposed = replace(later, users=later.items, items=later.users)
        later.items[new] = transposed._factors(histories.binary.T.tocsr()[new])
        return replace(later)  # without the Gram matrix of the earlier items

    def _factors(self, rows: sparse.csr_array) -> np.ndarray:
        users = np.empty((rows.shape[0], self.items.shape[1]), dtype=np.float32)
        for user, (start, stop) in enumerate(pairwise(rows.indptr)):
            own = self.items[rows.indices[start:stop]].astype(np.float64)
            confidences = self.confidence * rows.data[start:stop]
            gram = self._gram + (own.T * (confidences - 1)) @ own
            users[user] = np.linalg.solve(gram, confidences @ own)
        return users

    @cached_property
    def _gram(self) -> np.ndarray:
        items = self.items.astype(np.float64)
        return items.T @ items + self.l2 * np.eye(items.shape[1])

    def to_arrays(self) -> Arrays:
        own = {"confidence": np.array(self.confidence), "l2": np.array(self.l2)}
        return {**super().to_arrays(), **own}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        settings = float(arrays["confidence"]), float(arrays["l2"])
        return cls(arrays["users"], arrays["items"], *settings)
