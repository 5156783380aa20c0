"""Fitting a trained model again on more data, with what validation chose."""

import logging
import math
from dataclasses import replace

import torch

from kgrec_dpao import distributed
from kgrec_dpao.dpao.loop import Recipe
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.base import Scorer, unprefixed
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.epochs import fit
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import TrainingLog
from kgrec_dpao.training.priors import with_priors
from kgrec_dpao.training.trained import Fitted, Trained
from kgrec_dpao.training.trainers import make_trainer

logger = logging.getLogger(__name__)


def refit_trained(
    plan: Recipe, data: TrainingGraph, chosen: Fitted, job: Job, may_continue: bool
) -> tuple[Scorer, Fitted]:
    """Fit afresh on ``data``, at the depths and for as many epochs as were ``chosen``.

    With ``may_continue``, which needs the same nodes, a refit that would not end in time goes on
    from the chosen weights instead.
    """
    assert plan.training is not None
    trainer = make_trainer(plan.build(data, job.device), plan.training)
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
    scorer = with_priors(result.scorer, plan.training, data, priors, chosen.arrays)
    trained = Trained(scorer, trainer, result.weights, depths, data, record, result.problem)
    scorer, fitted = trained.finished()
    return scorer, replace(fitted, arrays=chosen.arrays | fitted.arrays)


def _lacks_time(epochs: int, record: TrainingLog, job: Job) -> bool:
    def decide() -> State:
        seconds = epochs * record["seconds_per_epoch"]
        return {"continues": "history" in record and job.deadline.remaining < seconds}

    return bool(distributed.broadcast_value(job.once("start", decide)["continues"]))
