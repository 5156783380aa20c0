"""RP3beta: three-step random walks, with a penalty on popular items."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from pydantic import Field, PositiveInt
from scipy import sparse

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.weighting import GuestConfig, WeightingConfig
from kgrec_dpao.scoring.linear import SparseItemScorer
from kgrec_dpao.settings import LogRange

_BLOCK_ITEMS = 512


class RP3betaConfig(WeightingConfig, GuestConfig):
    alpha: float = Field(0.6, ge=0, le=2)
    """The power of the transition probabilities."""
    beta: float = Field(0.2, ge=0, le=2)
    """The penalty on popular items, as a power of their degree."""
    neighbours: PositiveInt = 500
    """The weights that are kept for each item of a history."""
    normalise: bool = True
    """Whether each item's kept weights sum to 1."""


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
        history, config = data.item_side(self.config.takes_guests), self.config
        users, items = (history.sum(axis=axis).clip(min=1) for axis in (1, 0))
        to_users = (history * items**-config.alpha).T.tocsr()
        to_items = (history * users[:, None] ** -config.alpha * items**-config.beta).tocsr()

        def rows_from(start: int) -> sparse.csr_array:
            return self._pruned(to_users[start : start + _BLOCK_ITEMS] @ to_items, start)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # SciPy frees the GIL
            blocks = list(pool.map(rows_from, range(0, data.n_items, _BLOCK_ITEMS)))
        return SparseItemScorer(data.histories, sparse.vstack(blocks, format="csr"))

    def _pruned(self, walks: sparse.csr_array, start: int) -> sparse.csr_array:
        """The rows of W for the items from ``start`` on. Ties go to the earlier item."""
        sizes, count = np.diff(walks.indptr), self.config.neighbours
        owners = np.arange(start, start + len(sizes), dtype=walks.indices.dtype).repeat(sizes)
        walks.data[walks.indices == owners] = 0
        for row in np.flatnonzero(sizes > count):
            span = slice(walks.indptr[row], walks.indptr[row + 1])
            values = walks.data[span]
            lowest = np.partition(values, -count)[-count]
            tied = np.flatnonzero(values == lowest)
            room = count - np.count_nonzero(values > lowest)
            values[values < lowest] = 0
            values[tied[walks.indices[span][tied].argsort()[room:]]] = 0
        walks.eliminate_zeros()
        if self.config.normalise:
            walks.data /= walks.sum(axis=1).repeat(np.diff(walks.indptr))
        return walks
