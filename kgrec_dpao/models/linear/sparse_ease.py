"""EASE with a sparse matrix, for catalogues on which the dense one does not fit."""

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import sparse

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.weighting import WeightingConfig
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.scoring.linear import SparseItemScorer
from kgrec_dpao.settings import LogRange

_BLOCK_ENTRIES = 1 << 22


class SparseEASEConfig(WeightingConfig):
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
        covariance = _Covariance(data.interactions, self.config)
        count = min(self.config.neighbours, data.n_items - 1)
        sources = np.empty((data.n_items, count), dtype=np.int32)
        weights = np.zeros((data.n_items, count), dtype=np.float32)
        size = max(1, _BLOCK_ENTRIES // data.n_items)
        with progress_bar("Solving", data.n_items, unit="item") as bar:
            for items in np.split(np.arange(data.n_items), range(size, data.n_items, size)):
                block = covariance.rows(items)
                strength = np.abs(block)
                strength[np.arange(len(items)), items] = -1
                sources[items] = torch.from_numpy(strength).topk(count).indices
                for item, row in zip(items, block, strict=True):
                    if row[sources[item]].any():
                        weights[item] = self._regress(covariance, sources[item], row)
                bar.update(len(items))
        weights *= covariance.scales[:, None] / covariance.scales[sources]
        parts = weights.ravel(), sources.ravel(), count * np.arange(data.n_items + 1)
        matrix = sparse.csc_array(parts, shape=(data.n_items, data.n_items)).tocsr()
        matrix.eliminate_zeros()
        return SparseItemScorer(data.histories, matrix)

    def _regress(
        self, covariance: "_Covariance", sources: np.ndarray, row: np.ndarray
    ) -> np.ndarray:
        """Ridge regression, which is what EASE's formula reads off the inverse."""
        among = covariance.among(sources).astype(np.float64)
        among[np.diag_indices_from(among)] += self.config.l2
        factor = torch.linalg.cholesky(torch.from_numpy(among))
        targets = torch.from_numpy(row[sources, None]).double()
        return torch.cholesky_solve(targets, factor)[:, 0].numpy()


class _Covariance:
    """Any block of the centred and scaled XᵀX, computed when asked for."""

    def __init__(self, history: sparse.csr_array, config: SparseEASEConfig) -> None:
        self._history, self._by_item = history, history.T.tocsr()
        degrees = history.sum(axis=0)
        self._centres = config.centre * degrees / np.float32(np.sqrt(history.shape[0]))
        variances = degrees - self._centres**2
        self.scales = np.where(variances > 1e-3, variances, 1) ** np.float32(config.scaling / 2)

    def rows(self, items: np.ndarray) -> np.ndarray:
        return self._from_counts(self._by_item[items] @ self._history, items, slice(None))

    def among(self, items: np.ndarray) -> np.ndarray:
        own = self._by_item[items]
        return self._from_counts(own @ own.T, items, items)

    def _from_counts(
        self, counts: sparse.csr_array, rows: np.ndarray, columns: np.ndarray | slice
    ) -> np.ndarray:
        block = counts.toarray()
        block -= np.outer(self._centres[rows], self._centres[columns])
        block /= np.outer(self.scales[rows], self.scales[columns])
        return block
