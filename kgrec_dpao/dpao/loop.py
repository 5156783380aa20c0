"""The first phase of a DPAO run: the agents' rounds, then depth selection on validation."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.dpao.hiding import NewNodeShares
from kgrec_dpao.dpao.likelihood import PriorFit
from kgrec_dpao.dpao.policy import Policy, PolicyLearner, make_environment
from kgrec_dpao.dpao.selection import Choice, Evaluator, choose
from kgrec_dpao.errors import TrainingError
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import SIDES, TrainedModel
from kgrec_dpao.models.readout import VectorReadout
from kgrec_dpao.ops.kernels import use_kernels
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.settings import Settings
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.config import BackboneTrainerConfig, TrainerConfig
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.trainer import NonFiniteLoss, Trainer
from kgrec_dpao.training.trainers import make_trainer

logger = logging.getLogger(__name__)
_ROUNDS_SHARE = 0.7  # of this phase's time; depth selection has the rest
_COLLAPSED_SHARE = 0.95
_FEWEST_PRIOR_USERS = 100


class Recipe(Protocol):
    """What DPAO needs of a training plan."""

    @property
    def config(self) -> Settings: ...

    @property
    def training(self) -> TrainerConfig | None: ...

    @property
    def dpao(self) -> DPAOConfig | None: ...

    def build(self, data: TrainingGraph, device: torch.device) -> TrainedModel:
        """A new model on ``data``."""


@dataclass(frozen=True)
class Learned:
    """The policy and the backbone after the rounds, and the depths that validation selected."""

    training: TrainerConfig
    config: DPAOConfig
    data: TrainingGraph
    model: TrainedModel  # on all training pairs
    weights: dict[str, Tensor]  # after the rounds
    policy: Policy
    choice: Choice | None = None
    seconds: float = 0.0

    @property
    def depths(self) -> Tensor:
        """Those that the run keeps."""
        if self.choice is None:
            return self.policy.depths
        return (self.choice.learned if self.choice.keeps_learned else self.choice.fixed).depths

    def trainer(self) -> Trainer:
        """A new trainer, with the model put back to where the rounds left it."""
        self.model.load_weights(self.weights)
        return make_trainer(self.model, self.training)

    def evaluator(self, valid: HeldOut) -> Evaluator:
        """Scores depths on validation users, each with its own priors, without training at them."""
        trainer = self.trainer()
        readout, monitor = trainer.readout(self.model.max_depth), trainer.config.monitor
        sample = valid.sample(min(self.config.selection_users, self.training.validation_users))
        priors = _prior_fit(self.training, self.data, valid, self.model.embeddings.device)

        def evaluate(depths: Tensor) -> np.ndarray:
            if isinstance(readout, VectorReadout):
                own = priors.added_to(readout, depths) if priors else readout
                scorer: Scorer = own.scorer_for(sample.users, depths)
            else:
                scorer = readout.scorer(depths)
            return distributed.broadcast_array(sample.scores(scorer, monitor))

        return evaluate

    def record(self) -> dict[str, Any]:
        record = {
            "depths": histogram(self.depths, self.model),
            "greedy_depths": histogram(self.policy.depths, self.model),
            "policy_history": self.policy.history,
            "policy_steps": len(self.policy.history) * self.config.backbone_steps,
            "policy_seconds": self.seconds,
        }
        return record | ({"depth_check": self.choice.record()} if self.choice else {})

    def announce(self) -> None:
        for side in self.model.depth_sides:
            share = np.mean([row.get(f"{side}_rewarded_share", 0) for row in self.policy.history])
            logger.debug("%.1f%% of the %s agent's steps earned a reward.", 100 * share, side)
        if self.choice is None or self.choice.keeps_learned:
            for side, depth in collapsed(histogram(self.depths, self.model)).items():
                logger.debug("DPAO gave depth %s to over 95%% of the %ss.", depth, side)


def learn_depths(plan: Recipe, data: TrainingGraph, valid: HeldOut, job: Job) -> Learned:
    """Train the agents and the backbone together, then select the depths on ``valid``."""
    config, device, deadline = plan.dpao, job.device, job.deadline
    assert config is not None
    assert plan.training is not None
    rng = np.random.default_rng(int(torch.randint(2**31, ())))
    new = NewNodeShares.in_validation(data, valid) if config.hide_new_nodes else NewNodeShares()
    if not getattr(plan.config, "cold_start", False):  # the model could not place a new item
        new = new._replace(items=0.0)
    environment = make_environment(data, config, rng, new)
    if config.reward != "paper":
        priors = _prior_fit(plan.training, environment.visible, valid, device)
        environment = environment._replace(priors=priors)
    trainer = make_trainer(plan.build(environment.visible, device), plan.training)
    try:
        with use_kernels(trainer.model.kernel_choice):
            policy = PolicyLearner(trainer, environment, config, rng).learn(
                job.share(_ROUNDS_SHARE)
            )
    except NonFiniteLoss as error:
        raise TrainingError(f"While DPAO learned its depths, {error}") from error
    weights, epoch = trainer.weights(), trainer.model.epoch
    del trainer, environment
    model = plan.build(data, device)
    model.epoch = epoch
    learned = Learned(plan.training, config, data, model, weights, policy)
    if config.fallback and len(valid.users) == 0:
        logger.warning("There are no validation pairs, so the learned depths are kept untested.")
    elif config.fallback:
        learned = replace(learned, choice=_selected(learned, valid, job))
    return replace(learned, seconds=deadline.elapsed)


def _prior_fit(
    training: TrainerConfig, data: TrainingGraph, valid: HeldOut, device: torch.device
) -> PriorFit | None:
    """None for a model without priors, and without validation users to fit them to."""
    has_priors = isinstance(training, BackboneTrainerConfig) and training.loss == "softmax"
    temperature = getattr(training, "temperature", None)
    if not (has_priors and temperature and len(valid.users) >= _FEWEST_PRIOR_USERS):
        return None
    return PriorFit(data, valid, temperature, device)


def _selected(learned: Learned, valid: HeldOut, job: Job) -> Choice:
    def select() -> State:
        evaluate, hop_cost = learned.evaluator(valid), learned.config.hop_cost
        values, gave_up = learned.policy.values, learned.policy.gave_up
        return choose(learned.model, values, evaluate, hop_cost, job.deadline, gave_up).state()

    return Choice.restore(job.once("check", select), job.device)


def histogram(depths: Tensor, model: TrainedModel) -> dict[str, dict[str, int]]:
    """How many users and items take each depth."""
    counts = {}
    for side, part in zip(SIDES, depths.tensor_split([model.data.n_users]), strict=True):
        at_depth = (part - 1).bincount(minlength=model.max_depth).tolist()
        counts[side] = {str(depth): count for depth, count in enumerate(at_depth, start=1)}
    return {side: counts[side] for side in model.depth_sides}


def collapsed(counts: dict[str, dict[str, int]]) -> dict[str, str]:
    """The sides of a histogram on which one of several depths has nearly all nodes."""
    return {
        side: depth
        for side, by_depth in counts.items()
        for depth, count in by_depth.items()
        if len(by_depth) > 1 and count > _COLLAPSED_SHARE * sum(by_depth.values())
    }
