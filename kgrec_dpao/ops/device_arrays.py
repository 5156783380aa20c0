"""Scores that stay on a GPU while NumPy code works on them, so that scorers need no torch."""

import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse
from torch import Tensor

from kgrec_dpao.graph.row_sums import RowSums
from kgrec_dpao.scoring.ranking import top_k

_ARITHMETIC: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: torch.add,
    np.subtract: torch.sub,
    np.multiply: torch.mul,
    np.divide: torch.div,
    np.matmul: torch.matmul,
    np.exp: torch.exp,
}
_copies: dict[tuple[int, torch.device], Any] = {}


class DeviceArray(NDArrayOperatorsMixin):
    """A tensor that acts as a NumPy array.

    Arithmetic and indexing run on its device. So do the reductions and selections that scorers
    use, whose small results are NumPy's arrays. Anything else first moves it to the host for good,
    so every scorer gives its usual result.
    """

    def __init__(self, values: Tensor) -> None:
        self.values: Any = values
        self.shape, self.ndim = tuple(values.shape), values.ndim
        self.dtype = torch.empty(0, dtype=values.dtype).numpy().dtype

    @property
    def is_on_host(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @property
    def T(self) -> Any:
        return _wrapped(self.values.T)

    def copy(self) -> Any:
        return self.values.copy() if self.is_on_host else DeviceArray(self.values.clone())

    def max(self, axis: int | None = None, keepdims: bool = False) -> np.ndarray:
        return self._small(np.max, torch.amax, axis, keepdims=keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> np.ndarray:
        return self._small(np.mean, torch.mean, axis, keepdims=keepdims)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return _wrapped(self.values[self._beside(index)])

    def __setitem__(self, index: Any, values: Any) -> None:
        self.values[self._beside(index)] = self._beside(values)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.vecdot and not options:
            return self._small(ufunc, torch.linalg.vecdot, inputs[inputs[0] is self])
        in_place = options.keys() == {"out"} and options["out"][0] is self
        is_arithmetic = ufunc in _ARITHMETIC and method == "__call__"
        if self.is_on_host or not is_arithmetic or (options and not in_place):
            return _by_numpy(getattr(ufunc, method), inputs, options)
        operands = (self._tensor(operand) for operand in inputs)
        result = _ARITHMETIC[ufunc](*operands, out=self.values if in_place else None)
        return self if in_place else DeviceArray(result)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        if function is np.take_along_axis and inputs[0] is self:
            axis = inputs[2:] or [options["axis"]]
            return self._small(function, torch.take_along_dim, inputs[1].astype(np.int64), *axis)
        if function is np.zeros_like and not (self.is_on_host or inputs[1:] or options):
            return DeviceArray(torch.zeros_like(self.values))
        return _by_numpy(function, inputs, options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(_on_host(self), dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        return getattr(_on_host(self), name)

    def _small(self, on_host: Any, on_device: Any, *inputs: Any, **options: Any) -> np.ndarray:
        if self.is_on_host:
            return _by_numpy(on_host, (self, *inputs), options)
        return on_device(self.values, *self._beside(inputs), **options).numpy(force=True)

    def _beside(self, operand: Any) -> Any:
        """An index or a value, with its arrays where this one is."""
        if self.is_on_host:
            return _on_host(operand)
        if isinstance(operand, tuple):
            return tuple(map(self._beside, operand))
        is_array = isinstance(operand, np.ndarray | np.generic | DeviceArray)
        return self._tensor(operand) if is_array else operand

    def _tensor(self, operand: Any) -> Tensor:
        tensor = as_tensor(operand, self.values.device)
        return tensor.to(self.values.dtype) if tensor.is_floating_point() else tensor


def as_tensor(array: Any, device: torch.device) -> Tensor:
    """A dense or a sparse array's values, as a dense tensor on ``device``."""
    if isinstance(array, DeviceArray) and not array.is_on_host:
        return array.values
    if not sparse.issparse(array):
        return torch.tensor(np.asarray(array), device=device)
    if device.type == "cpu":
        return torch.from_numpy(array.toarray())
    entries = array.tocoo()
    rows, columns, values = (as_tensor(x, device) for x in (*entries.coords, entries.data))
    return values.new_zeros(array.shape).index_put_((rows, columns), values, accumulate=True)


def sparse_product(matrix: sparse.csr_array, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Multiplies ``matrix`` with dense tensors on ``device``."""
    offsets, columns, values = (
        as_tensor(part, device) for part in (matrix.indptr, matrix.indices, matrix.data)
    )
    sums = RowSums(offsets, columns)
    return lambda dense: sums(dense, values)


def product_on(device: torch.device, left: Any, right: Any) -> DeviceArray:
    """``left @ right``. An operand is copied to the device once, so it must never change."""
    if sparse.issparse(right):  # few of these products' terms are not zero
        return DeviceArray(as_tensor(left @ right, device))
    if sparse.issparse(left):
        multiply = _kept(sparse_product, left.tocsr(), device)
    else:
        multiply = as_tensor(left, device).matmul
    is_result = isinstance(right, DeviceArray)
    return DeviceArray(
        multiply(as_tensor(right, device) if is_result else _kept(as_tensor, right, device))
    )


@top_k.register
def _top_k_on_device(scores: DeviceArray, k: int) -> tuple[np.ndarray, np.ndarray]:
    if scores.is_on_host:
        return top_k(scores.values, k)
    best, columns = scores.values.topk(min(k + 1, scores.shape[1]))
    # topk takes any of equal values, so rows with a tie are sorted whole.
    tied = (best[:, 1:] == best[:, :-1]).any(1).nonzero()[:, 0]
    for rows in tied.split(256):
        order = scores.values[rows].argsort(dim=1, descending=True, stable=True)
        columns[rows] = order[:, : k + 1]
    return best[:, :k].numpy(force=True), columns[:, :k].numpy(force=True)


def _kept(copy: Callable[[Any, torch.device], Any], array: Any, device: torch.device) -> Any:
    """``copy(array, device)``, kept for as long as the array lives."""
    if (key := (id(array), device)) not in _copies:
        _copies[key] = copy(array, device)
        weakref.finalize(array, operator.delitem, _copies, key)
    return _copies[key]


def _wrapped(values: Any) -> Any:
    return DeviceArray(values) if isinstance(values, Tensor) else values


def _by_numpy(function: Any, inputs: Any, options: Any) -> Any:
    return function(*_on_host(inputs), **{name: _on_host(x) for name, x in options.items()})


def _on_host(operand: Any) -> Any:
    if isinstance(operand, tuple | list):
        return type(operand)(map(_on_host, operand))
    if not isinstance(operand, DeviceArray):
        return operand
    if not operand.is_on_host:
        operand.values = operand.values.numpy(force=True)
    return operand.values
