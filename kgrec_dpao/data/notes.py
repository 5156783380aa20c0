"""What a build read, chose and dropped: logged as it happens, and kept with the graph."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

logger = logging.getLogger(__name__)


@dataclass
class Notes:
    choices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)


_current: ContextVar[Notes] = ContextVar("notes")
_is_muted = ContextVar("is_muted", default=False)
logger.addFilter(lambda _: not _is_muted.get())


@contextmanager
def muted() -> Iterator[None]:
    """For a first look at a table, whose reading proper will say it all."""
    token = _is_muted.set(True)
    try:
        with recording():
            yield
    finally:
        _is_muted.reset(token)


@contextmanager
def recording() -> Iterator[Notes]:
    """Collect the notes of the steps inside the block. Outside one, they are only logged."""
    notes = Notes()
    token = _current.set(notes)
    try:
        yield notes
    finally:
        _current.reset(token)


def chose(text: str) -> None:
    logger.info(text)
    _current.get(Notes()).choices.append(text)


def warn(text: str) -> None:
    logger.warning(text)
    _current.get(Notes()).warnings.append(text)


def count(name: str, number: int) -> None:
    counts = _current.get(Notes()).counts
    counts[name] = counts.get(name, 0) + int(number)


def dropped(number: int, what: str, level: int = logging.INFO) -> None:
    """Note that ``number`` of ``what`` were left out; at ``logging.WARNING``, as a warning too."""
    if not number:
        return
    notes, text = _current.get(Notes()), f"Dropped {what}: {number:,}."
    logger.log(level, text)
    notes.dropped[what] = notes.dropped.get(what, 0) + int(number)
    if level >= logging.WARNING:
        notes.warnings.append(text)
