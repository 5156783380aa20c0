"""Dense operations that are worth a hand-written gradient."""

from typing import Any

import torch
from torch import Tensor

_EPSILON = 1e-12


def unit_rows(x: Tensor) -> Tensor:
    """``F.normalize(x, dim=1)``, in one pass over memory each way."""
    return _UnitRows.apply(x.contiguous()) if len(x) else x


def tap_rows(table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """``table`` and ``table[rows]``, where the rows' gradient is added into the table's in place.

    That saves two passes over the table. If the returned table is used at all, one use must make a
    gradient of its own, as a sum over edges does; ``+`` shares one between its inputs.
    """
    return _TapRows.apply(table, rows)


class _TapRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(rows)
        return table.view_as(table), table.index_select(0, rows)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, table_grad: Tensor, rows_grad: Tensor) -> tuple[Tensor, None]:
        (rows,) = ctx.saved_tensors
        return table_grad.contiguous().index_add_(0, rows, rows_grad), None


class _UnitRows(torch.autograd.Function):
    """Weight normalisation's fused kernels, which lack only a floor under the norm."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        gains = x.new_ones(len(x), 1)
        unit, norms = torch.ops.aten._weight_norm_interface(x, gains, 0)
        vanishing = (norms < _EPSILON).nonzero()[:, 0]
        unit[vanishing] = x[vanishing] / _EPSILON
        ctx.save_for_backward(x, gains, norms.clamp_(min=_EPSILON))
        return unit

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        backward = torch.ops.aten._weight_norm_interface_backward
        return backward(grad.contiguous(), *ctx.saved_tensors, 0)[0]
