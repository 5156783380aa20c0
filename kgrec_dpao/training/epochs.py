"""The epoch loop: train, validate, keep the best, stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import torch
from torch import Tensor

from kgrec_dpao.errors import TrainingError
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.models.scorers import Scorer
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.config import Schedule
from kgrec_dpao.training.trainer import NonFiniteLoss, Trainer

Validate = Callable[[Scorer], float]
Stop = Literal["epochs", "patience", "time budget", "divergence"]
Record = dict[str, float]


@dataclass(frozen=True)
class Fit:
    """The best epoch of a loop, and how the loop went."""

    scorer: Scorer
    weights: dict[str, Tensor]
    best_epoch: int
    history: list[Record]
    stop: Stop
    problem: str | None = None  # what diverged


def validator(valid: HeldOut, config: Schedule) -> Validate | None:
    """The monitored metric on one fixed sample of users; None if no user can be scored."""
    if len(valid.users) == 0:
        return None
    sample, k = valid.sample(config.validation_users), int(config.monitor.partition("@")[2])
    return lambda scorer: sample.evaluate(scorer, [k])[config.monitor]


def fit(
    trainer: Trainer,
    depths: Tensor,
    validate: Validate | None,
    epochs: int,
    deadline: Deadline,
    exploration: float = 0.0,
) -> Fit:
    """Train until validation stops improving. Without ``validate``, the last epoch is kept.

    In each step, a share ``exploration`` of the nodes takes a random depth in place of its own.
    """
    patience = trainer.config.patience or epochs
    history: list[Record] = []
    best_score, best_epoch, best = -math.inf, 0, None
    stop: Stop = "epochs"
    problem, closing_seconds = None, 0.0

    with progress_bar("Training", epochs, unit="epoch") as bar:
        for epoch in range(1, epochs + 1):
            is_warm_up = trainer.model.warming_up
            try:
                record, closing_from = _train_epoch(
                    trainer, depths, exploration, deadline, closing_seconds
                )
                scorer = _finite(trainer.scorer(depths))
            except NonFiniteLoss as error:
                stop, problem = "divergence", f"In epoch {epoch} {error}"
                break
            if validate:
                record["valid"] = validate(scorer)
            if not validate or record["valid"] > best_score:
                best_score, best_epoch = -math.inf if is_warm_up else record.get("valid", 0), epoch
                best = scorer, trainer.weights()
            history.append({"epoch": epoch, **record, "seconds": deadline.elapsed})
            closing_seconds = deadline.elapsed - closing_from
            bar.set_postfix({key: record[key] for key in ("ranking", "valid") if key in record})
            bar.update()

            if epoch - best_epoch >= patience:
                stop = "patience"
                break
            if deadline.remaining <= closing_seconds and epoch < epochs:
                stop = "time budget"
                break
    if best is None:
        raise TrainingError(problem)
    return Fit(*best, best_epoch, history, stop, problem)


def _train_epoch(
    trainer: Trainer, depths: Tensor, exploration: float, deadline: Deadline, closing_seconds: float
) -> tuple[Record, float]:
    """The epoch's mean losses, and when its steps ended. It stops in time to be validated."""
    started, steps = deadline.elapsed, []
    for batch in trainer.batches():
        steps.append(trainer.step(batch, _explored(depths, exploration, trainer.model.max_depth)))
        if deadline.remaining <= closing_seconds:
            break
    closing_from = deadline.elapsed
    losses = {name: fmean(step[name] for step in steps) for name in steps[0]}
    losses |= trainer.end_epoch(len(steps))
    return losses | {"steps": len(steps), "train_seconds": deadline.elapsed - started}, closing_from


def _explored(depths: Tensor, share: float, max_depth: int) -> Tensor:
    if not share:
        return depths
    is_redrawn = torch.rand(len(depths), device=depths.device) < share
    return torch.where(is_redrawn, torch.randint_like(depths, 1, max_depth + 1), depths)


def _finite(scorer: Scorer) -> Scorer:
    if not scorer.is_finite():
        raise NonFiniteLoss("the embeddings stopped being finite")
    return scorer
