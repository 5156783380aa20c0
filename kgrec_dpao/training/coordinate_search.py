"""The one local search: settings change one at a time, and validation says which changes stay."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.settings import LogRange, Search
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.job import Job

Values = dict[str, Any]  # of settings, by name
_STEPS_PER_RANGE = 6


def gains(scores: np.ndarray, over: np.ndarray, errors: float = 1.0) -> bool:
    """Whether the same users' mean score rises by more than that many standard errors."""
    gaps = scores - over
    return len(gaps) > 1 and bool(gaps.mean() > errors * gaps.std(ddof=1) / np.sqrt(len(gaps)))


@dataclass
class CoordinateSearch:
    """Coordinate ascent, which tries nothing new after its deadline."""

    score: Callable[[Values], np.ndarray]  # for each of a fixed set of users
    deadline: Deadline
    errors: float = 1.0  # the standard errors that a change must gain
    chosen: Values = field(default_factory=dict)
    _best: np.ndarray | None = None  # the scores of ``chosen``

    @classmethod
    def on(cls, build: Callable[[Values], Scorer], valid: HeldOut, job: Job, metric: str) -> Self:
        """For settings that ``build`` applies without fitting the model again."""

        def score(values: Values) -> np.ndarray:
            scores = valid.scores(build(values), metric)
            job.reporter.trial(values, float(scores.mean()))
            return scores

        return cls(score, job.deadline if len(valid.users) > 1 else Deadline.after(0))

    def try_each(self, changes: Sequence[Values]) -> None:
        tried = [self.chosen | change for change in changes]
        scores = [self.score(values) for values in tried if self.deadline.remaining > 0]
        if not scores:
            return
        if self._best is None:
            self._best = self.score(self.chosen)
        winner = int(np.argmax(np.mean(scores, axis=1)))
        if gains(scores[winner], self._best, self.errors):
            self.chosen, self._best = tried[winner], scores[winner]

    def climb(self, space: Search, trials: int) -> None:
        """Move from ``chosen`` a step at a time, for tries so costly that only a few are made.

        A try starts only if the time left covers an average one. Steps go down before up, and in
        the order of ``space``, so a model lists its most important setting first.
        """
        began, tried = self.deadline.elapsed, [self.chosen]
        self._best = self.score(self.chosen)
        while len(tried) < trials:
            step = next((x for x in self._neighbours(space, tried[0]) if x not in tried), None)
            if not step or self.deadline.remaining < (self.deadline.elapsed - began) / len(tried):
                break
            tried.append(step)
            self.try_each([step])

    def _neighbours(self, space: Search, start: Values) -> Iterator[Values]:
        for name, values in space.items():
            steps = _steps(values, start[name])
            place = steps.index(self.chosen[name])
            yield from (self.chosen | {name: x} for x in steps[max(place - 1, 0) : place + 2])


def _steps(values: LogRange | list[Any], default: Any) -> list[Any]:
    """The values that a setting may take, in order, with ``default`` among them."""
    if not isinstance(values, LogRange):
        return values if default in values else sorted([*values, default])
    low, high = values
    factor, origin = (high / low) ** (1 / _STEPS_PER_RANGE), min(max(default, low), high)
    powers = (power for power in range(-_STEPS_PER_RANGE, _STEPS_PER_RANGE + 1) if power)
    steps = {float(f"{origin * factor**power:.3g}") for power in powers}
    is_whole = isinstance(low, int) and isinstance(high, int)
    return sorted(
        {default, origin, *(round(x) if is_whole else x for x in steps if low <= x <= high)}
    )
