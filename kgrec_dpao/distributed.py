"""Distributed data-parallel training under ``torchrun``. A lone process has a world size of 1.

All ranks run the same program from the same seed, so they draw the same batches and make the
same choices. They differ only inside ``shard``.
"""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn


@contextmanager
def process_group(device: str) -> Iterator[str]:
    """Join the process group, if ``torchrun`` started one, and yield this rank's device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == world_size():  # alone, or joined by the caller
        yield device
        return
    on_gpus = device.lower().startswith("cuda") and torch.cuda.is_available()
    if on_gpus:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo")
    try:
        yield device
        dist.barrier()
    finally:
        # A cycle may hold the group, whose threads abort a process that exits while they work.
        gc.collect()
        dist.destroy_process_group()


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def is_first() -> bool:
    """Whether this process is the one that writes and prints, also before it joins the others."""
    if world_size() > 1 or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return rank() == 0
    return os.environ.get("RANK") == "0"


def local_world_size() -> int:
    """How many ranks share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if world_size() > 1 else 1


def broadcast(values: Tensor) -> Tensor:
    """Rank 0's ``values``, where rounding or a clock might make the ranks differ."""
    if world_size() > 1:
        dist.broadcast(values, 0)
    return values


def broadcast_array(values: np.ndarray) -> np.ndarray:
    return broadcast(torch.from_numpy(values)).numpy()


def broadcast_value(value: float) -> float:
    return (
        value if world_size() == 1 else broadcast(torch.tensor(value, dtype=torch.float64)).item()
    )


def all_reduce_mean(values: Tensor) -> Tensor:
    """The mean over the ranks."""
    if world_size() == 1:
        return values
    total = values.clone()
    dist.all_reduce(total)
    return total / world_size()


@contextmanager
def shard(batch: Tensor) -> Iterator[tuple[Tensor, float]]:
    """Yield this rank's rows of a batch, and their weight in a mean over the ranks.

    Inside the block, each rank draws its own random numbers.
    """
    if world_size() == 1 or len(batch) < world_size():
        yield batch, 1.0
        return
    own, seed = batch.tensor_split(world_size())[rank()], int(torch.randint(2**31, ())) + rank()
    with torch.random.fork_rng(
        [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    ):
        torch.manual_seed(seed)
        yield own, len(own) * world_size() / len(batch)


def gradient_sync(model: nn.Module, embeddings: nn.Parameter) -> Callable[[Tensor], None]:
    """A function that runs a loss's backward pass, and averages the ranks' gradients.

    Where the gradient of ``embeddings`` is sparse, the ranks send only the rows that they read.
    """
    if world_size() == 1:
        return Tensor.backward
    broadcast(embeddings.data)
    others = [weight for weight in model.parameters() if weight is not embeddings]
    # Which parameters a step uses depends on its depths and on its task.
    wrapped = nn.parallel.DistributedDataParallel(
        _Loss(others, embeddings.device), find_unused_parameters=True
    )

    def backward(loss: Tensor) -> None:
        wrapped(loss).backward()
        if embeddings.grad is not None:
            mean = _mean_of_rows if embeddings.grad.is_sparse else all_reduce_mean
            embeddings.grad = mean(embeddings.grad)

    return backward


def _mean_of_rows(gradient: Tensor) -> Tensor:
    """``all_reduce_mean`` of a sparse table. NCCL has no sparse all-reduce, so this gathers."""
    rows, values = gradient._indices()[0], gradient._values() / world_size()
    counts = [int(count) for count in _gathered(rows.new_full((1,), len(rows)))]

    def joined(own: Tensor) -> Tensor:
        padded = torch.cat([own, own.new_zeros(max(counts) - len(own), *own.shape[1:])])
        return torch.cat([part[:n] for part, n in zip(_gathered(padded), counts, strict=True)])

    return torch.sparse_coo_tensor(
        joined(rows)[None], joined(values), gradient.shape, check_invariants=False
    )


def _gathered(own: Tensor) -> list[Tensor]:
    parts = [torch.empty_like(own) for _ in range(world_size())]
    dist.all_gather(parts, own)
    return parts


class _Loss(nn.Module):
    """A model's losses come from several methods, and DistributedDataParallel wraps only one."""

    def __init__(self, weights: list[nn.Parameter], device: torch.device) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)
        # Every step uses one and leaves the other out, whatever the model's own weights are.
        # Without the first nothing might start the all-reduce, and without the second torch would
        # warn that its search for unused parameters is needless.
        self.used, self.unused = (nn.Parameter(torch.zeros((), device=device)) for _ in range(2))

    def forward(self, loss: Tensor) -> Tensor:
        return loss + 0 * self.used
