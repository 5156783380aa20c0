"""The matrix product that scorers spend their time in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Matrix: TypeAlias = sparse.csr_array | np.ndarray
Product = Callable[[Any, Any], Any]  # its results act as dense arrays, and may be operands again


def plain_product(left: Matrix, right: Matrix) -> np.ndarray:
    result: Any = left @ right
    return result.toarray() if sparse.issparse(result) else result


_PRODUCT = ContextVar[Product]("product", default=plain_product)


def times_dense(rows: Matrix, matrix: Matrix) -> np.ndarray:
    """``rows @ matrix``, dense and in ``matrix``'s precision. See ``using_product``."""
    return _PRODUCT.get()(rows if rows.dtype == matrix.dtype else rows.astype(matrix.dtype), matrix)


@contextmanager
def using_product(product: Product) -> Iterator[None]:
    """Compute ``times_dense`` with a faster kernel within the block, in this thread only."""
    token = _PRODUCT.set(product)
    try:
        yield
    finally:
        _PRODUCT.reset(token)
