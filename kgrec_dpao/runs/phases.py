"""The phases of a run: learning the depths, fitting at them, and refitting on more data."""

import logging
import math
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.dpao.policy import SIDES, Policy, PolicyLearner, prepare_reward
from kgrec_dpao.errors import TrainingError
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel, LayeredBackbone
from kgrec_dpao.models.scorers import Scorer
from kgrec_dpao.runs.plan import Plan
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.epochs import fit, validator
from kgrec_dpao.training.trainer import NonFiniteLoss, Trainer

logger = logging.getLogger(__name__)
_POLICY_SHARE = 0.4  # of a time budget, at most
_COLLAPSED_SHARE = 0.95


@dataclass(frozen=True)
class Fitted:
    """What a run keeps of its training, besides the scorer."""

    record: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    problem: str | None = None  # why training broke off


def fit_model(
    plan: Plan, data: TrainingGraph, valid: HeldOut, device: torch.device, deadline: Deadline
) -> tuple[Scorer, Fitted]:
    """Fit on the training pairs, choosing the epoch on ``valid``."""
    if issubclass(plan.model, ClosedFormModel):
        scorer = plan.model(plan.config).fit(data, device)
        return scorer, Fitted({"epochs": 0, "seconds_per_epoch": 0.0})

    record: dict[str, Any] = {}
    if plan.dpao:
        policy, weights, steps = _learn_policy(plan, data, device, deadline.share(_POLICY_SHARE))
        trainer, depths = _trainer(plan, data, device, weights), policy.depths
        record = {"depths": _histogram(depths, data, trainer), "policy_history": policy.history}
        record["policy_steps"], arrays = steps, _named("agents.", policy.q_weights)
    else:
        trainer = _trainer(plan, data, device)
        depths, arrays = trainer.model.constant_depths(), {}

    validate = validator(valid, trainer.config)
    if validate is None:
        logger.warning("There are no validation pairs, so training cannot stop early.")
    result = fit(trainer, depths, validate, trainer.config.epochs, deadline)
    whole_epochs = [row for row in result.history if row["steps"] == result.history[0]["steps"]]
    record |= {
        "epochs": len(result.history),
        "best_epoch": result.best_epoch,
        "stopped_by": result.stop,
        "seconds_per_epoch": median(row["train_seconds"] for row in whole_epochs),
        "history": result.history,
    }
    arrays |= _named("backbone.", result.weights) | {"depths": depths.numpy(force=True)}
    return result.scorer, Fitted(record, arrays, result.problem)


def refit_model(
    plan: Plan, data: TrainingGraph, chosen: Fitted, device: torch.device, deadline: Deadline
) -> tuple[Scorer, Fitted]:
    """Fit afresh on ``data``, at the depths and for as many epochs as were ``chosen``."""
    if issubclass(plan.model, ClosedFormModel):
        return plan.model(plan.config).fit(data, device), chosen

    trainer = _trainer(plan, data, device)
    # The final fit of a DPAO run starts from weights that the policy's rounds have trained.
    head_start = chosen.record.get("policy_steps", 0) / trainer.steps_per_epoch
    epochs = chosen.record["best_epoch"] + math.floor(head_start)
    depths = torch.as_tensor(chosen.arrays["depths"], device=device)
    result = fit(trainer, depths, None, epochs, deadline)
    if len(result.history) < epochs:
        logger.warning("The refit ran %d of its %d epochs.", len(result.history), epochs)
    record = chosen.record | {"refit_history": result.history}
    arrays = chosen.arrays | _named("backbone.", result.weights)
    return result.scorer, Fitted(record, arrays, result.problem)


def _trainer(
    plan: Plan, data: TrainingGraph, device: torch.device, weights: dict[str, Tensor] | None = None
) -> Trainer:
    backbone: Any = plan.model  # each subclass takes its own type of config
    model: LayeredBackbone = backbone(data, plan.config).to(device)
    if weights:
        model.load_state_dict(weights)
        model.refresh()
    assert plan.training is not None
    return Trainer(model, plan.training)


def _learn_policy(
    plan: Plan, data: TrainingGraph, device: torch.device, deadline: Deadline
) -> tuple[Policy, dict[str, Tensor], int]:
    """The policy, the backbone's weights after its rounds, and the steps that they took."""
    assert plan.dpao is not None
    rng = np.random.default_rng(int(torch.randint(2**31, ())))
    reward, visible = prepare_reward(data, plan.dpao, rng)
    trainer = _trainer(plan, visible, device)
    try:
        policy = PolicyLearner(trainer, reward, plan.dpao, rng).learn(deadline)
    except NonFiniteLoss as error:
        raise TrainingError(f"While DPAO learned its depths, {error}") from error
    for side in SIDES:
        shares = [row.get(f"{side}_rewarded_share", 0) for row in policy.history]
        logger.info("%.1f%% of the %s agent's steps earned a reward.", 100 * np.mean(shares), side)
    return policy, trainer.weights(), len(policy.history) * plan.dpao.backbone_steps


def _histogram(depths: Tensor, data: TrainingGraph, trainer: Trainer) -> dict[str, dict[str, int]]:
    """How many users and items take each depth. Warns where one depth has nearly all."""
    histogram = {}
    for side, part in zip(SIDES, depths.split([data.n_users, data.n_items]), strict=True):
        counts = (part - 1).bincount(minlength=trainer.model.config.depth).tolist()
        histogram[side] = {str(depth): count for depth, count in enumerate(counts, start=1)}
        if len(counts) > 1 and max(counts) > _COLLAPSED_SHARE * len(part):
            depth = np.argmax(counts) + 1
            logger.warning("DPAO gave depth %d to over 95%% of the %ss.", depth, side)
    return histogram


def _named(prefix: str, weights: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {prefix + name: value.numpy(force=True) for name, value in weights.items()}
