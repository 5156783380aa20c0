"""Choosing and tuning the models of ``auto``'s first stage."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.pipeline.effort import can_walk
from kgrec_dpao.pipeline.phases import Validated, fit_and_validate
from kgrec_dpao.pipeline.plan import Plan, make_plan
from kgrec_dpao.training.job import Job
from kgrec_dpao.tuning.samplers import LocalSampler
from kgrec_dpao.tuning.trials import Trial, Watch, run_trial
from kgrec_dpao.tuning.tuner import Budget, search

logger = logging.getLogger(__name__)
OTHER_MODELS = {"random_walks": "rp3beta", "trending": "trending", "buy_again": "buy-again"}


def other_models(
    data: TrainingGraph, closed_form: str, repeats: bool, seconds: float
) -> dict[str, Plan]:
    """The cheap models that also nominate candidates, by the name of their signal."""
    wanted = {
        "random_walks": can_walk(data, seconds) and closed_form != "rp3beta",
        "trending": data.histories.is_dated,
        "buy_again": repeats,
    }
    return {
        signal: make_plan(OTHER_MODELS[signal], False, {}) for signal in wanted if wanted[signal]
    }


@dataclass
class Tuner:
    """Tunes models in this process, and keeps a log of all their trials."""

    data: TrainingGraph
    valid: HeldOut
    metric: str
    log: list[dict[str, Any]] = field(default_factory=list)

    def tune_closed_form(self, plan: Plan, n_trials: int, job: Job) -> tuple[Validated, float]:
        """The best model, and the seconds that one fit takes.

        Such a model is too large for a checkpoint, so a resumed run fits the best one again.
        """
        with torch.random.fork_rng([]):  # so that resuming does not change the later phases
            if state := job.checkpoints.load("closed-form-search"):
                self.log += state["log"]
                job.deadline.catch_up(state["seconds"])
                plan, untimed = plan.given(state["settings"]), Job(job.device)
                best = fit_and_validate(plan, self.data, self.valid, self.metric, untimed)
            else:
                best = self.tune(plan, n_trials, job)
                state = {"settings": best.plan.settings(), "log": self.log}
                state["seconds"] = job.deadline.elapsed
                job.checkpoints.save("closed-form-search", lambda: dict(state or {}), ended=True)
        return best, state["seconds"] / len(state["log"])

    def tune(self, plan: Plan, n_trials: int, job: Job) -> Validated:
        """The best model. Only that one is kept, since each may take much of the memory."""
        sampler = LocalSampler(plan.space(), plan.settings())
        best: list[Validated] = []

        def run(earlier: Sequence[Trial], number: int) -> Trial:
            proposal = sampler.propose(number, earlier)
            varied, own = plan.given(proposal.settings), job.part(f"{plan.backbone}-{number}")

            def objective(_: Watch) -> float:
                result = fit_and_validate(varied, self.data, self.valid, self.metric, own)
                best[:] = [max([*best, result], key=lambda model: model.score)]
                return result.score

            trial = run_trial(number, proposal, objective, lambda: job.deadline.elapsed)
            self._note(varied, trial["score"], job)
            return trial

        seconds = job.deadline.remaining
        search(sampler, run, Budget(seconds if math.isfinite(seconds) else None, n_trials))
        return best[0]

    def _note(self, plan: Plan, score: float, job: Job) -> None:
        settings = {key: plan.settings()[key] for key in plan.space()}
        self.log.append({"backbone": plan.backbone, **settings, "score": score})
        job.reporter.within(plan.backbone).trial(settings, score)
        shown = ", ".join(f"{key}={value}" for key, value in settings.items())
        logger.info("%s with %s: validation %s %.4f.", plan.backbone, shown, self.metric, score)
