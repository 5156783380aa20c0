"""Item-based nearest neighbours."""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from scipy import sparse

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.weighting import GuestConfig, WeightingConfig
from kgrec_dpao.scoring.linear import SparseItemScorer
from kgrec_dpao.settings import LogRange

_BLOCK_ITEMS = 512


class ItemKNNConfig(WeightingConfig, GuestConfig):
    neighbours: PositiveInt = 100
    """The similar items that are kept for each scored item."""
    shrink: NonNegativeFloat = 0.0
    """Damps the similarity of rare items."""


class ItemKNN(ClosedFormModel):
    r"""Cosine item neighbours (Deshpande and Karypis, 2004).

    .. math:: W_{ji} = (X^T X)_{ji} / (\sqrt{d_j d_i} + \text{shrink}), \quad S = X W

    W has a zero diagonal and keeps each column's largest entries, ties going to the earlier item.
    """

    Config = ItemKNNConfig
    paper = "Deshpande and Karypis, 2004"
    search = {"neighbours": LogRange(10, 2500), "shrink": [0, 1, 10, 100]}

    def fit(self, data: TrainingGraph, device: torch.device) -> SparseItemScorer:
        history = data.item_side(self.config.takes_guests)
        by_item, norms = history.T.tocsr(), np.sqrt(history.sum(axis=0))
        blocks = [
            self._nearest(by_item[start : start + _BLOCK_ITEMS] @ history, start, norms)
            for start in range(0, data.n_items, _BLOCK_ITEMS)
        ]
        return SparseItemScorer(data.histories, sparse.vstack(blocks).T.tocsr())

    def _nearest(self, counts: sparse.csr_array, start: int, norms: np.ndarray) -> sparse.csr_array:
        """Turn the co-occurrence counts of items ``start`` onward into pruned similarities."""
        counts.sort_indices()
        for row in range(counts.shape[0]):
            span = slice(counts.indptr[row], counts.indptr[row + 1])
            item, others, values = start + row, counts.indices[span], counts.data[span]
            values /= norms[item] * norms[others] + self.config.shrink
            values[others == item] = 0
            values[np.argsort(-values, kind="stable")[self.config.neighbours :]] = 0
        counts.eliminate_zeros()
        return counts
