"""The epoch loop: train, validate, keep the best, stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from torch import Tensor

from kgrec_dpao.errors import TrainingError
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.models.scorers import EmbeddingScorer, Scorer
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.config import TrainingConfig
from kgrec_dpao.training.trainer import NonFiniteLoss, Trainer

Validate = Callable[[Scorer], float]
Stop = Literal["epochs", "patience", "time budget", "divergence"]
Record = dict[str, float]


@dataclass(frozen=True)
class Fit:
    """The best epoch of a loop, and how the loop went."""

    scorer: EmbeddingScorer
    weights: dict[str, Tensor]
    best_epoch: int
    history: list[Record]
    stop: Stop
    problem: str | None = None  # what diverged


def validator(valid: HeldOut, config: TrainingConfig) -> Validate | None:
    """The monitored metric on one fixed sample of users; None if no user can be scored."""
    if len(valid.users) == 0:
        return None
    sample, k = valid.sample(config.validation_users), int(config.monitor.partition("@")[2])
    return lambda scorer: sample.evaluate(scorer, [k])[config.monitor]


def fit(
    trainer: Trainer, depths: Tensor, validate: Validate | None, epochs: int, deadline: Deadline
) -> Fit:
    """Train until validation stops improving. Without ``validate``, the last epoch is kept."""
    patience = trainer.config.patience or epochs
    history: list[Record] = []
    best_score, best_epoch, best = -math.inf, 0, None
    stop: Stop = "epochs"
    problem, closing_seconds = None, 0.0

    with progress_bar("Training", epochs, unit="epoch") as bar:
        for epoch in range(1, epochs + 1):
            try:
                record, closing_from = _train_epoch(trainer, depths, deadline, closing_seconds)
                scorer = _finite(trainer.scorer(depths))
            except NonFiniteLoss as error:
                stop, problem = "divergence", f"In epoch {epoch} {error}"
                break
            if validate:
                record["valid"] = validate(scorer)
            if not validate or record["valid"] > best_score:
                best_score, best_epoch = record.get("valid", 0), epoch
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
    trainer: Trainer, depths: Tensor, deadline: Deadline, closing_seconds: float
) -> tuple[Record, float]:
    """The epoch's mean losses, and when its steps ended. It stops in time to be validated."""
    started, steps = deadline.elapsed, []
    for batch in trainer.batches():
        steps.append(trainer.step(batch, depths))
        if deadline.remaining <= closing_seconds:
            break
    closing_from = deadline.elapsed
    losses = {name: fmean(step[name] for step in steps) for name in steps[0]}
    losses |= trainer.end_epoch(len(steps))
    return losses | {"steps": len(steps), "train_seconds": deadline.elapsed - started}, closing_from


def _finite(scorer: EmbeddingScorer) -> EmbeddingScorer:
    if not (scorer.users.sum() + scorer.items.sum()).isfinite():
        raise NonFiniteLoss("the embeddings stopped being finite")
    return scorer
