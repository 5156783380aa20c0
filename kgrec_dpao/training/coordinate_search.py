"""Choosing, on validation, settings that can change without fitting the model again."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.training.job import Job

Values = dict[str, Any]  # of settings, by name


class CoordinateSearch:
    """Coordinate ascent. A change is kept only if it gains more than its standard error."""

    def __init__(
        self, build: Callable[[Values], Scorer], valid: HeldOut, job: Job, metric: str
    ) -> None:
        self._build, self._valid, self._job, self._metric = build, valid, job, metric
        self.chosen: Values = {}
        self._best: np.ndarray | None = None  # each user's score under ``chosen``

    def try_each(self, changes: Sequence[Values]) -> None:
        if len(self._valid.users) < 2:
            return
        tried = [self.chosen | change for change in changes]
        scores = [self._scores(values) for values in tried if self._job.deadline.remaining > 0]
        if not scores:
            return
        if self._best is None:
            self._best = self._scores(self.chosen)
        winner = int(np.argmax(np.mean(scores, axis=1)))
        gains = scores[winner] - self._best
        if gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)):
            self.chosen, self._best = tried[winner], scores[winner]

    def _scores(self, values: Values) -> np.ndarray:
        scores = self._valid.scores(self._build(values), self._metric)
        self._job.reporter.trial(values, float(scores.mean()))
        return scores
