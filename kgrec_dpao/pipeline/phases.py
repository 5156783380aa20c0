"""The phases of a run: learning the depths, fitting at them, and refitting on more data."""

import logging
import math
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.dpao.loop import Learned, learn_depths
from kgrec_dpao.dpao.readouts import (
    FEWEST_USERS,
    ChosenReadout,
    Readouts,
    ReadoutSelection,
    with_depth_for_weights,
)
from kgrec_dpao.dpao.wording import describe_readout
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.pipeline.closed_form import fit_closed_form, refit_closed_form
from kgrec_dpao.pipeline.logs import TrainingLog, validation_optimism
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.scoring.base import Arrays, Scorer, unprefixed
from kgrec_dpao.training.coordinate_search import Values
from kgrec_dpao.training.epochs import fit, validator
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.priors import choose_priors, has_priors, with_priors
from kgrec_dpao.training.steps import BackboneTrainer
from kgrec_dpao.training.trainer import Trainer

logger = logging.getLogger(__name__)
_VALIDATION_USERS = 10_000
_POLICY_SHARE = 0.5  # of a time budget, at most
# Of the time left. Choosing the priors has the rest, or half of it if a read-out is chosen too.
_EPOCHS_SHARE, _EPOCHS_SHARE_BEFORE_READOUT = 0.92, 0.86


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
    score = max(scores) - validation_optimism(fitted.record)
    return Validated(plan, scorer, fitted, distributed.broadcast_value(score))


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
        return fit_at_depths(plan.trainer(data, job.device), None, data, valid, job).finished()

    learned = select_depths(plan, data, valid, job)
    learned.announce()
    trained = final_fit(learned, learned.depths, valid, job)
    scorer, fitted = with_readout(trained, learned.config, valid, job).finished()
    arrays = fitted.arrays | _named("agents.", learned.policy.q_weights)
    return scorer, Fitted(
        cast(TrainingLog, learned.record()) | fitted.record, arrays, fitted.problem
    )


def select_depths(plan: Plan, data: TrainingGraph, valid: HeldOut, job: Job) -> Learned:
    """DPAO's rounds, and the depths to train at."""
    own = job.share(_POLICY_SHARE)
    return with_depth_for_weights(learn_depths(plan, data, valid, own), valid, own)


@dataclass(frozen=True)
class Trained:
    """A trained model at its best epoch, with what validation has chosen for it so far."""

    scorer: Scorer  # with its priors
    trainer: Trainer
    weights: dict[str, Tensor]
    depths: Tensor
    data: TrainingGraph
    record: TrainingLog
    problem: str | None = None
    readout: Arrays = field(default_factory=dict)  # the weight heads and what they give each node

    def finished(self) -> tuple[Scorer, Fitted]:
        arrays = _named("backbone.", self.weights) | {"depths": self.depths.numpy(force=True)}
        return self.scorer, Fitted(self.record, {**arrays, **self.readout}, self.problem)

    def readouts(self) -> Readouts:
        assert isinstance(self.trainer, BackboneTrainer)
        self.trainer.settle_on(self.weights)
        return Readouts(self.trainer, self.depths, self.data)

    def read_with(self, readouts: Readouts, heads: Arrays, priors: Values) -> Self:
        """The same with a weighted read-out, if there are ``heads``."""
        weights = readouts.weights(heads)
        if weights is None:
            return self
        return replace(
            self,
            scorer=readouts.scorer(weights, priors),
            record={**self.record, "chosen_settings": priors},
            readout={**heads, "layer_weights": weights.numpy(force=True)},
        )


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
        return _with_chosen_priors(trained, valid, job)
    exploration = config.final_exploration if exploration is None else exploration
    has_readout = chooses_readout(config, trainer, valid)
    return fit_at_depths(trainer, depths, data, valid, job, exploration, has_readout)


