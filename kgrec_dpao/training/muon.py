"""Muon (Jordan et al., 2024), which torch has only from 2.9 on."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ_STEPS, _COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """Nesterov's momentum for matrices, with each step made nearly orthogonal.

    A small transformer learns much more from its first epochs in this way than by Adam.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float) -> None:
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        [group] = self.param_groups
        for matrix in group["params"]:
            mean = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            direction = matrix.grad.lerp(mean.lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)
            tallness = max(matrix.shape[0] / matrix.shape[1], 1)
            matrix.sub_(_orthogonal(direction), alpha=group["lr"] * tallness**0.5)


def _orthogonal(x: Tensor) -> Tensor:
    if x.shape[0] > x.shape[1]:
        return _orthogonal(x.T).T
    x, (a, b, c) = x / x.norm().clamp(min=1e-7), _COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
