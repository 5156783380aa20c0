"""Where a study's jobs run: each in a process of its own, here or on a Ray cluster.

A job that runs out of memory then ends only itself, and its peak memory is its own.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, Protocol

import psutil
import torch
from tqdm import tqdm

from kgrec_dpao.caller import option
from kgrec_dpao.errors import KgrecError, TrainingError, UsageError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.machine import peak_megabytes, reusing_memory
from kgrec_dpao.reports.summaries import JobResult

LOCAL_CLUSTER = "local"
_DIED = "Its process died, most likely for lack of memory."


@dataclass(frozen=True)
class Setup:
    """What every job of a study is given."""

    ckg: CKG
    threads: int | None = None
    device: str = "cpu"


Task = Callable[[Setup], JobResult]


class JobFailed(TrainingError):
    """One job of a study did not end well."""


class Workers(Protocol):
    shares_disk: bool

    def run(self, task: Task) -> JobResult:
        """Wait for a free worker, and then for the task. Threads may call this side by side."""


@contextmanager
def started(setup: Setup, jobs: int, ray_address: str | None) -> Iterator[Workers]:
    workers = _Ray(setup, ray_address) if ray_address else _Processes(setup, jobs)
    try:
        yield workers
    finally:
        workers.stop()


def _attempt(task: Task, setup: Setup) -> JobResult | str:
    """The result, or in words why there is none."""
    logging.getLogger("kgrec_dpao").setLevel(logging.ERROR)
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a kill would leak
    try:
        with reusing_memory():
            record, arrays = task(setup)
    except Exception as error:
        return str(error) if isinstance(error, KgrecError) else f"{type(error).__name__}: {error}"
    return JobResult(record | {"peak_mb": peak_megabytes()}, arrays)


def _checked(answer: JobResult | str) -> JobResult:
    if isinstance(answer, str):
        raise JobFailed(answer)
    return answer


def _answer(task: Task, setup: Setup, pipe: Connection) -> None:
    gc.freeze()  # a collection would walk, and so copy, all that the fork server has loaded
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    pipe.send(_attempt(task, setup))


def _exit_with_parent() -> None:
    """However the study's process ends, by SIGTERM or SIGKILL too, its workers do not train on."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def _without_main() -> Iterator[None]:
    """Keep a new process from running the caller's script again, which multiprocessing would do.

    A script then needs no ``if __name__ == "__main__"``. Its classes travel by value.
    """
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class _Processes:
    shares_disk = True

    def __init__(self, setup: Setup, jobs: int) -> None:
        self._setup, self._free = setup, threading.Semaphore(jobs)
        self._children: set[BaseProcess] = set()
        self._starting, self._is_stopped = threading.Lock(), False
        can_fork = "forkserver" in multiprocessing.get_all_start_methods()
        self._context: Any = multiprocessing.get_context("forkserver" if can_fork else "spawn")
        # torch's first optimiser would otherwise spend seconds on imports in every job.
        self._context.set_forkserver_preload([f"{__package__}.jobs", "optuna", "torch._dynamo"])

    def run(self, task: Task) -> JobResult:
        with self._free:
            inbox, outbox = self._context.Pipe(duplex=False)
            child = self._context.Process(target=_answer, args=(task, self._setup, outbox))
            with self._starting, outbox, _without_main():
                if self._is_stopped:
                    raise KeyboardInterrupt
                child.start()
                self._children.add(child)
            try:
                return _checked(inbox.recv())
            except EOFError:
                raise KeyboardInterrupt if self._is_stopped else JobFailed(_DIED) from None
            finally:
                inbox.close()
                child.kill()
                child.join()
                self._children.discard(child)

    def stop(self) -> None:
        with self._starting:
            self._is_stopped = True
        for child in list(self._children):
            child.kill()


