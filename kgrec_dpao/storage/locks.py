"""Locks on folders, between threads and processes. A kill frees them, and readers take none.

A change, such as an update, is short, so the next one waits. A training or a study occupies its
folder for hours, so whoever else wants to write there is refused.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from os import PathLike
from pathlib import Path

from kgrec_dpao.errors import DataError

logger = logging.getLogger(__name__)
_CHANGING, _OCCUPIED = LOCK_NAMES = ".lock-kgrec", ".busy-kgrec"
_held: ContextVar[frozenset[Path]] = ContextVar("held_locks", default=frozenset())


class FolderInUse(DataError):
    """A training or a study is running in the folder."""


@contextmanager
def holding(path: Path, timeout: float) -> Iterator[bool]:
    """Hold the lock file ``path``, and yield whether that succeeded. -1 waits for ever."""
    from filelock import FileLock, Timeout  # here, as readers need none

    lock = FileLock(path, timeout)
    try:
        lock.acquire()
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(OSError):
            path.unlink()  # whoever waits for it notices, and makes a new one
        lock.release()


@contextmanager
def locked(folder: str | PathLike[str]) -> Iterator[None]:
    """Make other writers of a run's or a graph's folder wait, while you load, change and save it.

    >>> import kgrec_dpao as kg
    >>> kg.train("demo", "pop").save("runs/live")
    >>> with kg.locked("runs/live"):
    ...     kg.load_run("runs/live").save("runs/live", force=True)
    """
    root = Path(folder).resolve()
    with ExitStack() as stack:
        if root.is_dir() and not _take(root / _CHANGING, 1, stack):
            logger.info("Waiting for another command that is changing %s.", folder)
            _take(root / _CHANGING, -1, stack)
        if (root / _OCCUPIED).exists():
            with ExitStack() as probe:
                _occupy(Path(folder), probe)
        yield


@contextmanager
def occupied(folder: Path) -> Iterator[None]:
    """Refuse every other writer of ``folder`` during the block."""
    with ExitStack() as stack:
        with locked(folder):  # so that no probe can be mistaken for a training
            _occupy(folder, stack)
        yield


def _occupy(folder: Path, stack: ExitStack) -> None:
    if not _take(folder.resolve() / _OCCUPIED, 0, stack):
        raise FolderInUse(
            f"Another command is writing to {folder}; wait for it, or choose another name."
        )


def _take(path: Path, timeout: float, stack: ExitStack) -> bool:
    """Hold the lock until ``stack`` closes, unless this thread has it already."""
    if path in _held.get():
        return True
    if is_taken := stack.enter_context(holding(path, timeout)):
        _held.set(_held.get() | {path})
        stack.callback(lambda: _held.set(_held.get() - {path}))
    return is_taken
