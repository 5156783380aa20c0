"""The epoch loop: train, validate, keep the best, stop."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.caller import setting
from kgrec_dpao.errors import TrainingError
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.config import TrainerConfig
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.trainer import NonFiniteLoss, Trainer, finite

logger = logging.getLogger(__name__)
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


def validator(valid: HeldOut, config: TrainerConfig) -> Validate | None:
    """The monitored metric on one fixed sample of users; None if no user can be scored."""
    if len(valid.users) == 0:
        return None
    sample = valid.sample(config.validation_users)
    return lambda scorer: float(sample.scores(scorer, config.monitor).mean())


@dataclass
class _Progress:
    history: list[Record] = field(default_factory=list)
    best_score: float = -math.inf
    best_epoch: int = 0
    best_weights: dict[str, Tensor] | None = None
    closing_seconds: float = 0.0  # what the last epoch took after its steps
    stop: Stop | None = None


def fit(
    trainer: Trainer,
    depths: Tensor,
    validate: Validate | None,
    epochs: int,
    job: Job,
    exploration: float = 0.0,
) -> Fit:
    """Train until validation stops improving. Without ``validate``, the last epoch is kept.

    In each step, a share ``exploration`` of the nodes takes a random depth in place of its own.
    """
    progress, deadline = _Progress(), job.deadline
    best_scorer, problem = None, None
    if state := job.checkpoints.load("epochs"):
        progress = _Progress(**state["progress"])
        trainer.restore(state["trainer"])
        deadline.catch_up(progress.history[-1]["seconds"])
    else:
        trainer.begin()

    def current_state() -> State:
        return {"progress": vars(progress), "trainer": trainer.state()}

    with progress_bar("Training", epochs, unit="epoch", initial=len(progress.history)) as bar:
        while progress.stop is None:
            epoch, is_warm_up = len(progress.history) + 1, trainer.model.warming_up
            try:
                record, closing_from = _train_epoch(
                    trainer, depths, exploration, deadline, progress.closing_seconds
                )
                scorer = _finite(trainer.scorer(depths))
            except NonFiniteLoss as error:
                progress.stop, problem = "divergence", f"In epoch {epoch} {error}"
                break
            if validate:
                record["valid"] = distributed.broadcast_value(validate(scorer))
            if not validate or record["valid"] > progress.best_score:
                progress.best_score = -math.inf if is_warm_up else record.get("valid", 0)
                progress.best_epoch, progress.best_weights = epoch, trainer.weights()
                best_scorer = scorer
            progress.history.append({"epoch": epoch, **record, "seconds": deadline.elapsed})
            progress.closing_seconds = deadline.elapsed - closing_from
            progress.stop = _reason_to_stop(progress, trainer.config.patience, epochs, deadline)
            job.checkpoints.save("epochs", current_state, ended=progress.stop is not None)
            job.reporter.row("epoch", progress.history[-1], trainer.model)
            if job.watch and validate:
                job.watch(epoch, record["valid"])
            bar.set_postfix({key: record[key] for key in ("ranking", "valid") if key in record})
            bar.update()

    if progress.best_weights is None:
        raise TrainingError(problem)
    if progress.best_score == -math.inf:
        logger.warning(
            "Training ended during pretraining, so the model's policy has not used the triples "
            "yet; allow more epochs or time, or lower %s.",
            setting("pretrain_epochs", "N"),
        )
    if best_scorer is None:  # the best epoch came before the run was resumed
        trainer.settle_on(progress.best_weights)
        best_scorer = trainer.scorer(depths)
    kept = best_scorer, progress.best_weights, progress.best_epoch
    return Fit(*kept, progress.history, progress.stop, problem)


def _reason_to_stop(
    progress: _Progress, patience: int | None, epochs: int, deadline: Deadline
) -> Stop | None:
    epoch = len(progress.history)
    if epoch - progress.best_epoch >= (patience or epochs):
        return "patience"
    if epoch == epochs:
        return "epochs"
    return "time budget" if deadline.remaining <= progress.closing_seconds else None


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
    losses = finite({name: fmean(step[name] for step in steps) for name in steps[0]})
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
