"""The machine's part in a computation: device, threads, memory and random state.

Only what is about torch imports it, so that serving can limit its threads without it.
"""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
from threadpoolctl import threadpool_limits

from kgrec_dpao.caller import option
from kgrec_dpao.errors import UsageError

if TYPE_CHECKING:
    import torch

_PROC = Path("/proc/self")
# A line of mountinfo: its root, mount point, type and options. See proc(5).
_CGROUP_MOUNT = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)"
# For v2 and v1: the limit, the usage, and the prefix of the totals in memory.stat.
_CGROUP_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# mallopt(3)'s parameters, and the values that glibc's own tuning reaches with large arrays.
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = 1, -1, -3, -4
_USUAL_MALLOC = {
    _M_MXFAST: 128,
    _M_TRIM_THRESHOLD: 64 << 20,
    _M_MMAP_THRESHOLD: 32 << 20,
    _M_MMAP_MAX: 65536,
}
_LARGEST_REUSED_BLOCK = 120 << 20  # the gaps that larger ones leave would add gigabytes


def find_device(name: str | torch.device) -> torch.device:
    """The named device, if this machine has it."""
    import torch

    kind, _, index = str(name).lower().partition(":")
    if kind == "cpu" and not index:
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise UsageError(f"Unknown device {str(name)!r}; use cpu, cuda or cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        remedy = option("device", "cpu")
        raise UsageError(f"torch {torch.__version__} finds no GPU {name} here; use {remedy}.")
    return torch.device("cuda", int(index or 0))


def available_memory() -> int:
    """The bytes that this process can still take, within its cgroups' limits and ``ulimit -v``."""
    return min([psutil.virtual_memory().available, *_cgroup_headrooms(), *_address_headroom()])


def _address_headroom() -> Iterator[int]:
    if hasattr(psutil, "RLIMIT_AS"):  # Linux and FreeBSD
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            yield max(limit - process.memory_info().vms, 0)


def _cgroup_headrooms() -> Iterator[int]:
    """What is left under each memory limit. Cached files count as free: the kernel drops them."""
    for folder in _cgroup_folders():
        for limit_file, usage_file, prefix in _CGROUP_FILES:
            limit, usage = _read(folder / limit_file).strip(), _read(folder / usage_file).strip()
            if not limit.isdecimal():
                continue
            pattern = rf"^{prefix}(?:in)?active_file (\d+)"
            cached = sum(map(int, re.findall(pattern, _read(folder / "memory.stat"), re.MULTILINE)))
            used = int(usage) - cached if usage.isdecimal() else psutil.Process().memory_info().rss
            yield max(int(limit) - used, 0)


def _cgroup_folders() -> Iterator[Path]:
    """This process's own cgroup, v1 or v2, and those above it, whose limits bind it too."""
    memberships = re.findall(r"^\d+:([^:]*):(.*)", _read(_PROC / "cgroup"), re.MULTILINE)
    own = {name: Path(path) for names, path in memberships for name in names.split(",")}
    mounts = re.findall(_CGROUP_MOUNT, _read(_PROC / "mountinfo"), re.MULTILINE)
    for root, mount_point, kind, options in mounts:
        if kind == "cgroup" and "memory" not in options.split(","):
            continue
        group = own.get("memory" if kind == "cgroup" else "", Path(root))
        # A container may see only its own part of the hierarchy, which is then the mount's root.
        inside = group.relative_to(root) if group.is_relative_to(root) else Path()
        yield from (mount_point / folder for folder in (inside, *inside.parents))


def _read(path: Path) -> str:
    """A file of the kernel's, or nothing where this system lacks it."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Limit torch, DGL and every BLAS and OpenMP library to that many threads for the block."""
    if threads is None:
        yield
        return
    if torch := sys.modules.get("torch"):  # as it is in any process that trains
        import scipy.linalg  # noqa: F401  (loaded now, its BLAS gets its own count back afterwards)
    torch_threads = torch and torch.get_num_threads()
    variables = {name: os.environ[name] for name in _THREAD_VARIABLES if name in os.environ}
    try:
        # threadpoolctl reaches the libraries that are loaded; later ones read the environment.
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
        with threadpool_limits(threads):
            if torch:
                torch.set_num_threads(threads)
            yield
    finally:
        if torch:
            torch.set_num_threads(torch_threads)
        for name in _THREAD_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(variables)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for the block, and give the caller's random state back after it."""
    import torch

    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory in the process for the block.

    glibc returns each large tensor to the system, so every step would fault its temporaries in
    anew, page by page. That costs more than the arithmetic on them.

    This changes malloc for the whole process, so only a program may enter it: the command line,
    a study's worker or a benchmark. The library never does.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    if not libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BLOCK):  # too high before glibc 2.35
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
    with using_threads(threads), seeded(seed, device):
        yield


def peak_megabytes() -> float:
    """The most memory that this process has held, in MiB."""
    # ru_maxrss would start from the parent's size.
    if peak := re.search(r"VmHWM:\s*(\d+)", _read(_PROC / "status")):
        return int(peak[1]) / 2**10
    memory = psutil.Process().memory_info()
    return getattr(memory, "peak_wset", memory.rss) / 2**20
