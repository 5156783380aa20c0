"""The processes of a ``torchrun`` job. A process on its own is a team of one."""

import torch
import torch.distributed as dist
from torch import Tensor


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


def leaders(value: float) -> float:
    """The first member's ``value``."""
    if size() == 1:
        return value
    box = torch.tensor(value, dtype=torch.float64)
    dist.broadcast(box, 0)
    return box.item()


def mean(values: Tensor) -> Tensor:
    """Over the members."""
    if size() == 1:
        return values
    total = values.clone()
    dist.all_reduce(total)
    return total / size()
