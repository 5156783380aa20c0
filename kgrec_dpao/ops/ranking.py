"""Ranking for many users, with torch's kernels on the device in use."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse

from kgrec_dpao.machine import gpu_in_use
from kgrec_dpao.scoring import ranking
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.products import Matrix, plain_product

_LARGE = 10**7  # multiplications; a single user's list stays below this, and never loads torch
_SCORES_ON_A_GPU = 1 << 26  # in a chunk


def sparse_times_dense(rows: Matrix, dense: Matrix) -> np.ndarray:
    """``rows @ dense``. ``embedding_bag`` is vectorised and threaded, and SciPy's loop is not."""
    if not isinstance(rows, sparse.csr_array) or sparse.issparse(dense):
        return plain_product(rows, dense)
    if rows.nnz * dense.shape[1] < _LARGE or not find_spec("torch"):
        return plain_product(rows, dense)
    import torch

    return torch.nn.functional.embedding_bag(
        torch.from_numpy(rows.indices),
        torch.from_numpy(np.ascontiguousarray(dense)),
        torch.from_numpy(rows.indptr),
        mode="sum",
        per_sample_weights=torch.from_numpy(rows.data),
        include_last_offset=True,
    ).numpy()


def bulk_product(left: Matrix, right: Matrix) -> Any:
    """``left @ right`` for many users. On a GPU, the result stays there."""
    if gpu := gpu_in_use():
        from kgrec_dpao.ops.device_arrays import product_on  # needs torch

        return product_on(gpu, left, right)
    return sparse_times_dense(left, right)


def ranked_lists(
    scorer: Scorer,
    users: np.ndarray,
    seen: sparse.csr_array,
    k: int,
    chunk: int | None = None,
    allowed: np.ndarray | None = None,
) -> Iterator[ranking.Lists]:
    """``scoring.ranking.ranked_lists``. From a GPU, only the lists come back."""
    if gpu_in_use():
        chunk = chunk or max(_SCORES_ON_A_GPU // seen.shape[1], 1)
    return ranking.ranked_lists(scorer, users, seen, k, chunk, allowed, bulk_product)
