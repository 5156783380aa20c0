"""Normalising rows, with a gradient that keeps only the result."""

from typing import Any

import torch
from torch import Tensor

_EPSILON = 1e-12


def unit_rows(x: Tensor) -> Tensor:
    """``F.normalize(x, dim=1)``, in fewer passes over memory.

    A row of zeros gets no gradient. ``F.normalize`` scales it by 10¹², and a few hops overflow.
    """
    return _UnitRows.apply(x)


class _UnitRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        norms = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        scales = norms.clamp(min=_EPSILON).reciprocal_()
        unit = x * scales
        # The result stands in for x, since the next layer holds it anyway.
        ctx.save_for_backward(unit, scales.masked_fill_(norms < _EPSILON, 0))
        return unit

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        unit, scales = ctx.saved_tensors
        out = grad * unit
        return torch.addcmul(grad, unit, out.sum(1, keepdim=True), value=-1, out=out).mul_(scales)
