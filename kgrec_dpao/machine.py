"""The machine's part in a computation: device, threads, memory and random state.

Only what is about torch imports it, so that serving can limit its threads without it.
"""

from __future__ import annotations

import ctypes
import math
import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from threadpoolctl import threadpool_limits

from kgrec_dpao.caller import option
from kgrec_dpao.contention import yielding_cores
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
# Idle threads of OpenMP and OpenBLAS spin before they sleep, by default for milliseconds and for a
# tenth of a second. A tenth of this count makes an idle machine about a fifth slower.
_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "100000", "OPENBLAS_THREAD_TIMEOUT": "20"}

_gpu: ContextVar[torch.device | None] = ContextVar("gpu", default=None)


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


def gpu_in_use() -> torch.device | None:
    """The device of the enclosing ``using_device``, unless that is the CPU."""
    return _gpu.get()


@contextmanager
def using_device(device: str | torch.device) -> Iterator[None]:
    """Rank on ``device`` within the block, and give one result there for one seed."""
    with ExitStack() as stack:
        if isinstance(device, str) and device != "cpu":  # serving has no torch
            device = find_device(device)
        gpu = None if isinstance(device, str) or device.type == "cpu" else device
        stack.callback(_gpu.reset, _gpu.set(gpu))
        if gpu and gpu.type == "cuda":
            import torch

            stack.enter_context(torch.cuda.device(gpu))
            if not torch.are_deterministic_algorithms_enabled():
                stack.enter_context(_deterministic())
        yield


@contextmanager
def _deterministic() -> Iterator[None]:
    """CUDA's ``index_add_`` and its like otherwise add in the order in which their threads run."""
    import torch

    options: Any = torch.utils.deterministic
    fills = options.fill_uninitialized_memory
    try:
        torch.use_deterministic_algorithms(True, warn_only=True)
        options.fill_uninitialized_memory = False
        with environment({"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}, replace=False):
            yield
    finally:
        torch.use_deterministic_algorithms(False)
        options.fill_uninitialized_memory = fills


@contextmanager
def environment(variables: Mapping[str, str], replace: bool = True) -> Iterator[None]:
    """Set environment variables for the block; without ``replace``, only those that are unset."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    try:
        os.environ.update({**variables, **({} if replace else before)})
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def spinning_briefly() -> AbstractContextManager[None]:
    """For a program, around its first import of NumPy and torch, which read these settings once."""
    return environment({} if "OMP_WAIT_POLICY" in os.environ else _BRIEF_SPINNING, replace=False)


def usable_cores() -> int:
    """How many cores this process can keep busy, by its affinity and its cgroups' quotas."""
    has_affinity = hasattr(os, "sched_getaffinity")
    counts = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for folder in _cgroup_folders("cpu"):
        # v2 has the quota and its period in one file, and v1 in two.
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        if quota := re.match(r"(\d+)\s+(\d+)", "".join(_read(folder / name) for name in names)):
            counts.append(math.ceil(int(quota[1]) / int(quota[2])))
    return min(counts)


def available_memory() -> int:
    """The bytes that this process can still take, within its cgroups' limits and ``ulimit -v``.

    With a GPU in use, they must also be free on it.
    """
    on_host = psutil.virtual_memory().available, *_cgroup_headrooms(), *_address_headroom()
    return min([*on_host, *_gpu_headroom()])


def _gpu_headroom() -> Iterator[int]:
    if (gpu := gpu_in_use()) and gpu.type == "cuda":
        from torch import cuda

        yield cuda.mem_get_info(gpu)[0] + cuda.memory_reserved(gpu) - cuda.memory_allocated(gpu)


def _address_headroom() -> Iterator[int]:
    if hasattr(psutil, "RLIMIT_AS"):  # Linux and FreeBSD
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            yield max(limit - process.memory_info().vms, 0)


def _cgroup_headrooms() -> Iterator[int]:
    """What is left under each memory limit. Cached files count as free: the kernel drops them."""
    for folder in _cgroup_folders("memory"):
        for limit_file, usage_file, prefix in _CGROUP_FILES:
            limit, usage = _read(folder / limit_file).strip(), _read(folder / usage_file).strip()
            if not limit.isdecimal():
                continue
            pattern = rf"^{prefix}(?:in)?active_file (\d+)"
            cached = sum(map(int, re.findall(pattern, _read(folder / "memory.stat"), re.MULTILINE)))
            used = int(usage) - cached if usage.isdecimal() else psutil.Process().memory_info().rss
            yield max(int(limit) - used, 0)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's own cgroup, v1 or v2, and those above it, whose limits bind it too."""
    memberships = re.findall(r"^\d+:([^:]*):(.*)", _read(_PROC / "cgroup"), re.MULTILINE)
    own = {name: Path(path) for names, path in memberships for name in names.split(",")}
    mounts = re.findall(_CGROUP_MOUNT, _read(_PROC / "mountinfo"), re.MULTILINE)
    for root, mount_point, kind, options in mounts:
        if kind == "cgroup" and controller not in options.split(","):
            continue
        group = own.get(controller if kind == "cgroup" else "", Path(root))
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
    """Limit torch, DGL and every BLAS and OpenMP library to that many threads for the block.

    By default they keep their own numbers, unless those exceed the ``usable_cores``.
    """
    torch = sys.modules.get("torch")  # loaded in any process that trains
    if threads is None:
        given = os.environ.get("OMP_NUM_THREADS", "")
        unloaded = int(given) if given.isdecimal() else os.cpu_count() or 1
        if (torch.get_num_threads() if torch else unloaded) <= (threads := usable_cores()):
            yield
            return
    with ExitStack() as stack:
        if torch:
            import scipy.linalg  # noqa: F401  (loaded now, its BLAS gets its own count back)

            stack.callback(torch.set_num_threads, torch.get_num_threads())
        # threadpoolctl reaches the libraries that are loaded; later ones read the environment.
        stack.enter_context(environment(dict.fromkeys(_THREAD_VARIABLES, str(threads))))
        stack.enter_context(threadpool_limits(threads))
        if torch:
            torch.set_num_threads(threads)
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for the block, and give the caller's random state back after it."""
    import torch

    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(int(seed))  # torch.manual_seed would seed every GPU
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(int(seed))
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
    with using_threads(threads), yielding_cores(), using_device(device), seeded(seed, device):
        yield


def peak_megabytes() -> float:
    """The most memory that this process has held, in MiB."""
    # ru_maxrss would start from the parent's size.
    if peak := re.search(r"VmHWM:\s*(\d+)", _read(_PROC / "status")):
        return int(peak[1]) / 2**10
    memory = psutil.Process().memory_info()
    return getattr(memory, "peak_wset", memory.rss) / 2**20
