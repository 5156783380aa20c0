"""EASE, the linear model that graph models have to beat."""

import logging
import time

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from scipy import sparse

from kgrec_dpao.caller import option
from kgrec_dpao.errors import TrainingError
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import available_memory
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.weighting import GuestConfig, LargeSolveConfig, WeightingConfig
from kgrec_dpao.ops.inverse import GRAM_ROWS, gram, invert_in_place
from kgrec_dpao.scoring.linear import (
    DenseItemScorer,
    LinearScorer,
    ScaledUserSideScorer,
    SparseItemScorer,
    UserSideScorer,
)
from kgrec_dpao.settings import LogRange

logger = logging.getLogger(__name__)
_WORTH_A_WORD = 1e8  # bytes
_SMALL_CATALOGUE = 4096  # its item × item matrix is cheap, and the quicker one to score with
_KEPT_WEIGHTS = 500  # of each item, under ``max_items``
_BEST_SELLERS, _FAINT = 30, 1e-8
_TIMED_SIZE = 1024


class EASEConfig(WeightingConfig, GuestConfig, LargeSolveConfig):
    l2: PositiveFloat = 250.0
    """The L2 penalty (λ)."""
    user_power: float = Field(0.0, ge=0, le=1)
    """Above 0, active users count less (β)."""
    l2_power: float = Field(0.0, ge=0, le=1)
    """Above 0, popular items are regularised more (γ)."""
    item_power: float = Field(0.0, ge=-1, le=1)
    """Above 0, rare items score higher (α)."""


class EASE(ClosedFormModel):
    r"""Embarrassingly shallow autoencoder (Steck, arXiv:1905.03375).

    .. math:: P = (X^T X + \lambda I)^{-1}, \quad B_{ji} = -P_{ji} / P_{ii}, \quad B_{ii} = 0,
        \quad S = X B

    Three settings add degree normalisation, and are off by default. With d a degree relative to
    the mean, user u counts :math:`d_u^{-\beta}` in XᵀX, item i's λ becomes
    :math:`\lambda d_i^{\gamma}`, and :math:`B_{ji}` is multiplied by :math:`(d_j / d_i)^{\alpha}`.

    Every step works in place on one float32 matrix. That is item × item or, for a large catalogue
    with fewer users than items, user × user; that one has no room for guests. Under
    ``max_items``, only each item's largest weights are kept.
    """

    Config = EASEConfig
    paper = "Steck, arXiv:1905.03375"
    search = {
        "l2": LogRange(10.0, 5000.0),
        "user_power": [0.0, 0.3, 0.6, 0.9],
        "l2_power": [0.0, 0.25, 0.5, 0.75],
        "item_power": [-0.2, -0.1, 0.0, 0.1, 0.2],
    }

    def fit(self, data: TrainingGraph, device: torch.device) -> LinearScorer:
        config, solved = self.config, self.config.solved_items(data)
        is_whole = len(solved) == data.n_items
        size = matrix_size(data) if is_whole else len(solved)
        _check_memory(size, len(solved))
        is_user_side = size < len(solved)
        rows = data.item_side(config.takes_guests and not is_user_side)
        rows = rows if is_whole else rows[:, solved]
        users, items = (_relative(rows.sum(axis=axis)) for axis in (1, 0))
        users, columns = users ** (-config.user_power / 2), items ** (-config.l2_power / 2)
        history = (rows * users[:, None] * columns).tocsr()
        scales = columns * items**config.item_power
        if is_user_side:
            parts = data.histories, self._inverse_gram(history, device).numpy(force=True), config.l2
            if config.user_power or config.l2_power or config.item_power:
                return ScaledUserSideScorer(*parts, users, columns, scales)
            return UserSideScorer(*parts)
        matrix = self._inverse_gram(history.T.tocsr(), device)
        factors = torch.from_numpy(scales).to(matrix)
        matrix /= -matrix.diagonal() * factors
        matrix *= factors[:, None]
        matrix.fill_diagonal_(0)
        if is_whole:
            return DenseItemScorer(data.histories, matrix.numpy(force=True))
        weights = _largest(matrix, solved, data.n_items) + _to_best_sellers(data, solved)
        return SparseItemScorer(data.histories, weights)

    def items_in_time(self, data: TrainingGraph, seconds: float, device: torch.device) -> int:
        """A solve takes about as long as one product of two such matrices."""
        if matrix_size(data) <= _SMALL_CATALOGUE:
            return data.n_items
        square, times = torch.ones(_TIMED_SIZE, _TIMED_SIZE, device=device), []
        for _ in range(4):
            (square @ square)[0, 0].item()
            times.append(time.monotonic())
        size = _TIMED_SIZE * (max(seconds, 0) / np.diff(times).mean()) ** (1 / 3)
        return data.n_items if size >= matrix_size(data) else max(int(size), _SMALL_CATALOGUE // 2)

    def _inverse_gram(self, rows: sparse.csr_array, device: torch.device) -> torch.Tensor:
        """``(rows rowsᵀ + λI)⁻¹``"""
        matrix = gram(rows, device)
        matrix.diagonal().add_(self.config.l2)
        try:
            invert_in_place(matrix)
        except torch.linalg.LinAlgError:
            message = f"EASE's matrix is singular at l2={self.config.l2}; raise l2."
            raise TrainingError(message) from None
        return matrix


def _relative(degrees: np.ndarray) -> np.ndarray:
    """Degrees over their mean, so that normalising leaves λ on its usual scale."""
    return degrees.clip(min=1) / degrees.clip(min=1).mean()


def _largest(matrix: torch.Tensor, items: np.ndarray, n_items: int) -> sparse.csr_array:
    """Each row's entries of the largest size, at the places of ``items`` in the catalogue."""
    count, blocks = min(_KEPT_WEIGHTS, len(items)), matrix.split(GRAM_ROWS)
    columns = torch.cat([block.abs().topk(count, sorted=False).indices for block in blocks])
    values = matrix.gather(1, columns).numpy(force=True).ravel()
    places = items.astype(np.int32)
    ends = places.repeat(count), places[columns.numpy(force=True).ravel()]
    return sparse.csr_array((values, ends), (n_items, n_items))


def _to_best_sellers(data: TrainingGraph, solved: np.ndarray) -> sparse.csr_array:
    """Faint weights from the other items, or a history of only those would rank all items alike."""
    degrees = data.interactions.sum(axis=0)
    best = solved[np.argsort(-degrees[solved], kind="stable")[:_BEST_SELLERS]]
    sources, targets = (
        np.ones((data.n_items, 1), np.float32),
        np.zeros((1, data.n_items), np.float32),
    )
    sources[solved], targets[0, best] = 0, _FAINT * degrees[best] / degrees.max()
    return sparse.csr_array(sources) @ sparse.csr_array(targets)


def matrix_size(data: TrainingGraph) -> int:
    return min(data.n_users, data.n_items) if data.n_items > _SMALL_CATALOGUE else data.n_items


def bytes_needed(size: int) -> int:
    """For the matrix, and a block of its rows in sparse and in dense form."""
    return 4 * size * (size + 4 * GRAM_ROWS)


def _check_memory(size: int, n_items: int) -> None:
    needed, free = bytes_needed(size), available_memory()
    estimate = f"EASE needs about {needed / 1e9:.2f} GB for {n_items:,} items"
    if needed > free:
        raise TrainingError(
            f"{estimate} and {free / 1e9:.2f} GB is free; use sparse-ease, gfcf or itemknn, or "
            f"build the graph with {option('core', 'K')} to keep fewer items."
        )
    if needed > _WORTH_A_WORD:
        logger.info("%s.", estimate)
