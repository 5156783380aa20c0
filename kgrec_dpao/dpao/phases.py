"""A DPAO run from start to end: the rounds, the fit at the chosen depths, and the read-out."""

import logging
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.dpao.loop import Learned, Recipe, learn_depths
from kgrec_dpao.dpao.readouts import (
    FEWEST_USERS,
    Readouts,
    ReadoutSelection,
    with_depth_for_weights,
)
from kgrec_dpao.dpao.wording import describe_readout
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.base import Arrays, Scorer
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.coordinate_search import Values
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import TrainingLog
from kgrec_dpao.training.priors import has_priors
from kgrec_dpao.training.steps import BackboneTrainer
from kgrec_dpao.training.trained import (
    Fitted,
    Trained,
    as_arrays,
    fit_at_depths,
    with_chosen_priors,
)
from kgrec_dpao.training.trainer import Trainer

logger = logging.getLogger(__name__)
_POLICY_SHARE = 0.5  # of a time budget, at most


def fit_with_dpao(
    plan: Recipe, data: TrainingGraph, valid: HeldOut, job: Job
) -> tuple[Scorer, Fitted]:
    learned = select_depths(plan, data, valid, job)
    learned.announce()
    trained = final_fit(learned, learned.depths, valid, job)
    scorer, fitted = with_readout(trained, learned.config, valid, job).finished()
    arrays = fitted.arrays | as_arrays("agents.", learned.policy.q_weights)
    record = cast(TrainingLog, learned.record()) | fitted.record
    return scorer, replace(fitted, record=record, arrays=arrays)


def refitted(trained: Trained, earlier: Arrays) -> Trained:
    """A model that was fitted again on more data, with what DPAO chose in the ``earlier`` run."""
    heads = {name: x for name, x in earlier.items() if name.startswith("weight_heads.")}
    if not heads:
        return trained
    return read_with(
        trained, readouts_of(trained), heads, trained.record.get("chosen_settings", {})
    )


def select_depths(plan: Recipe, data: TrainingGraph, valid: HeldOut, job: Job) -> Learned:
    """DPAO's rounds, and the depths to train at."""
    own = job.share(_POLICY_SHARE)
    return with_depth_for_weights(learn_depths(plan, data, valid, own), valid, own)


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
    has_readout = chooses_readout(config, trainer, valid)
    return fit_at_depths(trainer, depths, data, valid, job, exploration, has_readout)


def chooses_readout(config: DPAOConfig, trainer: Trainer, valid: HeldOut) -> bool:
    is_possible = has_priors(trainer.config) and len(valid.users) >= FEWEST_USERS
    return is_possible and config.layer_weights != "plain"


def with_readout(trained: Trained, config: DPAOConfig, valid: HeldOut, job: Job) -> Trained:
    """Weigh each node's layers, where validation shows a clear gain."""
    if trained.problem or not chooses_readout(config, trained.trainer, valid):
        return trained
    readouts = readouts_of(trained)

    def choose() -> State:
        if job.deadline.remaining <= 0:
            return {}
        # New users' weights come from the state that their depth comes from.
        most_complex = config.layer_weights if config.state != "embedding" else "shared"
        selection = ReadoutSelection(readouts, valid, trained.record["chosen_settings"])
        chosen = selection.choose(most_complex, job.deadline)
        return chosen._asdict() | {"arrays": {k: torch.tensor(x) for k, x in chosen.arrays.items()}}

    if "record" not in (state := job.once("readout", choose)):
        return trained
    logger.info("%s", describe_readout(state["record"]))
    trained = replace(trained, record={**trained.record, "readout_check": state["record"]})
    return read_with(trained, readouts, as_arrays("", state["arrays"]), state["priors"])


def readouts_of(trained: Trained) -> Readouts:
    assert isinstance(trained.trainer, BackboneTrainer)
    trained.trainer.settle_on(trained.weights)
    return Readouts(trained.trainer, trained.depths, trained.data)


def read_with(trained: Trained, readouts: Readouts, heads: Arrays, priors: Values) -> Trained:
    """The same with a weighted read-out, if there are ``heads``."""
    weights = readouts.weights(heads)
    if weights is None:
        return trained
    return replace(
        trained,
        scorer=readouts.scorer(weights, priors),
        record={**trained.record, "chosen_settings": priors},
        readout={**heads, "layer_weights": weights.numpy(force=True)},
    )
