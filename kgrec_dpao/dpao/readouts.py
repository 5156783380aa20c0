"""The last phase of a DPAO run: choosing how the layers up to each node's depth are weighted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.dpao.hiding import NewNodeShares
from kgrec_dpao.dpao.likelihood import Likelihood, PriorFit, on_cosine_scale
from kgrec_dpao.dpao.loop import Learned, WeightedDepth
from kgrec_dpao.dpao.selection import is_clear_gain
from kgrec_dpao.dpao.states import states_of
from kgrec_dpao.dpao.weight_heads import Heads, HeadTrainer, layer_weights
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import SIDES
from kgrec_dpao.models.readout import LayeredReadout
from kgrec_dpao.scoring.base import Arrays, Scorer
from kgrec_dpao.scoring.layer_weights import WeightHead, stored_head
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.coordinate_search import Values
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.priors import has_cold_pairs, has_priors, prior_users, with_priors
from kgrec_dpao.training.steps import BackboneTrainer

Kind = Literal["plain", "shared", "per-node"]
KINDS: tuple[Kind, ...] = ("plain", "shared", "per-node")  # the simplest first
FEWEST_USERS = 100  # in validation
_MANY_NEW_ITEMS = 0.05  # of the validation pairs
_FOLD_STEPS, _FINAL_STEPS = 60, 200  # of the per-node heads


class ChosenReadout(NamedTuple):
    arrays: Arrays  # the heads; none for the plain read-out
    priors: Values
    record: dict[str, Any]


@dataclass(frozen=True)
class Readouts:
    """A trained backbone at its depths, read with any heads."""

    trainer: BackboneTrainer
    depths: Tensor
    data: TrainingGraph

    @cached_property
    def readout(self) -> LayeredReadout:
        return self.trainer.readout(int(self.depths.max()))

    @cached_property
    def states(self) -> Tensor:
        model, readout = self.trainer.model, self.readout
        if int(self.depths.max()) < model.max_depth:
            readout = self.trainer.readout(model.max_depth)
        return states_of(model, readout)

    def weights(self, arrays: Arrays) -> Tensor | None:
        """Each node's layer weights by the heads in ``arrays``, if it has any."""
        stored = filter(None, (stored_head(arrays, side) for side in SIDES))
        heads = [WeightHead(*(torch.tensor(x).to(self.states) for x in own)) for own in stored]
        return layer_weights(heads[0], heads[1], self.states, self.data.n_users) if heads else None

    def scorer(
        self, weights: Tensor | None, priors: Values, users: np.ndarray | None = None
    ) -> Scorer:
        """Of all users, or good only for ``users``."""
        own = self.readout.weighted(weights)
        scorer = own.scorer(self.depths) if users is None else own.scorer_for(users, self.depths)
        return with_priors(scorer, self.trainer.config, self.data, priors)