class _Ray:
    shares_disk = False

    def __init__(self, setup: Setup, address: str) -> None:
        try:
            import ray
        except ImportError as error:
            needs_it = f"{option('ray')} needs Ray: pip install '.[ray]' in the checkout."
            raise UsageError(needs_it) from error
        self._is_callers = ray.is_initialized()  # a connection that we did not open stays open
        self._on_sigterm = signal.getsignal(signal.SIGTERM)
        if not self._is_callers:
            _connect(ray, address)
        if _in_main_thread() and not self._is_callers:
            # Ray has set a handler that kills part of the cluster before ``stop`` can end it all.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        self._ray: Any = ray
        threads = setup.threads or torch.get_num_threads()
        largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes())
        needs = {"num_cpus": min(threads, largest), "num_gpus": int(setup.device != "cpu")}
        if needs["num_gpus"] > ray.cluster_resources().get("GPU", 0):
            self._disconnect()
            raise UsageError(f"The Ray cluster has no GPU; use {option('device', 'cpu')}.")
        self._setup = ray.put(Setup(setup.ckg, threads, setup.device.partition(":")[0]))
        self._attempt = self._ray.remote(max_calls=1, max_retries=0, **needs)(_attempt_on_ray)
        self._running: set[Any] = set()
        self._stopping = threading.Condition()
        self._is_stopped = False

    def run(self, task: Task) -> JobResult:
        with self._stopping:
            if self._is_stopped:
                raise KeyboardInterrupt
            self._running.add(pending := self._attempt.remote(task, self._setup))
        try:
            return _checked(self._ray.get(pending))
        except self._ray.exceptions.RayError as error:
            if self._is_stopped:
                raise KeyboardInterrupt from error
            raise JobFailed(_in_words(error)) from error
        finally:
            with self._stopping:
                self._running.discard(pending)
                self._stopping.notify_all()

    def stop(self) -> None:
        with self._stopping:
            self._is_stopped = True
            for pending in self._running:
                self._ray.cancel(pending, force=True)
            self._stopping.wait_for(lambda: not self._running, timeout=10)
        self._disconnect()

    def _disconnect(self) -> None:
        if self._is_callers:
            return
        # The agents of a cluster that this process started would outlive its shutdown.
        raylets = [child for child in psutil.Process().children() if child.name() == "raylet"]
        agents = [agent for raylet in raylets for agent in raylet.children(recursive=True)]
        self._ray.shutdown()
        for agent in agents:
            with suppress(psutil.NoSuchProcess):
                agent.kill()
        if _in_main_thread() and self._on_sigterm is not None:
            signal.signal(signal.SIGTERM, self._on_sigterm)


def _connect(ray: Any, address: str) -> None:
    """Ray runs any code that reaches its ports, so our own cluster is on loopback, with a token."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    is_own, constants = address == LOCAL_CLUSTER, ray._private.ray_constants
    if is_own and os.environ.get("RAY_AUTH_MODE", "token").lower() != "token":
        raise UsageError(f"{option('ray', address)} needs Ray's token; unset RAY_AUTH_MODE.")
    options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if is_own else {}
    # Unless this is off, Ray turns 127.0.0.1 into the machine's own address.
    usual = constants.ENABLE_RAY_CLUSTER
    constants.ENABLE_RAY_CLUSTER = usual and not is_own
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except ray.exceptions.AuthenticationError as error:
        raise UsageError(f"The Ray cluster at {address} needs its token. {error}") from error
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"Ray cannot use the cluster at {address}: {error}") from error
    finally:
        constants.ENABLE_RAY_CLUSTER = usual


def _in_words(error: Exception) -> str:
    """Ray's own account of a failure: the first line of its cause."""
    cause = getattr(error, "cause", None) or error
    first_line = str(cause).strip().partition("\n")[0]
    return f"Ray reports {type(cause).__name__}: {first_line}"


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _attempt_on_ray(task: Task, setup: Setup) -> JobResult | str:
    import torch._dynamo  # noqa: F401  (outside the job's clock)

    return _attempt(task, setup)
