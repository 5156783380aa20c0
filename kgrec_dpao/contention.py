"""Training beside other programs.

An idle OpenMP thread spins, and on a busy machine it then holds the core that its partner needs.
No fixed spin count suits both cases, and libgomp reads it only once. But libgomp's manual has a
second rule: with more OpenMP threads than cores, each spins just 100 times. So while this process
waits for cores, it keeps a spare team of sleeping threads. The working team keeps its size, and so
a seed keeps its result. ``benchmarks/busy.py`` measures the gain and the cost.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

_THREADS = Path("/proc/self/task")
_PERIOD, _CALM_PERIODS = 0.2, 5  # seconds between looks; how many calm ones end the spare team
_MOST_WAITING = 0.25  # for a core, per second of work, on a machine that counts as idle
_Times = dict[str, tuple[int, int]]  # by thread: the nanoseconds on a core, and waiting for one


@contextmanager
def yielding_cores() -> Iterator[None]:
    """Within the block, torch's idle threads sleep at once whenever others need the cores."""
    import torch

    if torch.get_num_threads() == 1 or "OMP_WAIT_POLICY" in os.environ or not _THREADS.is_dir():
        yield
        return
    ended = Event()
    watcher = Thread(target=_watch, args=[ended], daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _watch(ended: Event) -> None:
    def keep_a_spare_team() -> None:
        import torch

        torch.ones(1 << 17)  # is filled in parallel, by a team that lasts as long as this thread
        calm = 0
        for is_busy in looks:
            if (calm := 0 if is_busy else calm + 1) == _CALM_PERIODS:
                return

    looks = _looks(ended)
    while any(looks):
        keeper = Thread(target=keep_a_spare_team, daemon=True)
        keeper.start()
        keeper.join()


def _looks(ended: Event) -> Iterator[bool]:
    """For each period, whether this process's threads had to wait for cores."""
    before = _times()
    while not ended.wait(_PERIOD):
        now = _times()
        ran, waited = (
            sum(now[thread][kind] - before[thread][kind] for thread in now.keys() & before)
            for kind in (0, 1)
        )
        yield waited > _MOST_WAITING * ran
        before = now


def _times() -> _Times:
    times = {}
    for thread in _THREADS.iterdir():
        with suppress(OSError, ValueError):  # it has ended, or the kernel keeps no such count
            ran, waited, _ = map(int, (thread / "schedstat").read_bytes().split())
            times[thread.name] = ran, waited
    return times
