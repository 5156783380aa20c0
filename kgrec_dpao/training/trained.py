"""Training at given depths, with early stopping and then the priors, and what comes of it."""

import logging
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np
from torch import Tensor

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.base import Arrays, Scorer
from kgrec_dpao.training.epochs import fit, validator
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import TrainingLog
from kgrec_dpao.training.priors import choose_priors, has_priors, with_priors
from kgrec_dpao.training.trainer import Trainer

logger = logging.getLogger(__name__)
# Of the time left. Choosing the priors has the rest, or half of it if a read-out is chosen too.
_EPOCHS_SHARE, _EPOCHS_SHARE_BEFORE_READOUT = 0.92, 0.86


@dataclass(frozen=True)
class Fitted:
    """What a run keeps of its training, besides the scorer."""

    record: TrainingLog
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    problem: str | None = None  # why training broke off
    solving_seconds: float = 0.0  # of a closed-form model, without choosing its settings
    # Of a model that is fitted to the validation pairs, from users who were held back:
    valid_metrics: dict[str, float] = field(default_factory=dict)
    valid_scores: dict[int, float] = field(default_factory=dict)  # by user, in the monitored metric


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
    readout: Arrays = field(default_factory=dict)  # DPAO's weight heads

    def finished(self) -> tuple[Scorer, Fitted]:
        arrays = as_arrays("backbone.", self.weights) | {"depths": self.depths.numpy(force=True)}
        return self.scorer, Fitted(self.record, {**arrays, **self.readout}, self.problem)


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
    return with_chosen_priors(trained, valid, job.share(0.5) if before_readout else job)


def with_chosen_priors(trained: Trained, valid: HeldOut, job: Job) -> Trained:
    scorer, trainer, data = trained.scorer, trained.trainer, trained.data
    model = scorer, trainer, trained.weights, trained.depths, data
    chosen = job.once("priors", lambda: {"chosen": choose_priors(*model, valid, job)})["chosen"]
    scorer = with_priors(scorer, trainer.config, data, chosen)
    return replace(trained, scorer=scorer, record={**trained.record, "chosen_settings": chosen})


def as_arrays(prefix: str, weights: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {prefix + name: value.numpy(force=True) for name, value in weights.items()}
