"""ChebyCF: a Chebyshev polynomial filter on the item graph."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebinterpolate
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy import sparse

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.weighting import WeightingConfig
from kgrec_dpao.ops.device_arrays import sparse_product
from kgrec_dpao.scoring.graph_filters import ChebyshevScorer, normalised

# The last one of each graph. It is all the cost of a fit, and no other setting changes it.
_BASES = WeakKeyDictionary[TrainingGraph, dict[int, np.ndarray]]()


class ChebyCFConfig(WeightingConfig):
    order: int = Field(8, ge=1, le=32)
    """The degree of the polynomial (K)."""
    flatness: PositiveFloat = 1.5
    """How flat its response is at middle frequencies (φ)."""
    rank: PositiveInt = 512
    """The singular vectors of the ideal low-pass filter (η)."""
    low_pass: NonNegativeFloat = 0.2
    """The weight of that filter (α)."""
    degree_power: float = Field(0.4, ge=0, le=1)
    """How much popular items are favoured (β)."""


class ChebyCF(ClosedFormModel):
    r"""Spectral filtering by Chebyshev interpolation (Kim et al., arXiv:2505.00552).

    With N the degree-normalised X, V its η leading right singular vectors and D the item degrees,
    a history r scores

    .. math:: D^{\beta} \Big(\sum_{k=0}^K c_k T_k(I - 2 N^T N) + \alpha V V^T\Big) D^{-\beta} r

    The coefficients interpolate the plateau function ½ − ½ sign(x) |x|^φ at the Chebyshev nodes.
    The defaults are the paper's for Gowalla. Here V comes from randomised subspace iteration, and
    has at most a quarter of N's full rank. Scoring a user takes 2K passes over the interactions.
    """

    Config = ChebyCFConfig
    paper = "Kim et al., arXiv:2505.00552"
    search = {
        "degree_power": [0.0, 0.1, 0.25, 0.4, 0.55],
        "flatness": [1.0, 1.5, 3.0, 6.0, 12.0],
        "low_pass": [0.0, 0.1, 0.2, 0.35, 0.5],
        "rank": [8, 32, 128, 512, 1024],
    }

    def fit(self, data: TrainingGraph, device: torch.device) -> ChebyshevScorer:
        config = self.config
        coefficients = chebinterpolate(
            lambda x: (1 - np.sign(x) * np.abs(x) ** config.flatness) / 2, config.order
        )
        rank = min(config.rank, min(data.n_users, data.n_items) // 4) if config.low_pass else 0
        if rank not in (bases := _BASES.get(data, {})):
            bases = {rank: right_singular_vectors(normalised(data.interactions), rank, device)}
            _BASES[data] = bases
        basis = bases[rank] * np.float32(np.sqrt(config.low_pass))
        return ChebyshevScorer(data.histories, coefficients, basis, config.degree_power)


def right_singular_vectors(
    matrix: sparse.csr_array, rank: int, device: torch.device, iterations: int = 4
) -> np.ndarray:
    """(columns, rank): the leading ones, by subspace iteration (Halko et al., arXiv:0909.4061)."""
    if rank == 0:
        return np.zeros((matrix.shape[1], 1), dtype=np.float32)
    forth, back = sparse_product(matrix, device), sparse_product(matrix.T.tocsr(), device)

    def gram_times(vectors: torch.Tensor) -> torch.Tensor:
        return back(forth(vectors))

    generator = torch.Generator().manual_seed(0)  # the same data always give the same model
    width = min(rank + rank // 2 + 16, matrix.shape[1])
    subspace = torch.randn(matrix.shape[1], width, generator=generator).to(device)
    for _ in range(iterations):
        subspace = torch.linalg.qr(gram_times(gram_times(subspace))).Q
    _, rotation = torch.linalg.eigh(subspace.T @ gram_times(subspace))
    return (subspace @ rotation[:, -rank:]).numpy(force=True)
