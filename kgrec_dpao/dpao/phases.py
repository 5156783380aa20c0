"""A DPAO run from start to end: the rounds, the fit at the chosen depths, and the read-out."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from kgrec_dpao.dpao.loop import Learned, Recipe, learn_depths
from kgrec_dpao.dpao.readouts import FEWEST_USERS, Kind, ReadoutSelection, read_with
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.base import Arrays, Scorer
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import TrainingLog
from kgrec_dpao.training.priors import has_priors
from kgrec_dpao.training.trained import (
    Fitted,
    Trained,
    as_arrays,
    fit_at_depths,
    with_chosen_priors,
)
from kgrec_dpao.training.trainer import Trainer

_POLICY_SHARE = 0.5  # of a time budget, at most


def fit_with_dpao(
    plan: Recipe, data: TrainingGraph, valid: HeldOut, job: Job
) -> tuple[Scorer, Fitted]:
    learned = select_depths(plan, data, valid, job)
    learned.announce()
    trained = final_fit(learned, learned.depths, valid, job)
    scorer, fitted = with_readout(trained, learned.config.layer_weights, valid, job).finished()
    arrays = fitted.arrays | as_arrays("agents.", learned.policy.q_weights)
    record = cast(TrainingLog, learned.record()) | fitted.record
    return scorer, replace(fitted, record=record, arrays=arrays)


def select_depths(plan: Recipe, data: TrainingGraph, valid: HeldOut, job: Job) -> Learned:
    """DPAO's rounds, and the depths to train at."""
    return learn_depths(plan, data, valid, job.share(_POLICY_SHARE))


def final_fit(
    learned: Learned,
    depths: Tensor,
    valid: HeldOut,
    job: Job,
    exploration: float | None = None,
) -> Trained:
    """Train on at ``depths``, from the weights that DPAO's rounds left, on all training pairs."""
    trainer, config, data = learned.trainer(), learned.config, learned.data
    if not config.final_fit:
        record: TrainingLog = {"epochs": 0, "best_epoch": 0, "seconds_per_epoch": 0.0}
        trained = Trained(trainer.scorer(depths), trainer, trainer.weights(), depths, data, record)
        return with_chosen_priors(trained, valid, job)
    exploration = config.final_exploration if exploration is None else exploration
    has_readout = chooses_readout(config.layer_weights, trainer, valid)
    return fit_at_depths(trainer, depths, data, valid, job, exploration, has_readout)


def chooses_readout(most_complex: Kind, trainer: Trainer, valid: HeldOut) -> bool:
    is_possible = has_priors(trainer.config) and len(valid.users) >= FEWEST_USERS
    return is_possible and most_complex != "plain"


def with_readout(trained: Trained, most_complex: Kind, valid: HeldOut, job: Job) -> Trained:
    """Join the layers with the exact paths, where validation shows a clear gain."""
    trained, heads = tried_readouts(trained, most_complex, valid, job)
    if not heads:
        return trained
    return read_with(trained, heads[trained.record["readout_check"]["kept"]])


def tried_readouts(
    trained: Trained, most_complex: Kind, valid: HeldOut, job: Job
) -> tuple[Trained, dict[str, Arrays]]:
    """``trained`` with its ``readout_check``, and the heads of each read-out, if any was tried."""

    def choose() -> State:
        if job.deadline.remaining <= 0:
            return {}
        heads, check = ReadoutSelection(trained, valid, job.deadline).choose(most_complex)
        tensors = {
            kind: {k: torch.tensor(x) for k, x in own.items()} for kind, own in heads.items()
        }
        return {"heads": tensors, "check": check}

    is_open = not trained.problem and chooses_readout(most_complex, trained.trainer, valid)
    if not is_open or "check" not in (state := job.once("hop-weights", choose)):
        return trained, {}
    trained = replace(trained, record={**trained.record, "readout_check": state["check"]})
    return trained, {kind: as_arrays("", own) for kind, own in state["heads"].items()}
