"""RP3beta: three-step random walks, with a penalty on popular items."""

import numpy as np
import torch
from pydantic import Field, PositiveInt
from scipy import sparse

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.weighting import WeightingConfig
from kgrec_dpao.scoring.linear import SparseItemScorer
from kgrec_dpao.settings import LogRange

_BLOCK_ITEMS = 512


class RP3betaConfig(WeightingConfig):
    alpha: float = Field(0.6, ge=0, le=2)  # the power of the transition probabilities
    beta: float = Field(0.2, ge=0, le=2)  # the power of the scored item's degree
    neighbours: PositiveInt = 500  # kept for each item of a history
    normalise: bool = True  # whether each item's kept weights sum to 1


class RP3beta(ClosedFormModel):
    r"""Random walks from a user over an item and another user to an item (Paudel et al., 2016).

    .. math:: W_{ji} = d_j^{-\alpha} d_i^{-\beta} \sum_u X_{uj} X_{ui} d_u^{-\alpha}, \quad S = X W

    The paper has α = 1 and a full W. As in the reproduction by Ferrari Dacrema et al.
    (arXiv:1907.06902), α is tuned, the diagonal is zero, and each row keeps its largest entries
    and may be normalised. Unlike there, the columns are not pruned as well.
    """

    Config = RP3betaConfig
    paper = "Paudel et al., 2016"
    search = {
        "beta": [0.0, 0.1, 0.2, 0.35, 0.5, 0.7],
        "alpha": [0.2, 0.4, 0.6, 0.8, 1.0],
        "neighbours": LogRange(20, 2000),
        "normalise": [True, False],
    }

    def fit(self, data: TrainingGraph, device: torch.device) -> SparseItemScorer:
        history, config = data.interactions, self.config
        users, items = (history.sum(axis=axis).clip(min=1) for axis in (1, 0))
        to_users = (history * items**-config.alpha).T.tocsr()
        to_items = (history * users[:, None] ** -config.alpha * items**-config.beta).tocsr()
        blocks = [
            self._pruned(to_users[start : start + _BLOCK_ITEMS] @ to_items, start)
            for start in range(0, data.n_items, _BLOCK_ITEMS)
        ]
        return SparseItemScorer(data.histories, sparse.vstack(blocks, format="csr"))

    def _pruned(self, walks: sparse.csr_array, start: int) -> sparse.csr_array:
        """The rows of W for the items from ``start`` on. Ties go to the earlier item."""
        walks.sort_indices()
        for row in range(walks.shape[0]):
            span = slice(walks.indptr[row], walks.indptr[row + 1])
            values = walks.data[span]
            values[walks.indices[span] == start + row] = 0
            if len(values) > self.config.neighbours:
                values[np.argsort(-values, kind="stable")[self.config.neighbours :]] = 0
            if self.config.normalise and values.any():
                values /= values.sum()
        walks.eliminate_zeros()
        return walks
