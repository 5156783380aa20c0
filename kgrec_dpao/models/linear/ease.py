"""EASE, the linear model that graph models have to beat."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy import sparse
from torch import Tensor

from kgrec_dpao.errors import TrainingError
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import available_memory
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.scorers import Arrays, DenseItemScorer, HistoryScorer, times_dense
from kgrec_dpao.ops.inverse import invert_in_place
from kgrec_dpao.settings import LogRange, Settings

logger = logging.getLogger(__name__)
_BLOCK_ITEMS = 512
_WORTH_A_WORD = 1e8  # bytes
_SMALL_CATALOGUE = 4096  # its item × item matrix is cheap, and the quicker one to score with


class EASEConfig(Settings):
    l2: PositiveFloat = 250.0  # λ


class EASE(ClosedFormModel):
    r"""Embarrassingly shallow autoencoder (Steck, arXiv:1905.03375).

    .. math:: P = (X^T X + \lambda I)^{-1}, \quad B_{ji} = -P_{ji} / P_{ii}, \quad B_{ii} = 0,
        \quad S = X B

    Every step works in place on one float32 matrix. That is item × item or, for a large catalogue
    with fewer users than items, user × user.
    """

    Config = EASEConfig
    paper = "Steck, arXiv:1905.03375"
    search = {"l2": LogRange(10.0, 5000.0)}

    def fit(self, data: TrainingGraph, device: torch.device) -> HistoryScorer:
        _check_memory(data)
        history = data.interactions
        if matrix_size(data) < data.n_items:
            inverse = torch.as_tensor(self._inverse_gram(history), device=device)
            return UserSideScorer(history, inverse, self.config.l2)
        matrix = self._inverse_gram(history.T.tocsr())
        matrix /= -matrix.diagonal()
        np.fill_diagonal(matrix, 0)
        return DenseItemScorer(history, torch.as_tensor(matrix, device=device))

    def _inverse_gram(self, rows: sparse.csr_array) -> np.ndarray:
        """``(rows rowsᵀ + λI)⁻¹``"""
        columns, size = rows.T.tocsr(), rows.shape[0]
        matrix = np.zeros((size, size), dtype=np.float32)
        for start in range(0, size, _BLOCK_ITEMS):
            some = slice(start, start + _BLOCK_ITEMS)
            (rows[some] @ columns).toarray(out=matrix[some])
        matrix[np.diag_indices_from(matrix)] += self.config.l2
        try:
            invert_in_place(torch.from_numpy(matrix))
        except torch.linalg.LinAlgError:
            message = f"EASE's matrix is singular at l2={self.config.l2}; raise l2."
            raise TrainingError(message) from None
        return matrix


@dataclass(frozen=True, eq=False)
class UserSideScorer(HistoryScorer):
    r"""EASE through :math:`K = (X X^T + \lambda I)^{-1}`, since :math:`\lambda P = I - X^T K X`."""

    kind = "user-side-ease"
    inverse: Tensor  # K
    l2: float

    def score(self, users: np.ndarray) -> Tensor:
        # For a row of X itself, λ x P is λ K[user] X.
        residuals = times_dense(self._by_item, self.inverse[torch.tensor(users)].T.contiguous())
        return self._from_residuals(self.history[users], residuals.mul_(self.l2))

    def score_histories(self, rows: sparse.csr_array) -> Tensor:
        mixes = times_dense(rows @ self._by_item, self.inverse)
        explained = times_dense(self._by_item, mixes.T.contiguous())
        return self._from_residuals(rows, torch.tensor(rows.T.toarray()).to(mixes) - explained)

    def _from_residuals(self, rows: sparse.csr_array, residuals: Tensor) -> Tensor:
        """``residuals`` is λ P xᵀ."""
        scores = residuals.div_(-self._diagonal[:, None]).T.contiguous()
        scores[tuple(map(torch.tensor, rows.nonzero()))] += 1
        return scores

    @cached_property
    def _by_item(self) -> sparse.csr_array:
        return self.history.T.tocsr()

    @cached_property
    def _diagonal(self) -> Tensor:
        """Of λP."""
        starts = range(0, self._by_item.shape[0], _BLOCK_ITEMS)
        blocks = (self._by_item[start : start + _BLOCK_ITEMS] for start in starts)
        sums = [(b * times_dense(b, self.inverse).numpy(force=True)).sum(axis=1) for b in blocks]
        return 1 - torch.from_numpy(np.concatenate(sums)).to(self.inverse)

    def to_arrays(self) -> Arrays:
        return {"inverse": self.inverse.numpy(force=True), "l2": np.array(self.l2)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, history: sparse.csr_array, device: torch.device) -> Self:
        return cls(history, torch.as_tensor(arrays["inverse"], device=device), float(arrays["l2"]))


def matrix_size(data: TrainingGraph) -> int:
    return min(data.n_users, data.n_items) if data.n_items > _SMALL_CATALOGUE else data.n_items


def bytes_needed(data: TrainingGraph) -> int:
    """For the matrix, and a sparse block of rows with its indices."""
    return 4 * matrix_size(data) * (matrix_size(data) + 3 * _BLOCK_ITEMS)


def _check_memory(data: TrainingGraph) -> None:
    needed, free = bytes_needed(data), available_memory()
    estimate = f"EASE needs about {needed / 1e9:.2f} GB for {data.n_items:,} items"
    if needed > free:
        raise TrainingError(
            f"{estimate} and {free / 1e9:.2f} GB is free; use --backbone sparse-ease, gfcf "
            "or itemknn, or keep fewer items with build-ckg --core."
        )
    if needed > _WORTH_A_WORD:
        logger.info("%s.", estimate)
