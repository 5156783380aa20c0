"""EASE, the linear model that graph models have to beat."""

import logging

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy.linalg import lapack

from kgrec_dpao.errors import TrainingError
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import available_memory
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.scorers import DenseItemScorer
from kgrec_dpao.settings import LogRange, Settings

logger = logging.getLogger(__name__)
_BLOCK_ITEMS = 512


class EASEConfig(Settings):
    l2: PositiveFloat = 250.0  # λ


class EASE(ClosedFormModel):
    r"""Embarrassingly shallow autoencoder (Steck, arXiv:1905.03375).

    .. math:: P = (X^T X + \lambda I)^{-1}, \quad B_{ji} = -P_{ji} / P_{ii}, \quad B_{ii} = 0,
        \quad S = X B

    Every step works in place on one float32 item × item matrix.
    """

    Config = EASEConfig
    paper = "Steck, arXiv:1905.03375"
    search = {"l2": LogRange(10.0, 5000.0)}

    def fit(self, data: TrainingGraph, device: torch.device) -> DenseItemScorer:
        _check_memory(data.n_items)
        history, by_item = data.interactions, data.interactions.T.tocsr()
        matrix = np.zeros((data.n_items, data.n_items), dtype=np.float32)
        for start in range(0, data.n_items, _BLOCK_ITEMS):
            rows = slice(start, start + _BLOCK_ITEMS)
            (by_item[rows] @ history).toarray(out=matrix[rows])
        matrix[np.diag_indices_from(matrix)] += self.config.l2

        if not _invert_in_place(matrix):
            raise TrainingError(f"EASE's matrix is singular at l2={self.config.l2}; raise l2.")
        matrix /= -matrix.diagonal()
        np.fill_diagonal(matrix, 0)
        return DenseItemScorer(history, torch.as_tensor(matrix, device=device))


def _check_memory(n_items: int) -> None:
    # The matrix, and a sparse block of rows with its indices.
    needed, free = 4 * n_items * (n_items + 3 * _BLOCK_ITEMS), available_memory()
    estimate = f"EASE needs about {needed / 1e9:.2f} GB for {n_items:,} items"
    if needed > free:
        raise TrainingError(
            f"{estimate} and {free / 1e9:.2f} GB is free; use --backbone sparse-ease, gfcf "
            "or itemknn, or keep fewer items with build-ckg --core."
        )
    logger.info("%s.", estimate)


def _invert_in_place(matrix: np.ndarray) -> bool:
    """Invert a symmetric matrix by Cholesky; False if it is not positive definite."""
    # LAPACK copies unless given column order, which the transpose is. It fills one triangle.
    factor, failed = lapack.spotrf(matrix.T, overwrite_a=True)
    if failed or lapack.spotri(factor, overwrite_c=True)[1]:
        return False
    for start in range(0, len(matrix), _BLOCK_ITEMS):
        rows = slice(start, start + _BLOCK_ITEMS)
        matrix[rows, start:] += np.tril(matrix[start:, rows], -1).T
    return True
