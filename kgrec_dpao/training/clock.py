"""Time budgets."""

import math
from dataclasses import dataclass
from time import monotonic as now
from typing import Self


@dataclass(frozen=True)
class Deadline:
    start: float
    end: float

    @classmethod
    def after(cls, seconds: float | None) -> Self:
        """A deadline that far ahead, or one that never comes."""
        start = now()
        return cls(start, math.inf if seconds is None else start + seconds)

    @property
    def elapsed(self) -> float:
        return now() - self.start

    @property
    def remaining(self) -> float:
        return self.end - now()

    @property
    def spent_share(self) -> float:
        return self.elapsed / (self.end - self.start) if self.remaining > 0 else 1.0

    def share(self, share: float) -> Self:
        """A deadline that takes ``share`` of the time left."""
        return self.after(share * self.remaining)
