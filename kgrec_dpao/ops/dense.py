"""Dense operations that are worth a hand-written gradient: a step is bound by memory."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_EPSILON = 1e-12
_FEWEST_ROWS_PER_TYPE = 256  # on average, for a loop over the types to pay
_ROWS_AT_ONCE = 4096  # they then stay in the cache


def unit_rows(x: Tensor) -> Tensor:
    """``F.normalize(x, dim=1)``, in fewer passes over memory.

    A row of zeros gets no gradient. ``F.normalize`` scales it by 10¹², and a few hops overflow.
    """
    return _UnitRows.apply(x)


def take_rows(table: Tensor, *row_sets: Tensor) -> tuple[Tensor, ...]:
    """``(table, table[rows], ...)``, whose gradients are added up in one copy of the table's.

    Plain indexing would fill a table of zeros for each set of rows, and then add the tables.
    """
    return _TakeRows.apply(table, *row_sets)


def rows_and_tail(table: Tensor, rows: Tensor, first: int) -> tuple[Tensor, Tensor]:
    """``table[rows]`` and ``table[first:]``, for rows before ``first``, with one gradient table."""
    return _RowsAndTail.apply(table, rows, first)


def scale_by_type(x: Tensor, vectors: Tensor, types: Tensor) -> Tensor:
    """``x * vectors[types]`` for ascending ``types``, without a copy of a vector for each row."""
    if len(x) < _FEWEST_ROWS_PER_TYPE * len(vectors) or x.device.type != "cpu":
        return x * F.embedding(types, vectors)
    return _ScaleByType.apply(x, vectors, types.bincount(minlength=len(vectors)).tolist())


class _RowsAndTail(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, first: int) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(rows)
        ctx.shape, ctx.first = table.shape, first
        return table.index_select(0, rows), table[first:]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, rows_grad: Tensor, tail_grad: Tensor) -> tuple[Tensor, None, None]:
        (rows,), grad = ctx.saved_tensors, tail_grad.new_empty(ctx.shape)
        grad[: ctx.first].zero_().index_add_(0, rows, rows_grad)
        grad[ctx.first :] = tail_grad
        return grad, None, None


class _ScaleByType(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, vectors: Tensor, counts: list[int]) -> Tensor:
        ctx.save_for_backward(x, vectors)
        ctx.counts, out = counts, torch.empty_like(x)
        for rows, vector, result in zip(x.split(counts), vectors, out.split(counts), strict=True):
            torch.mul(rows, vector, out=result)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, vectors = ctx.saved_tensors
        x_grad, vectors_grad = torch.empty_like(x), torch.zeros_like(vectors)
        by_type = zip(*(table.split(ctx.counts) for table in (x, grad, x_grad)), strict=True)
        for vector, total, tables in zip(vectors, vectors_grad, by_type, strict=True):
            for rows, incoming, out in zip(*(t.split(_ROWS_AT_ONCE) for t in tables), strict=True):
                total += torch.mul(incoming, rows, out=out).sum(0)
                torch.mul(incoming, vector, out=out)
        return x_grad, vectors_grad, None


class _TakeRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, *row_sets: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*row_sets)
        ctx.shape = table.shape
        return table.view_as(table), *(table.index_select(0, rows) for rows in row_sets)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, total: Tensor | None, *grads: Tensor | None) -> tuple[Any, ...]:
        if total is not None:  # autograd may have given the same tensor to another operation
            total = total.clone(memory_format=torch.contiguous_format)
        for rows, grad in zip(ctx.saved_tensors, grads, strict=True):
            if grad is not None:
                total = grad.new_zeros(ctx.shape) if total is None else total
                total.index_add_(0, rows, grad)
        return total, *(None for _ in grads)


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