def fit_at_depths(
    trainer: Trainer,
    depths: Tensor | None,
    data: TrainingGraph,
    valid: HeldOut,
    job: Job,
    exploration: float = 0.0,
    before_readout: bool = False,
) -> Trained:
    """Train with early stopping, by default at the configured depth, and choose the priors."""
    depths = trainer.model.constant_depths() if depths is None else depths
    validate = validator(valid, trainer.config)
    if validate is None:
        logger.warning("There are no validation pairs, so training cannot stop early.")
    share = _EPOCHS_SHARE_BEFORE_READOUT if before_readout else _EPOCHS_SHARE
    own = job.share(share) if has_priors(trainer.config) else job
    result = fit(trainer, depths, validate, trainer.config.epochs, own, exploration)
    whole_epochs = [row for row in result.history if row["steps"] == result.history[0]["steps"]]
    record: TrainingLog = {
        "epochs": len(result.history),
        "best_epoch": result.best_epoch,
        "stopped_by": result.stop,
        "seconds_per_epoch": median(row["train_seconds"] for row in whole_epochs),
        "history": result.history,
    }
    trained = Trained(result.scorer, trainer, result.weights, depths, data, record, result.problem)
    return _with_chosen_priors(trained, valid, job.share(0.5) if before_readout else job)


def _with_chosen_priors(trained: Trained, valid: HeldOut, job: Job) -> Trained:
    scorer, trainer, data = trained.scorer, trained.trainer, trained.data
    if state := job.checkpoints.load("priors"):  # under a time budget, a second choice might differ
        chosen = state["chosen"]
    else:
        chosen = choose_priors(scorer, trainer, trained.weights, trained.depths, data, valid, job)
        job.checkpoints.save("priors", lambda: {"chosen": chosen}, ended=True)
    scorer = with_priors(scorer, trainer.config, data, chosen)
    return replace(trained, scorer=scorer, record={**trained.record, "chosen_settings": chosen})


def chooses_readout(config: DPAOConfig, trainer: Trainer, valid: HeldOut) -> bool:
    is_possible = has_priors(trainer.config) and len(valid.users) >= FEWEST_USERS
    return is_possible and config.layer_weights != "plain"


def with_readout(trained: Trained, config: DPAOConfig, valid: HeldOut, job: Job) -> Trained:
    """Weigh each node's layers, where validation shows a clear gain."""
    state = job.checkpoints.load("readout")
    is_open = chooses_readout(config, trained.trainer, valid) and not trained.problem
    if not (state or (is_open and job.deadline.remaining > 0)):
        return trained
    readouts = trained.readouts()
    if state:
        heads = {name: array.numpy() for name, array in state["arrays"].items()}
        chosen = ChosenReadout(heads, state["priors"], state["record"])
    else:
        # New users' weights come from the state that their depth comes from.
        most_complex = config.layer_weights if config.state != "embedding" else "shared"
        selection = ReadoutSelection(readouts, valid, trained.record["chosen_settings"])
        chosen = selection.choose(most_complex, job.deadline)
        state = chosen._asdict() | {
            "arrays": {k: torch.tensor(x) for k, x in chosen.arrays.items()}
        }
        job.checkpoints.save("readout", lambda: dict(state or {}), ended=True)
    logger.info("%s", describe_readout(chosen.record))
    trained = replace(trained, record={**trained.record, "readout_check": chosen.record})
    return trained.read_with(readouts, chosen.arrays, chosen.priors)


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
    if heads := {k: x for k, x in chosen.arrays.items() if k.startswith("weight_heads.")}:
        trained = trained.read_with(trained.readouts(), heads, priors)  # the states have changed
    scorer, fitted = trained.finished()
    return scorer, replace(fitted, arrays=chosen.arrays | fitted.arrays)


def _lacks_time(epochs: int, record: TrainingLog, job: Job) -> bool:
    if state := job.checkpoints.load("start"):
        return state["continues"]
    continues = (
        "history" in record and job.deadline.remaining < epochs * record["seconds_per_epoch"]
    )
    continues = bool(distributed.broadcast_value(continues))
    job.checkpoints.save("start", lambda: {"continues": continues}, ended=True)
    return continues


def _named(prefix: str, weights: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {prefix + name: value.numpy(force=True) for name, value in weights.items()}
