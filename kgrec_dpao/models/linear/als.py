"""Implicit-feedback matrix factorisation by alternating least squares."""

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import sparse
from threadpoolctl import threadpool_limits

from kgrec_dpao.errors import TrainingError
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.scoring.least_squares import LeastSquaresScorer
from kgrec_dpao.settings import LogRange, Settings, Width


class ALSConfig(Settings):
    dim: Width = 64
    """The number of factors."""
    confidence: float = Field(10.0, ge=1, le=1e4)
    """The weight of an interaction in the loss, where a missing pair has 1 (c)."""
    l2: PositiveFloat = 50.0
    """The L2 penalty (λ)."""
    sweeps: PositiveInt = 12
    """Iterations. Each solves for all users, and then for all items."""


class ALS(ClosedFormModel):
    r"""Weighted matrix factorisation (Hu, Koren and Volinsky, 2008), solved by ``implicit``.

    .. math:: \min \sum_{u, i} C_{ui} (X_{ui} - p_u^T q_i)^2 + \lambda (\|P\|^2 + \|Q\|^2)

    C is c for an interaction and 1 otherwise, so c is the paper's 1 + α for binary data. Each
    least-squares problem takes three steps of conjugate gradients in place of an exact solution.
    """

    Config = ALSConfig
    paper = "Hu, Koren and Volinsky, 2008"
    is_deterministic = False
    search = {
        "confidence": LogRange(1.0, 100.0),
        "l2": LogRange(1.0, 500.0),
        "dim": [16, 32, 64, 128, 256],
    }

    def fit(self, data: TrainingGraph, device: torch.device) -> LeastSquaresScorer:
        from implicit.cpu.als import AlternatingLeastSquares
        from implicit.recommender_base import ModelFitError

        config, threads = self.config, torch.get_num_threads()
        interactions = sparse.csr_matrix(data.histories.binary)
        with threadpool_limits(1, "blas"):  # implicit has its own threads
            model = AlternatingLeastSquares(
                factors=config.dim,
                regularization=config.l2,
                alpha=config.confidence,
                iterations=config.sweeps,
                num_threads=threads,
                random_state=int(torch.randint(2**31, ())),
            )
            try:
                model.fit(interactions, show_progress=False)
            except ModelFitError as error:
                raise TrainingError(f"ALS diverged at l2={config.l2}; raise l2.") from error
        factors = model.user_factors, model.item_factors
        return LeastSquaresScorer(*factors, config.confidence, config.l2)
