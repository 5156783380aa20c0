"""Matrix factorisation that folds in a new user by least squares."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays
from kgrec_dpao.scoring.embeddings import EmbeddingScorer


@dataclass(frozen=True, eq=False)
class LeastSquaresScorer(EmbeddingScorer):
    r"""ALS's factors. With Y all items' factors and H those of a history, a user's factors are

    .. math:: (Y^T Y + (c - 1) H^T H + \lambda I)^{-1} \, c \, H^T \mathbf{1}
    """

    kind = "least-squares"
    confidence: float  # c
    l2: float  # λ

    def score_histories(self, histories: Events) -> np.ndarray:
        rows = histories.limited_to(len(self.items)).strengths
        users = np.empty((rows.shape[0], self.items.shape[1]), dtype=np.float32)
        for user, (start, stop) in enumerate(pairwise(rows.indptr)):
            own = self.items[rows.indices[start:stop]].astype(np.float64)
            confidences = self.confidence * rows.data[start:stop]
            gram = self._gram + (own.T * (confidences - 1)) @ own
            users[user] = np.linalg.solve(gram, confidences @ own)
        return users @ self.items.T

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
