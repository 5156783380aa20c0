"""One part of ``auto``: a model that is fitted, tuned and scored on validation."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from kgrec_dpao.auto.contest import Contest
from kgrec_dpao.dpao.loop import Recipe
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.models.base import Model
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.settings import Search
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.coordinate_search import CoordinateSearch, Values
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.timed_scores import Scores
from kgrec_dpao.training.trained import Fitted

logger = logging.getLogger(__name__)


class Fittable(Recipe, Protocol):
    """What ``auto`` uses of a ``Plan``, which is above it in the order of imports."""

    @property
    def backbone(self) -> str: ...
    @property
    def model(self) -> type[Model]: ...
    @property
    def asked(self) -> Mapping[str, Any]: ...
    def settings(self) -> Values: ...
    def spec(self) -> ModelSpec: ...
    def space(self) -> Search: ...
    def given(self, settings: Mapping[str, Any]) -> "Fittable": ...
    def part(self, name: str, settings: Mapping[str, Any], dpao: bool = False) -> "Fittable": ...
    def check_suits(self, data: TrainingGraph) -> None: ...
    def sized_once(self, data: TrainingGraph, valid: HeldOut, job: Job) -> "Fittable": ...
    def fit_on(self, data: TrainingGraph, valid: HeldOut, job: Job) -> tuple[Scorer, Fitted]: ...
    def refit(
        self, data: TrainingGraph, fitted: Fitted, job: Job, may_continue: bool = False
    ) -> tuple[Scorer, Fitted]: ...


class Part(NamedTuple):
    plan: Fittable
    scorer: Scorer
    fitted: Fitted
    scores: Scores


@dataclass
class Tuner:
    """Tunes models in this process, and keeps a log of all their trials."""

    data: TrainingGraph
    contest: Contest
    scoring_seconds: float  # for each validation score
    log: list[Values] = field(default_factory=list)

    def fit(self, plan: Fittable, job: Job, like: Scores | None = None) -> Part:
        scorer, fitted = plan.fit_on(self.data, self.contest.valid, job)
        return Part(plan, scorer, fitted, self.measure(scorer, like))

    def measure(self, scorer: Scorer, like: Scores | None = None) -> Scores:
        return self.contest.measure(scorer, Deadline.after(self.scoring_seconds), like)

    def tune(self, plan: Fittable, space: Search, trials: int, job: Job, until: Deadline) -> Part:
        """The best of that many trials, of which none starts that would end after ``until``.

        Only the best model is held, since each may take much of the memory. No checkpoint has a
        closed-form model, so a resumed run recalls each trial's scores and fits the best again.
        """
        metric, jobs, held = self.contest.metric, dict[str, Job](), list[Part]()
        found, solves = list[Scores](), list[float]()

        def score(values: Values) -> np.ndarray:
            own = jobs[str(values)] = job.part(f"{plan.backbone}-{len(jobs)}")

            def trial() -> State:
                part = self.fit(plan.given(values), own, found[0] if found else None)
                solves.append(part.fitted.solving_seconds)
                if all(part.scores[metric].mean() > rival[metric].mean() for rival in found):
                    held[:] = [part]
                return {"scores": torch.tensor(part.scores[metric])}

            found.append({metric: own.once("trial", trial)["scores"].numpy()})
            self._note(plan.backbone, values, float(found[-1][metric].mean()), job)
            return found[-1][metric]

        start = {name: plan.settings()[name] for name in space}
        search = CoordinateSearch(score, until, errors=0, chosen=start)
        search.climb(space, trials)
        if held:  # a later trial may have reused the first one's work, which a refit cannot
            return held[0]._replace(fitted=replace(held[0].fitted, solving_seconds=max(solves)))
        with torch.random.fork_rng([]):  # so that resuming does not change the later phases
            return self.fit(plan.given(search.chosen), jobs[str(search.chosen)], found[0])

    def _note(self, name: str, values: Values, score: float, job: Job) -> None:
        self.log.append({"backbone": name, **values, "score": score})
        job.reporter.within(name).trial(values, score)
        shown = ", ".join(f"{key}={value}" for key, value in values.items()) or "its settings"
        logger.debug("%s with %s: validation %s %.4f.", name, shown, self.contest.metric, score)
