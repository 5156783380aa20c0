"""Listening on a port, in one process or in several."""

import gc
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

import uvicorn

from kgrec_dpao.caller import option
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.machine import using_threads
from kgrec_dpao.serving.access import Access
from kgrec_dpao.serving.app import make_app
from kgrec_dpao.serving.served import WatchingService
from kgrec_dpao.serving.workers import WorkerServer, supervise

logger = logging.getLogger(__name__)
_SHUTDOWN_SECONDS = 3  # for open requests to end after SIGTERM or Ctrl-C
# A request gives up the GIL many times, and while a run loads it waits this long for it each time.
_SWITCH_SECONDS = 1e-4


def serve_path(
    path: Path,
    *,
    host: str,
    port: int,
    workers: int,
    threads: int,
    check_every: float,
    device: str,
    backbone: str | None,
    approximate: bool,
    **choices: Any,
) -> None:
    """Serve the run at ``path`` until a signal comes. ``choices`` are those of ``Access.at``."""
    if workers > 1 and (device != "cpu" or not hasattr(os, "fork")):
        raise UsageError(f"Workers are forked, which needs Unix and {option('device', 'cpu')}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        found = socket.getaddrinfo(host or None, port, family, flags=socket.AI_PASSIVE)[0][4]
    except OSError as error:
        raise UsageError(f"{option('host', host)} is no address ({error.strerror}).") from error
    access = Access.at(host, str(found[0]), **choices)
    try:
        listener = socket.create_server(found, family=family, backlog=2048)
    except OSError as error:
        raise DataError(
            f"Cannot listen on {host}:{port} ({error.strerror}); choose another {option('host')} "
            f"or {option('port')}."
        ) from error

    # A pool of OpenMP threads does not survive a fork, so the workers' parent starts none.
    with listener, using_threads(threads if workers == 1 else 1):
        gc.freeze()  # so that no collection in the middle of a request walks the libraries
        service = WatchingService(path, device, backbone, approximate)
        config = uvicorn.Config(
            make_app(service, access),
            log_level="warning",
            access_log=False,  # URLs hold users' ids
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        config.load()
        address, port, *_ = listener.getsockname()
        logger.info("Serving on http://%s:%d", f"[{address}]" if ":" in address else address, port)
        service.served.log_notices()
        if workers == 1:
            with _swapping(service, check_every):
                uvicorn.Server(config).run([listener])
            return
        parent = os.getpid()

        def work() -> None:
            server = WorkerServer(config, parent)
            gc.freeze()  # a collection would write to the shared pages, and so copy them
            with using_threads(threads):
                server.run([listener])

        supervise(work, workers, lambda: _swap(service), check_every)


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
