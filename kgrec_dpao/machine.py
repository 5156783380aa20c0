"""The machine's part in a computation: device, threads, memory and random state."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

from kgrec_dpao.errors import UsageError

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
# mallopt(3)'s parameters, and the values that glibc's own tuning reaches with large arrays.
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = 1, -1, -3, -4
_USUAL_MALLOC = {
    _M_MXFAST: 128,
    _M_TRIM_THRESHOLD: 64 << 20,
    _M_MMAP_THRESHOLD: 32 << 20,
    _M_MMAP_MAX: 65536,
}


def find_device(name: str | torch.device) -> torch.device:
    """The named device, if this machine has it."""
    kind, _, index = str(name).lower().partition(":")
    if kind == "cpu" and not index:
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise UsageError(f"Unknown device {str(name)!r}; use cpu, cuda or cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        raise UsageError(f"torch {torch.__version__} finds no GPU {name} here; use --device cpu.")
    return torch.device("cuda", int(index or 0))


def available_memory() -> int:
    """The bytes that this process can still take, within its container's limit if it has one."""
    free = psutil.virtual_memory().available
    limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else "max"
    return free if limit == "max" else min(free, int(limit) - psutil.Process().memory_info().rss)


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Run on that many threads. DGL shares torch's OpenMP pool, so it follows."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for the block, and give the caller's random state back after it."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory in the process for the block.

    glibc returns each large tensor to the system, so every step would fault its temporaries in
    anew, page by page. That costs more than the arithmetic on them.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_MXFAST, 0)  # or scraps left by alignment keep freed blocks from merging
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        for parameter, value in _USUAL_MALLOC.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)


@contextmanager
def computing(seed: int, threads: int | None, device: torch.device) -> Iterator[None]:
    """What every training runs under."""
    with using_threads(threads), seeded(seed, device), reusing_memory():
        yield


def peak_megabytes() -> float:
    """The most memory that this process has held, in MiB."""
    status = Path("/proc/self/status")
    if status.exists():  # ru_maxrss would start from the parent's size
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    memory = psutil.Process().memory_info()
    return getattr(memory, "peak_wset", memory.rss) / 2**20
