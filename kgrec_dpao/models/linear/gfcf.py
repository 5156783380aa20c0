"""GF-CF."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from scipy import sparse
from scipy.sparse.linalg import svds
from torch import Tensor

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.scorers import Arrays, HistoryScorer, times_dense
from kgrec_dpao.settings import Settings

_USERS_AT_ONCE = 64


class GFCFConfig(Settings):
    rank: PositiveInt = 256
    low_pass: NonNegativeFloat = 0.3  # w


class GFCF(ClosedFormModel):
    r"""Graph filtering. With N the normalised X, and V its leading right singular vectors:

    .. math:: S = X N^T N + w X D^{-1/2} V V^T D^{1/2}

    No item × item matrix is ever formed. V has at most a quarter of N's full rank, at which the
    filter would pass everything.
    """

    Config = GFCFConfig
    paper = "Shen et al., arXiv:2108.07567"
    search = {"low_pass": [0.0, 0.1, 0.3, 0.5, 1.0], "rank": [16, 32, 64, 128, 256, 512]}

    def fit(self, data: TrainingGraph, device: torch.device) -> "FilterScorer":
        rank = min(self.config.rank, min(data.n_users, data.n_items) // 4)
        basis = np.zeros((data.n_items, 1), dtype=np.float32)
        if rank and self.config.low_pass:
            start = torch.rand(min(data.n_users, data.n_items)).numpy()
            _, _, right = svds(_normalised(data.interactions), rank, v0=start)
            basis = np.ascontiguousarray(right.T) * np.float32(np.sqrt(self.config.low_pass))
        return FilterScorer(data.interactions, torch.as_tensor(basis, device=device))


@dataclass(frozen=True, eq=False)
class FilterScorer(HistoryScorer):
    kind = "graph-filter"
    basis: Tensor  # √w V

    def score_histories(self, rows: sparse.csr_array) -> Tensor:
        by_item, into_basis, out_of_basis = self._factors
        scores = times_dense(rows, into_basis) @ out_of_basis
        for start in range(0, len(scores), _USERS_AT_ONCE):
            some = slice(start, start + _USERS_AT_ONCE)
            overlaps = (rows[some] @ by_item).T.toarray(order="C")
            scores[some] += times_dense(by_item, torch.from_numpy(overlaps).to(scores)).T
        return scores

    @cached_property
    def _factors(self) -> tuple[sparse.csr_array, Tensor, Tensor]:
        by_item = _normalised(self.history).T.tocsr()
        roots = torch.from_numpy(np.sqrt(self.history.sum(axis=0))).to(self.basis)[:, None]
        return by_item, self.basis / roots.clamp(min=1), (self.basis * roots).T

    def to_arrays(self) -> Arrays:
        return {"basis": self.basis.numpy(force=True)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, history: sparse.csr_array, device: torch.device) -> Self:
        return cls(history, torch.as_tensor(arrays["basis"], device=device))


def _normalised(history: sparse.csr_array) -> sparse.csr_array:
    users, items = (1 / np.sqrt(history.sum(axis=axis).clip(min=1)) for axis in (1, 0))
    return (history * users[:, None] * items).tocsr()
