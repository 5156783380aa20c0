"""The phases of a run: learning the depths, fitting at them, and refitting on more data."""

import logging
import math
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.dpao.loop import Learned, learn_depths
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.pipeline.closed_form import fit_closed_form, refit_closed_form
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.pipeline.priors import choose_priors, has_priors, with_priors
from kgrec_dpao.runs.record import TrainingLog
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.training.epochs import fit, validator
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.trainer import Trainer

logger = logging.getLogger(__name__)
_VALIDATION_USERS = 10_000
POLICY_SHARE = 0.5  # of a time budget, at most
_EPOCHS_SHARE = 0.92  # of the time left; choosing the priors has the rest


@dataclass(frozen=True)
class Fitted:
    """What a run keeps of its training, besides the scorer."""

    record: TrainingLog
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    problem: str | None = None  # why training broke off
    valid_scores: dict[int, float] = field(default_factory=dict)  # auto's, by user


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
    return Validated(plan, scorer, fitted, distributed.broadcast_value(max(scores)))


def sized_once(plan: Plan, data: TrainingGraph, valid: HeldOut, job: Job) -> Plan:
    """``plan.sized_for``. A resumed run keeps its choices, whatever memory is free by then."""
    if plan.training is None:
        return plan
    if state := job.checkpoints.load("sizes"):
        plan = plan.adapted_to(data, valid)
        assert plan.training
        return replace(plan, training=plan.training.pick(state["training"]))
    sized = plan.sized_for(data, valid)
    assert sized.training
    training = sized.training.model_dump()
    job.checkpoints.save("sizes", lambda: {"training": training}, ended=True)
    return sized


def fit_model(plan: Plan, data: TrainingGraph, valid: HeldOut, job: Job) -> tuple[Scorer, Fitted]:
    """Fit on the training pairs, choosing the epoch on ``valid``."""
    if issubclass(plan.model, ClosedFormModel):
        scorer, chosen = fit_closed_form(plan, data, valid, job)
        return scorer, Fitted({"epochs": 0, "seconds_per_epoch": 0.0, "chosen_settings": chosen})

    if plan.dpao is None:
        trainer = plan.trainer(data, job.device)
        return _fit(trainer, trainer.model.constant_depths(), data, valid, job)

    learned = learn_depths(plan, data, valid, job.share(POLICY_SHARE))
    learned.announce()
    scorer, fitted = final_fit(learned, learned.depths, valid, job)
    arrays = fitted.arrays | _named("agents.", learned.policy.q_weights)
    return scorer, Fitted(
        cast(TrainingLog, learned.record()) | fitted.record, arrays, fitted.problem
    )


def final_fit(
    learned: Learned,
    depths: Tensor,
    valid: HeldOut,
    job: Job,
    exploration: float | None = None,
) -> tuple[Scorer, Fitted]:
    """Train on at ``depths``, from the weights that DPAO's rounds left, on all training pairs."""
    trainer, config = learned.trainer(), learned.config
    if not config.final_fit:
        record: TrainingLog = {"epochs": 0, "best_epoch": 0, "seconds_per_epoch": 0.0}
        fitted = trainer.scorer(depths), trainer, trainer.weights(), depths
        return _finished(*fitted, learned.data, valid, job, record)
    exploration = config.final_exploration if exploration is None else exploration
    return _fit(trainer, depths, learned.data, valid, job, exploration)


def _fit(
    trainer: Trainer,
    depths: Tensor,
    data: TrainingGraph,
    valid: HeldOut,
    job: Job,
    exploration: float = 0.0,
) -> tuple[Scorer, Fitted]:
    validate = validator(valid, trainer.config)
    if validate is None:
        logger.warning("There are no validation pairs, so training cannot stop early.")
    own = job.share(_EPOCHS_SHARE) if has_priors(trainer.config) else job
    result = fit(trainer, depths, validate, trainer.config.epochs, own, exploration)
    whole_epochs = [row for row in result.history if row["steps"] == result.history[0]["steps"]]
    record: TrainingLog = {
        "epochs": len(result.history),
        "best_epoch": result.best_epoch,
        "stopped_by": result.stop,
        "seconds_per_epoch": median(row["train_seconds"] for row in whole_epochs),
        "history": result.history,
    }
    best = result.scorer, trainer, result.weights, depths
    scorer, fitted = _finished(*best, data, valid, job, record)
    return scorer, replace(fitted, problem=result.problem)


def _finished(
    scorer: Scorer,
    trainer: Trainer,
    weights: dict[str, Tensor],
    depths: Tensor,
    data: TrainingGraph,
    valid: HeldOut,
    job: Job,
    record: TrainingLog,
) -> tuple[Scorer, Fitted]:
    """Add the priors that validation chooses."""
    if state := job.checkpoints.load("priors"):  # under a time budget, a second choice might differ
        chosen = state["chosen"]
    else:
        chosen = choose_priors(scorer, trainer, weights, depths, data, valid, job)
        job.checkpoints.save("priors", lambda: {"chosen": chosen}, ended=True)
    fitted = Fitted({**record, "chosen_settings": chosen}, _arrays(weights, depths))
    return with_priors(scorer, trainer.config, data, chosen), fitted


def refit_model(plan: Plan, data: TrainingGraph, chosen: Fitted, job: Job) -> tuple[Scorer, Fitted]:
    """Fit afresh on ``data``, at the depths and for as many epochs as were ``chosen``."""
    if issubclass(plan.model, ClosedFormModel):
        return refit_closed_form(plan, data, chosen.record.get("chosen_settings", {}), job), chosen

    trainer = plan.trainer(data, job.device)
    # The final fit of a DPAO run starts from weights that the policy's rounds have trained.
    head_start = chosen.record.get("policy_steps", 0) / trainer.steps_per_epoch
    epochs = max(chosen.record["best_epoch"] + math.floor(head_start), 1)
    depths = torch.as_tensor(chosen.arrays["depths"], device=job.device)
    exploration = plan.dpao.final_exploration if plan.dpao else 0.0
    result = fit(trainer, depths, None, epochs, job, exploration)
    if len(result.history) < epochs:
        logger.warning("The refit ran %d of its %d epochs.", len(result.history), epochs)
    record: TrainingLog = {**chosen.record, "refit_history": result.history}
    arrays = chosen.arrays | _named("backbone.", result.weights)
    scorer = with_priors(result.scorer, plan.training, data, record.get("chosen_settings", {}))
    return scorer, Fitted(record, arrays, result.problem)


def _arrays(weights: dict[str, Tensor], depths: Tensor) -> dict[str, np.ndarray]:
    return _named("backbone.", weights) | {"depths": depths.numpy(force=True)}


def _named(prefix: str, weights: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {prefix + name: value.numpy(force=True) for name, value in weights.items()}
