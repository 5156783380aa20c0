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
_TOP_UP_SHARE = 0.25  # of its epochs, in which a converged model learns the new pairs
_STEEP = 1.04  # the second half's gain on validation; after less, twice the epochs would overfit


def refit_trained(
    plan: Recipe, data: TrainingGraph, chosen: Fitted, job: Job, may_continue: bool
) -> tuple[Scorer, Fitted]:
    """Fit afresh on ``data``, at the depths and for as many epochs as were ``chosen``.

    With ``may_continue``, which needs the same nodes, it goes on from the chosen weights instead if
    the budget stopped them while they still rose steeply, or if a fresh fit would be too slow.
    """
    assert plan.training is not None
    trainer = make_trainer(plan.build(data, job.device), plan.training)
    # The final fit of a DPAO run starts from weights that the policy's rounds have trained.
    head_start = chosen.record.get("policy_steps", 0) / trainer.steps_per_epoch
    epochs = max(chosen.record["best_epoch"] + math.floor(head_start), 1)
    if continues := may_continue and _goes_on(epochs, chosen.record, job):
        weights = unprefixed("backbone.", chosen.arrays)
        trainer.continue_from({name: torch.tensor(x) for name, x in weights.items()}, epochs)
        if chosen.record["stopped_by"] != "time budget":
            epochs = math.ceil(_TOP_UP_SHARE * epochs)
        logger.info("Time is short, so the refit goes on from the trained weights.")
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


def _goes_on(epochs: int, record: TrainingLog, job: Job) -> bool:
    def decide() -> State:
        if "history" not in record:
            return {"continues": False}
        scores = [row.get("valid", 0) for row in record["history"]]
        was_rising = len(scores) == 1 or scores[-1] > _STEEP * scores[(len(scores) - 1) // 2]
        was_cut_short = was_rising and record["stopped_by"] == "time budget"
        lacks_time = job.deadline.remaining < epochs * record["seconds_per_epoch"]
        return {"continues": was_cut_short or lacks_time}

    return bool(distributed.broadcast_value(job.once("start", decide)["continues"]))
