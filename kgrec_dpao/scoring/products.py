"""The matrix product that scorers spend their time in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, TypeAlias, cast

import numpy as np
from scipy import sparse

Matrix: TypeAlias = sparse.csr_array | np.ndarray
Product = Callable[[Any, Any], Any]  # its results act as dense arrays, and may be operands again
_TERMS_AT_ONCE = 1 << 17  # which stay in the cache


def plain_product(left: Matrix, right: Matrix) -> np.ndarray:
    if not (sparse.issparse(left) and sparse.issparse(right)):
        return left @ right
    return _sparse_product(*(cast(Any, matrix).tocsr() for matrix in (left, right)))


def _sparse_product(left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
    """SciPy's would first count and merge the terms, which ``toarray`` simply adds up."""
    sizes = right.indptr[left.indices + 1] - right.indptr[left.indices]
    before = np.append(0, sizes.cumsum())[left.indptr]  # the terms before each row
    result = np.empty((left.shape[0], right.shape[1]), np.result_type(left.dtype, right.dtype))
    cuts = np.flatnonzero(np.diff(before[:-1] // _TERMS_AT_ONCE)) + 1
    for start, end in pairwise([0, *cuts.tolist(), len(result)]):
        own = slice(left.indptr[start], left.indptr[end])
        terms = right[left.indices[own]]
        offsets = (before[start : end + 1] - before[start]).astype(terms.indices.dtype)
        layout = terms.data * left.data[own].repeat(sizes[own]), terms.indices, offsets
        sparse.csr_array(layout, (end - start, right.shape[1])).toarray(out=result[start:end])
    return result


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
