"""Dense operations that are worth a hand-written gradient."""

from typing import Any

import torch
from torch import Tensor

_EPSILON = 1e-12


def unit_rows(x: Tensor) -> Tensor:
    """``F.normalize(x, dim=1)``, in one pass over memory each way."""
    return _UnitRows.apply(x.contiguous()) if len(x) else x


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
