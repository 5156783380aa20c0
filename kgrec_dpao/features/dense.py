"""Dense linear algebra that the encoders share."""

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """The rows scaled to length 1. A row of zeros stays as it is."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def leading_basis(matrix: sparse.csr_array, rank: int) -> np.ndarray:
    """Up to ``rank`` leading right singular vectors, as the columns of a float32 array."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    # On one thread, so that a graph's fingerprint does not depend on the number of cores.
    with threadpool_limits(1):
        _, values, basis = randomized_svd(
            matrix, min(rank, *matrix.shape), n_iter=3, random_state=0
        )
    return np.ascontiguousarray(basis[values > 1e-4 * values[0]].T, dtype=np.float32)
