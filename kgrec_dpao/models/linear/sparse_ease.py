"""EASE with a sparse matrix, for catalogues on which the dense one does not fit."""

import time
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import sparse
from torch import Tensor

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import available_memory
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.weighting import LargeSolveConfig, WeightingConfig
from kgrec_dpao.ops.device_arrays import as_tensor
from kgrec_dpao.ops.inverse import gram
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.scoring.linear import SparseItemScorer
from kgrec_dpao.settings import LogRange

_BLOCK_ENTRIES, _BLOCK_ENTRIES_ON_A_GPU = 1 << 22, 1 << 25
_MOST_BYTES_ON_A_CPU = 1 << 28  # of a whole XᵀX
_FEWEST_ITEMS, _TIMED_ITEMS = 2000, 100  # under a time budget


class SparseEASEConfig(WeightingConfig, LargeSolveConfig):
    l2: PositiveFloat = 12.0
    """The L2 penalty, on the scaled matrix (λ)."""
    neighbours: PositiveInt = 100
    """The items from which each item is predicted."""
    scaling: float = Field(0.5, ge=0, le=1)
    """From covariances at 0 to correlations at 1 (α)."""
    centre: bool = True
    """Whether the items' means are taken off."""


class SparseEASE(ClosedFormModel):
    """The sparse approximation of a Gaussian Markov random field, of which EASE is the dense case.

    Each item is regressed on the items that covary with it most. Those are a fixed number for
    each item, where the paper keeps all above one threshold, and no inverse is shared.
    """

    Config = SparseEASEConfig
    paper = "Steck, arXiv:1910.09645"
    search = {"l2": LogRange(1.0, 200.0), "scaling": [0.25, 0.5, 0.75]}

    def fit(self, data: TrainingGraph, device: torch.device) -> SparseItemScorer:
        covariance, n_items = _Covariance(data.interactions, self.config, device), data.n_items
        count = min(self.config.neighbours, n_items - 1)
        sources = np.zeros((n_items, count), dtype=np.int32)
        weights = np.zeros((n_items, count), dtype=np.float32)
        entries = _BLOCK_ENTRIES if device.type == "cpu" else _BLOCK_ENTRIES_ON_A_GPU
        size = max(1, entries // max(n_items, count**2))
        solved = self.config.solved_items(data)
        with progress_bar("Solving", len(solved), unit="item") as bar:
            for items in np.split(solved, range(size, len(solved), size)):
                sources[items], weights[items] = self._regress(covariance, items, count)
                bar.update(len(items))
        parts = weights.ravel(), sources.ravel(), count * np.arange(n_items + 1)
        matrix = sparse.csc_array(parts, shape=(n_items, n_items)).tocsr()
        matrix.eliminate_zeros()
        return SparseItemScorer(data.histories, matrix)

    def items_in_time(self, data: TrainingGraph, seconds: float, device: torch.device) -> int:
        if data.n_items <= _FEWEST_ITEMS:
            return data.n_items
        covariance = _Covariance(data.interactions, self.config, device)
        count, began = min(self.config.neighbours, data.n_items - 1), time.monotonic()
        self._regress(covariance, np.linspace(0, data.n_items - 1, _TIMED_ITEMS, dtype=int), count)
        size = _TIMED_ITEMS * seconds / (time.monotonic() - began)
        return int(np.clip(size, _FEWEST_ITEMS, data.n_items))

    def _regress(
        self, covariance: "_Covariance", items: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each item's sources and their weights by ridge regression, which is EASE's formula."""
        rows = covariance.rows(items)
        own, strength = as_tensor(items, rows.device)[:, None], rows.abs()
        strength.scatter_(1, own, -1)
        sources = strength.topk(count).indices
        among = covariance.among(sources).double()
        among.diagonal(dim1=1, dim2=2).add_(self.config.l2)
        targets = rows.gather(1, sources).double()[:, :, None]
        weights = torch.cholesky_solve(targets, torch.linalg.cholesky(among))[:, :, 0]
        weights *= covariance.scales[own] / covariance.scales[sources]
        return sources.numpy(force=True), weights.numpy(force=True)


class _Covariance:
    """Any block of the centred and scaled XᵀX. Without room for it whole, each is computed."""

    def __init__(
        self, history: sparse.csr_array, config: SparseEASEConfig, device: torch.device
    ) -> None:
        self._history, self._by_item, self._device = history, history.T.tocsr(), device
        room = _MOST_BYTES_ON_A_CPU if device.type == "cpu" else available_memory() / 2
        self._whole = gram(self._by_item, device) if 4 * history.shape[1] ** 2 <= room else None
        degrees = as_tensor(history.sum(axis=0), device)
        self._centres = config.centre * degrees / history.shape[0] ** 0.5
        variances = degrees - self._centres**2
        self.scales = torch.where(variances > 1e-3, variances, 1) ** (config.scaling / 2)

    def rows(self, items: np.ndarray) -> Tensor:
        own = as_tensor(items, self._device)
        if self._whole is None:
            counts = as_tensor(self._by_item[items] @ self._history, self._device)
        else:
            counts = self._whole[own]
        return self._from_counts(counts, own[:, None], slice(None))

    def among(self, sets: Tensor) -> Tensor:
        """(sets, n, n): the block among each row of n items."""
        rows, columns = sets[:, :, None], sets[:, None]
        if self._whole is not None:
            return self._from_counts(self._whole[rows, columns], rows, columns)
        own = (self._by_item[items] for items in sets.numpy(force=True).copy())
        counts = as_tensor(np.stack([(x @ x.T).toarray() for x in own]), self._device)
        return self._from_counts(counts, rows, columns)

    def _from_counts(self, counts: Tensor, rows: Any, columns: Any) -> Tensor:
        counts.addcmul_(self._centres[rows], self._centres[columns], value=-1)
        return counts.div_(self.scales[rows]).div_(self.scales[columns])
