"""Time budgets."""

import math
import time
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Deadline:
    start: float
    end: float

    @classmethod
    def after(cls, seconds: float | None) -> Self:
        """A deadline that far ahead, or one that never comes."""
        now = time.monotonic()
        return cls(now, math.inf if seconds is None else now + seconds)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start

    @property
    def remaining(self) -> float:
        return self.end - time.monotonic()

    @property
    def spent_share(self) -> float:
        return self.elapsed / (self.end - self.start) if self.remaining > 0 else 1.0

    def share(self, share: float) -> Self:
        """A deadline that takes ``share`` of the time left."""
        return self.after(share * self.remaining)
