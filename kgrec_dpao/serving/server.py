"""Listening on a port, in one process or in several."""

import asyncio
import gc
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from threading import Event, Thread

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware

from kgrec_dpao.data import notes
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.machine import using_threads
from kgrec_dpao.serving.app import make_app
from kgrec_dpao.serving.metrics import Metrics
from kgrec_dpao.serving.served import Service, WatchingService
from kgrec_dpao.serving.workers import WorkerServer, slots_for, supervise

logger = logging.getLogger(__name__)
_SHUTDOWN_SECONDS = 3  # for open requests to end after SIGTERM or Ctrl-C
# A request gives up the GIL many times, and while a run loads it waits this long for it each time.
_SWITCH_SECONDS = 1e-4


def serve_path(
    path: Path,
    host: str,
    port: int,
    workers: int,
    threads: int,
    check_every: float,
    device: str,
    backbone: str | None = None,
    approximate: bool = False,
) -> None:
    """Serve the run at ``path`` until a signal comes, and look for a new one every few seconds."""
    if workers > 1 and (device != "cpu" or not hasattr(os, "fork")):
        raise UsageError("Workers are forked, which needs Unix and --device cpu; use --workers 1.")
    # A pool of OpenMP threads does not survive a fork, so the workers' parent starts none.
    with (
        _listening(host, port) as listener,
        using_threads(threads if workers == 1 else 1),
        _quiet(),
    ):
        gc.freeze()  # so that no collection in the middle of a request walks the libraries
        service = WatchingService(path, device, Metrics(slots_for(workers)), backbone, approximate)
        config = _config(service, listener, host)
        address, port, *_ = listener.getsockname()
        logger.info("Serving on http://%s:%d", f"[{address}]" if ":" in address else address, port)
        service.served.log_notices()
        if workers == 1:
            with _swapping(service, check_every):
                uvicorn.Server(config).run([listener])
            return
        parent = os.getpid()

        def work(slot: int) -> None:
            server, service.metrics.slot = WorkerServer(config, parent), slot
            gc.freeze()  # a collection would write to the shared pages, and so copy them
            with using_threads(threads):
                server.run([listener])

        supervise(work, workers, lambda: _swap(service), check_every)


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise DataError(
            f"Cannot listen on {host}:{port} ({error.strerror}); choose another --host or --port."
        ) from error


def _config(service: Service, listener: socket.socket, host: str) -> uvicorn.Config:
    app, address = make_app(service), listener.getsockname()[0]
    if listener.family == socket.AF_INET and ip_address(address).is_loopback:
        # Or any web page could read the answers, by pointing a name of its own at this address.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", host, address])
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    config.load()
    logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
    return config


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A request that is cut off at shutdown deserves no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


@contextmanager
def _quiet() -> Iterator[None]:
    """A request's warnings go into its answer, and not into the log."""
    notes.logger.disabled = True
    try:
        yield
    finally:
        notes.logger.disabled = False


@contextmanager
def _swapping(service: WatchingService, check_every: float) -> Iterator[None]:
    """Load new runs in a thread, while the old one answers."""

    def watch() -> None:
        while not ended.wait(check_every):
            _swap(service)

    ended = Event()
    if check_every:
        sys.setswitchinterval(_SWITCH_SECONDS)
        Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _swap(service: WatchingService) -> bool:
    if has_swapped := service.swap():
        gc.collect()  # the old run's arrays may be held by a cycle
    return has_swapped
