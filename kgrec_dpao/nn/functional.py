"""Dense operations that are worth a hand-written gradient."""

from typing import Any

import torch
from torch import Tensor

_EPSILON = 1e-12


def unit_rows(x: Tensor) -> Tensor:
    """``F.normalize(x, dim=1)``, in a third of the passes over memory."""
    return _UnitRows.apply(x)


class _UnitRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        scale = torch.linalg.vector_norm(x, dim=1, keepdim=True).clamp_(min=_EPSILON).reciprocal_()
        unit = x * scale
        ctx.save_for_backward(unit, scale)
        return unit

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        unit, scale = ctx.saved_tensors
        buffer = grad * unit
        radial = buffer.sum(1, keepdim=True)
        return torch.addcmul(grad, unit, radial, value=-1, out=buffer).mul_(scale)
