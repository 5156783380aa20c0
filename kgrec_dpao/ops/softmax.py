"""The denominator of a sampled softmax, a few groups of users at a time."""

from typing import Any

import torch
from torch import Tensor

_SCORES_AT_ONCE = 1 << 20  # they then stay in the cache
_MOST_KEPT = 1 << 27  # scores; beyond that, the backward pass computes them again
_LEAST_SUM = 1e-30  # where every score is left out


def has_bfloat16_products(device: torch.device) -> bool:
    """Whether the device multiplies matrices of bfloat16 natively."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    # Older releases of torch cannot tell.
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def log_partition(
    users: Tensor,
    table: Tensor,
    negatives: Tensor,
    dtype: torch.dtype,
    counts: Tensor | None = None,
) -> Tensor:
    """``(users @ table[negatives].mT).logsumexp(2)``, for scores too small to overflow.

    ``users`` is (groups, size, D) and ``negatives`` (groups, n). The products' factors are rounded
    to ``dtype``; their sums are not. ``counts`` is (groups, size, n), with a 0 for each score to
    leave out and a 1 for the others.
    """
    return _LogPartition.apply(users, table, negatives, dtype, counts)


def _rows(table: Tensor, negatives: Tensor) -> Tensor:
    return table.index_select(0, negatives.flatten()).unflatten(0, negatives.shape)


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        users: Tensor,
        table: Tensor,
        negatives: Tensor,
        dtype: torch.dtype,
        counts: Tensor | None,
    ) -> Tensor:
        per_group = users.shape[1] * negatives.shape[1]
        ctx.groups = max(_SCORES_AT_ONCE // per_group, 2) if users.is_cpu else len(users)
        rounded, keeps = table.to(dtype), len(users) * per_group <= _MOST_KEPT
        keeps |= counts is not None  # the backward pass does not have them
        totals, means, ctx.weights = [], [], []
        for first in range(0, len(users), ctx.groups):
            some = slice(first, first + ctx.groups)
            others = _rows(rounded, negatives[some])
            weights = (users[some].to(dtype) @ others.mT).exp_()
            if counts is not None:
                weights.mul_(counts[some].to(dtype))
            totals.append(weights.sum(2, keepdim=True, dtype=users.dtype).clamp_(min=_LEAST_SUM))
            means.append(weights @ others / totals[-1])  # the users' gradient
            ctx.weights.append(weights if keeps else None)
        total = torch.cat(totals)
        ctx.save_for_backward(users, rounded, negatives, total, torch.cat(means))
        return total.log().squeeze(2)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        users, table, negatives, totals, means = ctx.saved_tensors
        scaled = (users * (grad[:, :, None] / totals)).to(table.dtype)
        table_grad = users.new_zeros(table.shape)
        groups = (whole.split(ctx.groups) for whole in (users, scaled, negatives))
        for weights, own, own_scaled, rows in zip(ctx.weights, *groups, strict=True):
            if weights is None:
                weights = (own.to(table.dtype) @ _rows(table, rows).mT).exp_()
            part = (weights.mT @ own_scaled).flatten(0, 1)
            table_grad.index_add_(0, rows.flatten(), part.to(users.dtype))
        return means * grad[:, :, None], table_grad, None, None, None
