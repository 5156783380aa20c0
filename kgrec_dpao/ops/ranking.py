"""Ranking for many users, with torch's kernel for the large sparse products of linear scorers."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy import sparse

from kgrec_dpao.scoring import ranking

_LARGE = 10**7  # multiplications; a single user's list stays below this, and never loads torch


def sparse_times_dense(rows: sparse.csr_array, dense: np.ndarray) -> np.ndarray:
    """``rows @ dense``. ``embedding_bag`` is vectorised and threaded, and SciPy's loop is not."""
    if rows.nnz * dense.shape[1] < _LARGE or not find_spec("torch"):
        return rows @ dense
    import torch

    return torch.nn.functional.embedding_bag(
        torch.from_numpy(rows.indices),
        torch.from_numpy(dense),
        torch.from_numpy(rows.indptr),
        mode="sum",
        per_sample_weights=torch.from_numpy(rows.data),
        include_last_offset=True,
    ).numpy()


ranked_lists = partial(ranking.ranked_lists, product=sparse_times_dense)
