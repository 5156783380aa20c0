"""KGAT's bi-interaction aggregator, fused: a few thousand rows go through all its steps at once."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ROWS_AT_ONCE = 4096  # they then stay in the cache


def bi_interaction(
    x: Tensor, m: Tensor, of_sum: nn.Linear, of_product: nn.Linear, slope: float
) -> Tensor:
    """``f(of_sum(x + m)) + f(of_product(x * m))``, where f is a leaky ReLU."""
    weights = of_sum.weight, of_sum.bias, of_product.weight, of_product.bias
    return _BiInteraction.apply(x, m, *weights, slope)


class _BiInteraction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, m: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, slope: float
    ) -> Tensor:
        out = x.new_empty(len(x), len(b1))
        ctx.slope, ctx.terms = slope, []
        for own, other, result in zip(*(t.split(_ROWS_AT_ONCE) for t in (x, m, out)), strict=True):
            first = F.leaky_relu_(F.linear(own + other, w1, b1), slope)
            second = F.leaky_relu_(F.linear(own * other, w2, b2), slope)
            torch.add(first, second, out=result)
            if any(ctx.needs_input_grad):  # only the signs are needed, which bfloat16 keeps
                ctx.terms.append((first.bfloat16(), second.bfloat16()))
        ctx.save_for_backward(x, m, w1, w2)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, m, w1, w2 = ctx.saved_tensors
        x_grad, m_grad = x.new_empty(x.shape), m.new_empty(m.shape)
        w1_grad, w2_grad, b1_grad, b2_grad = map(torch.zeros_like, (w1, w2, w1[:, 0], w2[:, 0]))
        tables = (table.split(_ROWS_AT_ONCE) for table in (x, m, grad, x_grad, m_grad))
        for terms, own, other, incoming, to_own, to_other in zip(ctx.terms, *tables, strict=True):
            first, second = (
                torch.ops.aten.leaky_relu_backward(incoming, term.to(x.dtype), ctx.slope, True)
                for term in terms
            )
            w1_grad.addmm_(first.T, own + other)
            w2_grad.addmm_(second.T, own * other)
            b1_grad += first.sum(0)
            b2_grad += second.sum(0)
            of_sum, of_product = first @ w1, second @ w2
            torch.addcmul(of_sum, of_product, other, out=to_own)
            torch.addcmul(of_sum, of_product, own, out=to_other)
        return x_grad, m_grad, w1_grad, b1_grad, w2_grad, b2_grad, None