@dataclass(frozen=True)
class ReadoutSelection:
    """Fits the shared and the per-node read-out, and keeps one only for a clear gain.

    The validation users form two folds. Each is scored with heads that were fitted without it.
    """

    readouts: Readouts
    valid: HeldOut
    priors: Values  # those of the plain read-out

    def cross_validate(
        self, most_complex: Kind, users: np.ndarray, deadline: Deadline
    ) -> dict[Kind, np.ndarray]:
        """Each of ``users``' scores under the read-outs up to ``most_complex``."""
        kinds, monitor = (
            KINDS[: KINDS.index(most_complex) + 1],
            self.readouts.trainer.config.monitor,
        )
        scores = np.zeros((len(kinds), len(users)))
        for fold in range(2):
            own = users[fold::2]
            others, task = np.setdiff1d(self.valid.users, own), self.valid.of_users(own)
            options = self.fit(most_complex, others, deadline.share(1 / (2 - fold)), _FOLD_STEPS)
            scores[:, fold::2] = [
                task.scores(self.scorer(option, own), monitor) for option in options
            ]
        return dict(zip(kinds, distributed.broadcast_array(scores), strict=True))

    def choose(self, most_complex: Kind, deadline: Deadline) -> ChosenReadout:
        users = self.valid.sample(prior_users(self.readouts.data)).users
        scores = self.cross_validate(most_complex, users, deadline.share(0.6))
        kinds = list(scores)
        kept = kinds[0]
        for kind in kinds[1:]:
            if is_clear_gain(scores[kind], scores[kept]):
                kept = kind
        record: dict[str, Any] = {
            "kept": kept,
            "users": len(users),
            "scores": {kind: float(own.mean()) for kind, own in scores.items()},
            "margins": {
                kind: estimate(scores[kind] - scores["plain"]).margin for kind in kinds[1:]
            },
        }
        chosen = self.fit(kept, self.valid.users, deadline)[-1]
        if kept != "plain":
            monitor = self.readouts.trainer.config.monitor
            in_sample = self.valid.of_users(users).scores(self.scorer(chosen, users), monitor)
            record["optimism"] = distributed.broadcast_value(
                float((in_sample - scores[kept]).mean())
            )
        return chosen._replace(record=record)

    def fit(
        self, most_complex: Kind, users: np.ndarray, deadline: Deadline, steps: int | None = None
    ) -> list[ChosenReadout]:
        """The read-outs of ``KINDS`` up to ``most_complex``, fitted to those users' pairs."""
        found = [ChosenReadout({}, self.priors, {})]
        if most_complex == "plain":
            return found
        trainer, start = self._start
        is_last = most_complex == "shared"
        heads = [trainer.shared(start, users, deadline.share(1 if is_last else 0.3))]
        if not is_last:
            heads.append(
                trainer.per_node(heads[0], users, steps or _FINAL_STEPS, deadline.share(1))
            )
        return found + [
            ChosenReadout(own.to_arrays(), self._priors(own.coefficients), {}) for own in heads
        ]

    def scorer(self, option: ChosenReadout, users: np.ndarray) -> Scorer:
        return self.readouts.scorer(self.readouts.weights(option.arrays), option.priors, users)

    def priors_for(self, weights: Tensor) -> Values:
        return self._priors(self._coefficients(self.readouts.readout.weighted(weights)))

    def _coefficients(self, readout: LayeredReadout) -> Tensor:
        data, depths = self.readouts.data, self.readouts.depths
        fit = PriorFit(data, self.valid, self._temperature, depths.device)
        return fit.coefficients(readout, depths)

    @property
    def _temperature(self) -> float:
        assert self.readouts.trainer.config.temperature
        return self.readouts.trainer.config.temperature

    @cached_property
    def _start(self) -> tuple[HeadTrainer, Heads]:
        own, device = self.readouts, self.readouts.depths.device
        sizes = own.states.shape[1], own.trainer.model.max_depth + 1
        heads = Heads.plain(*sizes, self._coefficients(own.readout))
        likelihood = Likelihood(own.data, self.valid, device)
        return HeadTrainer(own.readout, own.depths, own.states, likelihood), heads

    def _priors(self, coefficients: Tensor) -> Values:
        popularity, cold = (on_cosine_scale(coefficients) / self._temperature).tolist()
        fitted = {"popularity_prior": round(popularity, 3)}
        if has_cold_pairs(self.readouts.data, self.valid):
            fitted["cold_item_prior"] = round(cold, 3)
        return self.priors | fitted


def with_depth_for_weights(learned: Learned, valid: HeldOut, job: Job) -> Learned:
    """Keep every hop if layer weights make clearly more of them than the selected depths do.

    Hops that only blur an unweighted read-out can still place a new item, so this is tried where
    validation has many.
    """
    choice, config, model = learned.choice, learned.config, learned.model
    deepest = model.constant_depths()
    is_open = config.layer_weights == "per-node" and config.state != "embedding"
    if not (choice and is_open and has_priors(learned.training)) or config.hop_cost:
        return learned
    if len(valid.users) < FEWEST_USERS or learned.depths.equal(deepest):
        return learned
    if NewNodeShares.in_validation(learned.data, valid).items < _MANY_NEW_ITEMS:
        return learned
    if not (state := job.checkpoints.load("weighted-check")):
        if job.deadline.remaining <= 0:
            return learned
        trainer = learned.trainer()
        assert isinstance(trainer, BackboneTrainer)
        selection = ReadoutSelection(Readouts(trainer, deepest, learned.data), valid, {})
        users = learned.selection_sample(valid).users
        scores = selection.cross_validate("per-node", users, job.deadline)["per-node"]
        kept = choice.learned if choice.keeps_learned else choice.fixed
        found = {"score": float(scores.mean()), "kept": is_clear_gain(scores, kept.scores)}
        state = found | {"seconds": job.deadline.elapsed}
        job.checkpoints.save("weighted-check", lambda: dict(state or {}), ended=True)
    job.deadline.catch_up(state["seconds"])
    weighted = WeightedDepth(model.max_depth, state["score"], state["kept"])
    return replace(learned, weighted=weighted, seconds=state["seconds"])
