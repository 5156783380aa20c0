"""Time budgets."""

import math
import os
from dataclasses import dataclass, field
from time import monotonic as now
from typing import Self

from kgrec_dpao.errors import UsageError


def check_budget(seconds: float | None) -> None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise UsageError(f"The time budget must be a positive number of seconds, not {seconds}.")


@dataclass
class _Clock:
    skipped: float = 0.0  # the seconds that a resumed run had spent before

    def read(self) -> float:
        if "WORLD_SIZE" not in os.environ:
            return now() + self.skipped
        from kgrec_dpao import distributed  # it needs torch, which a server lacks

        return distributed.broadcast_value(now()) + self.skipped  # ranks stop at the same step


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
