"""Listening on a port, in one process or in several."""

import gc
import logging
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

import uvicorn

from kgrec_dpao.caller import option
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.forgotten import note_place
from kgrec_dpao.live.arms import Split
from kgrec_dpao.live.places import note_store, own_store
from kgrec_dpao.live.store import Store
from kgrec_dpao.machine import using_threads
from kgrec_dpao.runs.folders import RUN_FORMAT
from kgrec_dpao.serving.access import Access
from kgrec_dpao.serving.app import make_app
from kgrec_dpao.serving.live import Live
from kgrec_dpao.serving.served import WatchingService
from kgrec_dpao.serving.workers import WorkerServer, one_each, supervise

logger = logging.getLogger(__name__)
_BACKLOG = 2048
_SHUTDOWN_SECONDS = 3  # for open requests to end after SIGTERM or Ctrl-C
# A request gives up the GIL many times, and may wait this long for it each time.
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
    store: str | None,
    rules: Path | None,
    arm: Sequence[str],
    **choices: Any,
) -> None:
    """Serve the run at ``path`` until a signal comes. ``choices`` are those of ``Access.at``."""
    if workers > 1 and (device != "cpu" or not hasattr(os, "fork")):
        raise UsageError(f"Workers are forked, which needs Unix and {option('device', 'cpu')}.")
    split = Split.of(path, arm) if arm else None
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        found = socket.getaddrinfo(host or None, port, family, flags=socket.AI_PASSIVE)[0][4]
    except OSError as error:
        raise UsageError(f"{option('host', host)} is no address ({error.strerror}).") from error
    access = Access.at(host, str(found[0]), **choices)
    try:
        listener = socket.create_server(found, family=family, backlog=_BACKLOG)
    except OSError as error:
        raise DataError(
            f"Cannot listen on {host}:{port} ({error.strerror}); choose another {option('host')} "
            f"or {option('port')}."
        ) from error

    # A pool of OpenMP threads does not survive a fork, so the workers' parent starts none.
    with listener, using_threads(threads if workers == 1 else 1):
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # so that no collection in the middle of a request walks the libraries
        live = Live(_opened(store, path, is_vital=bool(arm)), rules, split)
        services = _services(path, live, device, backbone, approximate)
        service = services[0]
        config = uvicorn.Config(
            make_app(service, access),
            log_level="warning",
            access_log=False,  # URLs hold users' ids
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        config.load()
        address, port, *_ = listener.getsockname()
        listeners = one_each(listener, workers, _BACKLOG) if workers > 1 else [listener]
        logger.info("Serving on http://%s:%d", f"[{address}]" if ":" in address else address, port)
        service.served.log_notices()
        if not (live.store and live.store.is_writable):
            logger.warning(
                "The disk is read-only, so the server takes no events; name a %s elsewhere.",
                option("store"),
            )
        if workers == 1:
            with _swapping(services, check_every):
                uvicorn.Server(config).run([listener])
            return
        parent = os.getpid()

        def work(number: int) -> None:
            server = WorkerServer(config, parent)
            gc.freeze()  # a collection would write to the shared pages, and so copy them
            with using_threads(threads):
                server.run([listeners[number]])

        def swap() -> bool:  # new workers start with their parent's rules
            live.standing.refresh([each.served.recommender for each in services])
            return _swap(services)

        supervise(work, workers, swap, check_every)


def _opened(address: str | None, run: Path, is_vital: bool) -> Store | None:
    """A run on a read-only disk is served without a store, unless one is asked for."""
    if not RUN_FORMAT.holds(run):
        return None  # and loading it says what is wrong
    own = own_store(run)
    if address or is_vital or own.exists() or os.access(own.parent, os.W_OK):
        return Store(address or own, create=True)
    return None


def _services(
    path: Path, live: Live, device: str, backbone: str | None, approximate: bool
) -> list[WatchingService]:
    """One for each distinct run, of which the first leads to the others."""
    options = device, backbone, approximate
    main, paths = WatchingService(path, *options, live), {}
    paths[path.absolute()] = main
    for arm in live.split.arms if live.split else ():
        if (own := arm.run.absolute()) not in paths:
            paths[own] = WatchingService(own, *options, live, main.metrics)
        if paths[own] is not main:
            main.arms[arm.name] = paths[own]
    if store := live.store:
        for own, service in paths.items():
            note_store(own, store.address)
            if store.file == own_store(path):  # which may outlive its run
                note_place(service.served.run.ckg.name, store.file)
        if live.split:
            shares = {arm.name: arm.share for arm in live.split.arms}
            live.writable().start_experiment(live.split.name, shares)
    return [*paths.values()]


@contextmanager
def _swapping(services: list[WatchingService], check_every: float) -> Iterator[None]:
    """Load new runs in a thread, while the old one answers."""

    def watch() -> None:
        while not ended.wait(check_every):
            _swap(services)

    ended = Event()
    if check_every:
        Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _swap(services: list[WatchingService]) -> bool:
    if has_swapped := sum(service.swap() for service in services) > 0:
        gc.collect()  # the old run's arrays may be held by a cycle
    return has_swapped
