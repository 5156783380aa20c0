"""The phases of a run: learning the depths, fitting at them, and refitting on more data."""

import logging
import math
from dataclasses import replace
from typing import NamedTuple

import torch

from kgrec_dpao import distributed
from kgrec_dpao.dpao.phases import fit_with_dpao, refitted
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.pipeline.closed_form import fit_closed_form, refit_closed_form
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.scoring.base import Scorer, unprefixed
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.epochs import fit
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import TrainingLog, validation_optimism
from kgrec_dpao.training.priors import with_priors
from kgrec_dpao.training.trained import Fitted, Trained, fit_at_depths

logger = logging.getLogger(__name__)
_VALIDATION_USERS = 10_000


class Validated(NamedTuple):
    """A model fitted on the training pairs, with its validation score."""

    plan: Plan
    scorer: Scorer
    fitted: Fitted
    score: float


def fit_and_validate(
    plan: Plan, data: TrainingGraph, valid: HeldOut, metric: str, job: Job
) -> Validated:
    """The objective of hyperparameter search."""
    scorer, fitted = fit_model(plan, data, valid, job)
    scores = [row["valid"] for row in fitted.record.get("history", ()) if "valid" in row]
    if not scores or fitted.record.get("chosen_settings"):  # no epoch has measured this scorer
        scores = [float(valid.sample(_VALIDATION_USERS).scores(scorer, metric).mean())]
    score = max(scores) - validation_optimism(fitted.record)
    return Validated(plan, scorer, fitted, distributed.broadcast_value(score))


def sized_once(plan: Plan, data: TrainingGraph, valid: HeldOut, job: Job) -> Plan:
    """``plan.sized_for``. A resumed run keeps its choices, whatever memory is free by then."""
    if plan.training is None:
        return plan
    plan = plan.adapted_to(data, valid)

    def sizes() -> State:
        training = plan.sized_for(data).training
        assert training
        return {"training": training.model_dump()}

    assert plan.training
    return replace(plan, training=plan.training.pick(job.once("sizes", sizes)["training"]))


def fit_model(plan: Plan, data: TrainingGraph, valid: HeldOut, job: Job) -> tuple[Scorer, Fitted]:
    """Fit on the training pairs, choosing the epoch on ``valid``."""
    if issubclass(plan.model, ClosedFormModel):
        scorer, chosen = fit_closed_form(plan, data, valid, job)
        return scorer, Fitted({"epochs": 0, "seconds_per_epoch": 0.0, "chosen_settings": chosen})

    if plan.dpao is None:
        return fit_at_depths(plan.trainer(data, job.device), None, data, valid, job).finished()

    return fit_with_dpao(plan, data, valid, job)


def refit_model(
    plan: Plan, data: TrainingGraph, chosen: Fitted, job: Job, may_continue: bool = False
) -> tuple[Scorer, Fitted]:
    """Fit afresh on ``data``, at the depths and for as many epochs as were ``chosen``.

    With ``may_continue``, which needs the same nodes, a refit that would not end in time goes on
    from the chosen weights instead.
    """
    if issubclass(plan.model, ClosedFormModel):
        return refit_closed_form(plan, data, chosen.record.get("chosen_settings", {}), job), chosen

    trainer = plan.trainer(data, job.device)
    # The final fit of a DPAO run starts from weights that the policy's rounds have trained.
    head_start = chosen.record.get("policy_steps", 0) / trainer.steps_per_epoch
    epochs = max(chosen.record["best_epoch"] + math.floor(head_start), 1)
    if continues := may_continue and _lacks_time(epochs, chosen.record, job):
        weights = unprefixed("backbone.", chosen.arrays)
        trainer.continue_from({name: torch.tensor(x) for name, x in weights.items()}, epochs)
        epochs = epochs if chosen.record["stopped_by"] == "time budget" else 1
        logger.info("There is no time to refit from the start, so the trained model goes on.")
    depths = torch.as_tensor(chosen.arrays["depths"], device=job.device)
    exploration = plan.dpao.final_exploration if plan.dpao else 0.0
    result = fit(trainer, depths, None, epochs, job, exploration)
    if len(result.history) < epochs and not continues:
        logger.warning("The refit ran %d of its %d epochs.", len(result.history), epochs)
    record: TrainingLog = {**chosen.record, "refit_history": result.history}
    priors = record.get("chosen_settings", {})
    scorer = with_priors(result.scorer, plan.training, data, priors)
    trained = Trained(scorer, trainer, result.weights, depths, data, record, result.problem)
    scorer, fitted = (refitted(trained, chosen.arrays) if plan.dpao else trained).finished()
    return scorer, replace(fitted, arrays=chosen.arrays | fitted.arrays)


def _lacks_time(epochs: int, record: TrainingLog, job: Job) -> bool:
    def decide() -> State:
        seconds = epochs * record["seconds_per_epoch"]
        return {"continues": "history" in record and job.deadline.remaining < seconds}

    return bool(distributed.broadcast_value(job.once("start", decide)["continues"]))
