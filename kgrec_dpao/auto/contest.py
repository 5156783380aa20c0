"""The choices that ``auto`` could ship, and the best of them so far."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kgrec_dpao import distributed
from kgrec_dpao.auto.logs import ChoiceLog, SelectionLog
from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS, cutoff_of
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.coordinate_search import gains
from kgrec_dpao.training.timed_scores import Scores, scores_in_time

_MOST_USERS = 10_000  # for one score


@dataclass
class Contest:
    """Every choice is scored on the validation users in one order, as far as its time goes.

    Any two choices thus have their first users in common, and are compared on those.
    """

    valid: HeldOut
    metric: str
    scores: dict[str, Scores] = field(default_factory=dict)  # by choice
    rules: list[str] = field(default_factory=list)
    best: str = ""

    @cached_property
    def users(self) -> np.ndarray:
        return self.valid.shuffled_users()

    @property
    def cutoffs(self) -> list[int]:
        return sorted({*REPORTED_CUTOFFS, cutoff_of(self.metric)})

    def measure(self, scorer: Scorer, deadline: Deadline, like: Scores | None = None) -> Scores:
        """For as many users as there is time for, or for the same ones as ``like``."""
        limits = (len(like[self.metric]), Deadline.after(None)) if like else (_MOST_USERS, deadline)
        scores = scores_in_time(self.valid, scorer, self.cutoffs, *limits)
        return scores | {self.metric: distributed.broadcast_array(scores[self.metric])}

    def enter(self, name: str, scores: Scores, may_win: bool = True, errors: float = 0) -> None:
        """It wins unless a rule is above it, or the best is by that many standard errors."""
        self.scores[name] = scores
        behind = -self.gaps(name, self.best or name)
        is_beaten = gains(behind, np.zeros_like(behind), errors)
        if may_win and not is_beaten and all(self.gaps(name, x).mean() >= 0 for x in self.rules):
            self.best = name

    def mean(self, name: str) -> float:
        return float(self.scores[name][self.metric].mean())

    def gaps(self, name: str, other: str) -> np.ndarray:
        """One choice's scores less another's, for the users whom both have."""
        own, theirs = self.scores[name][self.metric], self.scores[other][self.metric]
        return own[: len(theirs)] - theirs[: len(own)]

    def log(self) -> SelectionLog:
        def row(name: str) -> ChoiceLog:
            gaps = self.gaps(self.best, name)
            return {
                "name": name,
                "score": float(self.scores[name][self.metric][: len(gaps)].mean()),
                "is_rule": name in self.rules,
                "gap": float(gaps.mean()),
                "margin": estimate(gaps).margin,
                "users": len(gaps),
            }

        return {"metric": self.metric, "chosen": self.best, "choices": [*map(row, self.scores)]}
