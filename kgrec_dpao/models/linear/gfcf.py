"""GF-CF."""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.chebycf import right_singular_vectors
from kgrec_dpao.models.linear.weighting import WeightingConfig
from kgrec_dpao.scoring.graph_filters import FilterScorer, normalised

_ITERATIONS = 12  # with 4, nDCG on alibaba-fashion was 2% below that of exact vectors


class GFCFConfig(WeightingConfig):
    rank: PositiveInt = 256
    """The singular vectors of the ideal low-pass filter."""
    low_pass: NonNegativeFloat = 0.3
    """The weight of that filter (w)."""


class GFCF(ClosedFormModel):
    r"""Graph filtering. With N the normalised X, and V its leading right singular vectors:

    .. math:: S = X N^T N + w X D^{-1/2} V V^T D^{1/2}

    No item × item matrix is ever formed. V comes from randomised subspace iteration, and has at
    most a quarter of N's full rank, at which the filter would pass everything.
    """

    Config = GFCFConfig
    paper = "Shen et al., arXiv:2108.07567"
    search = {"rank": [16, 32, 64, 128, 256, 512], "low_pass": [0.0, 0.1, 0.3, 0.5, 1.0]}

    def fit(self, data: TrainingGraph, device: torch.device) -> FilterScorer:
        rank = min(self.config.rank, min(data.n_users, data.n_items) // 4)
        low_pass = self.config.low_pass
        rank = rank if low_pass else 0
        basis = right_singular_vectors(normalised(data.interactions), rank, device, _ITERATIONS)
        return FilterScorer(data.histories, basis * np.float32(np.sqrt(low_pass)))
