"""The sparse-times-dense product that linear scorers spend their time in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import matmul

import numpy as np
from scipy import sparse

Product = Callable[[sparse.csr_array, np.ndarray], np.ndarray]
_PRODUCT = ContextVar[Product]("product", default=matmul)


def times_dense(rows: sparse.csr_array, dense: np.ndarray) -> np.ndarray:
    """``rows @ dense`` in ``dense``'s precision, by SciPy unless ``using_product`` is active."""
    return _PRODUCT.get()(rows.astype(dense.dtype, copy=False), np.ascontiguousarray(dense))


@contextmanager
def using_product(product: Product) -> Iterator[None]:
    """Compute ``times_dense`` with a faster kernel within the block, in this thread only."""
    token = _PRODUCT.set(product)
    try:
        yield
    finally:
        _PRODUCT.reset(token)
