"""Several worker processes on one port.

The parent loads a run and then forks, so the workers share its memory. For a new run it forks new
workers, and the old ones retire: they accept no more connections, and finish those that they have.
"""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.process import BaseProcess
from types import FrameType

import uvicorn

logger = logging.getLogger(__name__)
_TICK = 0.05  # seconds
_LONGEST_RETIREMENT = 60


class WorkerServer(uvicorn.Server):
    """Retires on SIGUSR1, and ends when its parent does."""

    def __init__(self, config: uvicorn.Config, parent: int) -> None:
        super().__init__(config)
        self._parent, self._retires = parent, False
        signal.signal(signal.SIGUSR1, self._retire)

    def _retire(self, _: int, __: FrameType | None) -> None:
        self._retires = True

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._retires or os.getppid() != self._parent

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._retires:
            await self._drain()
        await super().shutdown(sockets)

    async def _drain(self) -> None:
        """Closing an idle connection could cut off a request on its way, so answers close them."""
        for server in self.servers:
            server.close()
        state, start = self.server_state, time.monotonic()
        state.default_headers.append((b"connection", b"close"))
        while not self.should_exit and (waited := time.monotonic() - start) < _LONGEST_RETIREMENT:
            await asyncio.sleep(_TICK)
            may_be_used = state.connections and waited < self.config.timeout_keep_alive
            if not (may_be_used or state.tasks):
                break


def one_each(listener: socket.socket, workers: int, backlog: int) -> list[socket.socket]:
    """Sockets in place of ``listener``, among which the kernel deals out the connections.

    From one socket, the first worker to wake takes a whole burst, and a backend's pool then keeps
    them for good. These outlast their workers, so a swap drops no connection that is waiting.
    """
    address, family = listener.getsockname(), listener.family
    listener.close()  # it has shown that no other server has the port
    return [
        socket.create_server(address, family=family, backlog=backlog, reuse_port=True)
        for _ in range(workers)
    ]


def supervise(
    work: Callable[[int], None], workers: int, swap: Callable[[], bool], check_every: float
) -> None:
    """Keep ``workers`` numbered forks of ``work`` running, and replace them when ``swap`` says so.

    A swap waits until the last one's workers have retired, so at most two runs are in memory.
    """
    active: dict[int, BaseProcess] = {}
    retiring: list[BaseProcess] = []

    def start_workers() -> None:
        active.update((n, _fork(partial(work, n))) for n in range(workers) if n not in active)

    previous, checked = signal.signal(signal.SIGTERM, _stop), time.monotonic()
    try:
        while True:
            for number in [number for number, worker in active.items() if not worker.is_alive()]:
                logger.error(
                    "A worker ended with %s; starting another.", active.pop(number).exitcode
                )
            retiring = [worker for worker in retiring if worker.is_alive()]
            start_workers()
            time.sleep(_TICK)
            if check_every and not retiring and time.monotonic() - checked >= check_every:
                if swap():
                    retiring, active = [*active.values()], {}
                    start_workers()
                    for worker in retiring:
                        if worker.is_alive() and worker.pid:
                            os.kill(worker.pid, signal.SIGUSR1)
                checked = time.monotonic()
    except _Stopped:
        pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        everyone = [*active.values(), *retiring]
        for worker in everyone:
            worker.terminate()
        for worker in everyone:
            worker.join()
        signal.signal(signal.SIGTERM, previous)


class _Stopped(BaseException):
    """SIGTERM has reached the parent, perhaps in the middle of loading a run."""


def _stop(_: int, __: FrameType | None) -> None:
    raise _Stopped


def _fork(work: Callable[[], None]) -> BaseProcess:
    def main() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # after its shutdown, uvicorn raises it again
        work()

    worker = multiprocessing.get_context("fork").Process(target=main, daemon=True)
    worker.start()
    return worker
