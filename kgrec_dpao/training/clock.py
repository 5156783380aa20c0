"""Time budgets."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic as now
from typing import Self

from kgrec_dpao.errors import UsageError

_agreed = ContextVar[Callable[[float], float]]("agreed", default=float)


@contextmanager
def agreeing_by(broadcast: Callable[[float], float]) -> Iterator[None]:
    """Within the block all processes read one clock, so that they stop at the same step."""
    token = _agreed.set(broadcast)
    try:
        yield
    finally:
        _agreed.reset(token)


def check_budget(seconds: float | None) -> None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise UsageError(f"The time budget must be a positive number of seconds, not {seconds}.")


@dataclass
class _Clock:
    skipped: float = 0.0  # the seconds that a resumed run had spent before

    def read(self) -> float:
        return _agreed.get()(now()) + self.skipped


@dataclass(frozen=True)
class Deadline:
    start: float
    end: float
    clock: _Clock = field(default_factory=_Clock)  # shared by a deadline and its shares

    @classmethod
    def after(cls, seconds: float | None) -> Self:
        """A deadline that far ahead, or one that never comes."""
        start = _Clock().read()
        return cls(start, math.inf if seconds is None else start + seconds)

    @property
    def elapsed(self) -> float:
        return self.clock.read() - self.start

    @property
    def remaining(self) -> float:
        return math.inf if math.isinf(self.end) else self.end - self.clock.read()

    def catch_up(self, elapsed: float) -> None:
        """Count the seconds that a loop had taken before it was broken off."""
        self.clock.skipped += max(elapsed - self.elapsed, 0)

    @property
    def spent_share(self) -> float:
        return self.elapsed / (self.end - self.start) if self.remaining > 0 else 1.0

    def leaving(self, seconds: float) -> Self:
        """A deadline that is earlier by ``seconds``, which are needed for something else."""
        return type(self)(self.start, self.end - seconds, self.clock)

    def share(self, share: float) -> Self:
        """A deadline that takes ``share`` of the time left."""
        start = self.clock.read()
        return type(self)(start, start + share * (self.end - start), self.clock)
