"""Adam for a table of embeddings, with less state and with sparse gradients."""

from typing import Any

import torch
from torch import Tensor

_BETAS, _EPSILON = (0.9, 0.999), 1e-8
_ROWS_AT_ONCE = 2048  # they then stay in the cache


class RowAdam(torch.optim.Optimizer):
    """Adam with one second moment for each row, known as partial row-wise Adam.

    A sparse gradient moves only its own rows, and only their moments decay, as in ``SparseAdam``.
    """

    def __init__(self, table: Tensor, lr: float) -> None:
        super().__init__([table], {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        [group] = self.param_groups
        [table] = group["params"]
        if table.grad is None:
            return
        state = self.state[table]
        if not state:
            state["exp_avg"], state["exp_avg_sq"] = map(torch.zeros_like, (table, table[:, :1]))
        state["step"] = steps = int(state.get("step", 0)) + 1
        rate = group["lr"] * (1 - _BETAS[1] ** steps) ** 0.5 / (1 - _BETAS[0] ** steps)
        tables = table, state["exp_avg"], state["exp_avg_sq"]
        size = _ROWS_AT_ONCE if table.is_cpu else len(table)
        if not table.grad.is_sparse:
            for parts in zip(*(own.split(size) for own in (table.grad, *tables)), strict=True):
                _move(rate, *parts)
            return
        table.grad = gradient = table.grad.coalesce()
        for rows, values in zip(
            gradient.indices()[0].split(size), gradient.values().split(size), strict=True
        ):
            parts = tuple(own.index_select(0, rows) for own in tables)
            _move(rate, values, *parts)
            for own, part in zip(tables, parts, strict=True):
                own.index_copy_(0, rows, part)


def _move(rate: float, gradient: Tensor, rows: Tensor, mean: Tensor, square: Tensor) -> None:
    mean.lerp_(gradient, 1 - _BETAS[0])
    norms = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
    square.lerp_(norms.square_() / gradient.shape[1], 1 - _BETAS[1])
    rows.addcmul_(mean, square.sqrt().add_(_EPSILON).reciprocal_(), value=-rate)
