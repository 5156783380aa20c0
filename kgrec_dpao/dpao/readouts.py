"""The last phase of a DPAO run: how much the backbone's layers and the exact paths count."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.dpao.examples import Examples
from kgrec_dpao.dpao.selection import is_clear_gain, standard_error
from kgrec_dpao.dpao.weight_heads import Heads, fit_heads
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.item_links import item_links
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.base import Arrays, prefixed
from kgrec_dpao.scoring.embeddings import HasEmbeddings, out_of_fold
from kgrec_dpao.scoring.hop_weights import FOLDS, PREFIX, HopWeights, WeightHead
from kgrec_dpao.scoring.paths import Paths
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.logs import TrainingLog
from kgrec_dpao.training.priors import has_cold_pairs, with_priors
from kgrec_dpao.training.trained import Trained

Kind = Literal["plain", "shared", "per-node"]
FEWEST_USERS = 100  # in validation
_AFFORDABLE_SCORES, _USERS = 2e8, (2000, 16_000)  # how many validation users take part
_USERS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class ReadoutSelection:
    """Fits the shared and the per-node read-out of a trained backbone, and scores them.

    The validation users form two folds. Each is scored with heads that were fitted without it.
    """

    trained: Trained
    valid: HeldOut
    deadline: Deadline
    _fitted: dict[tuple[Kind, int], Heads] = field(default_factory=dict)

    def choose(self, most_complex: Kind) -> tuple[dict[str, Arrays], dict[str, Any]]:
        """The heads of each read-out that was tried, and the run's ``readout_check``.

        The paths take time to serve, so they need a clear gain, except with repeats: there they
        are expected to help, and few validation users could not show it. Weights per node add no
        time to that.
        """
        shared = self.heads("shared")
        scores = {"plain": self._scores({}), "shared": self._scores(shared)}
        options = {"plain": {}, "shared": shared}
        if most_complex == "per-node" and self.deadline.remaining > 0 and self._promises_a_gain():
            options["per-node"] = self.heads("per-node")
            scores["per-node"] = self._scores(options["per-node"])
        gains = scores.get("per-node", scores["shared"]) - scores["shared"]
        kept = "per-node" if gains.mean() > standard_error(gains) else "shared"
        is_likely = self.trained.data.repeats and scores[kept].mean() > scores["plain"].mean()
        kept = kept if is_likely or is_clear_gain(scores[kept], scores["plain"]) else "plain"
        simpler = {"shared": "plain", "per-node": "shared"}
        return options, {
            "kept": kept,
            "users": len(gains),
            "scores": {kind: float(own.mean()) for kind, own in scores.items()},
            "margins": {
                kind: estimate(scores[kind] - scores[other]).margin
                for kind, other in simpler.items()
                if kind in scores
            },
            "weighs": "paths",
        }

    def heads(self, kind: Kind) -> Arrays:
        """As a run stores them."""
        by_fold = [self._fit(kind, fold) for fold in range(FOLDS)]
        user, item = (
            WeightHead(*(np.stack(arrays) for arrays in zip(*side, strict=True)))
            for side in zip(*by_fold, strict=True)
        )
        hops = HopWeights(self._paths, user, item, self._temperature, self._reads_triples)
        return prefixed(PREFIX, hops.heads())

    def _promises_a_gain(self) -> bool:
        """Whether the first fold gains any reward from weights per node. If not, the work ends."""
        rows = (self._examples.folds == 0).nonzero().squeeze(1).split(_USERS_AT_ONCE)
        shared, own = (
            sum(float(heads.rewards(self._examples.take(x), self._states).sum()) for x in rows)
            for heads in (self._fit("shared", 0), self._fit("per-node", 0))
        )
        return bool(distributed.broadcast_value(own > shared))

    def _fit(self, kind: Kind, fold: int) -> Heads:
        if (kind, fold) not in self._fitted:
            fit = self._examples, fold, self._states, kind == "per-node"
            self._fitted[kind, fold] = fit_heads(*fit, self.deadline.share(0.15))
        return self._fitted[kind, fold]

    def _scores(self, heads: Arrays) -> np.ndarray:
        monitor = self.trained.trainer.config.monitor
        scorer = read_with(self.trained, heads).scorer
        return distributed.broadcast_array(self._scored.scores(out_of_fold(scorer), monitor))

    @cached_property
    def _sample(self) -> HeldOut:
        return validation_sample(self.valid, self.trained.data)

    @property
    def _scored(self) -> HeldOut:
        """As many users as there was time to take examples from, since a score costs as much."""
        return self._sample.sample(len(self._examples.folds))

    @cached_property
    def _examples(self) -> Examples:
        data, scorer = self.trained.data, self.trained.scorer
        assert isinstance(scorer, HasEmbeddings)
        # If nobody buys a new item during validation, that must not teach the heads to hide them.
        ranked = (self._paths.known_habits[1][:, 0] > 0) | has_cold_pairs(data, self.valid)
        model = self._paths, scorer.embeddings(), self._temperature
        return Examples.of(*model, self._sample, ranked, self.deadline.share(0.15))

    @cached_property
    def _paths(self) -> Paths:
        data, model = self.trained.data, self.trained.trainer.model
        own_apart = data.repeats and not getattr(model, "is_sequential", False)
        links = item_links(data)
        return Paths(data.histories, links if self._reads_triples else links[:, :0], own_apart)

    @cached_property
    def _states(self) -> Tensor:
        return torch.from_numpy(self._paths.item_states)

    @property
    def _reads_triples(self) -> bool:
        model = self.trained.trainer.model
        return model.needs_triples or model.uses_triples

    @property
    def _temperature(self) -> float:
        return getattr(self.trained.trainer.config, "temperature")  # noqa: B009


def validation_sample(valid: HeldOut, data: TrainingGraph) -> HeldOut:
    return valid.sample(int(np.clip(_AFFORDABLE_SCORES / data.n_items, *_USERS)))


def read_with(trained: Trained, heads: Arrays) -> Trained:
    """The heads have a prior of their own, which replaces those that validation had chosen."""
    if not heads:
        return trained
    scorer = with_priors(trained.scorer, trained.trainer.config, trained.data, {}, heads)
    record: TrainingLog = {**trained.record, "chosen_settings": {}}
    return replace(trained, scorer=scorer, record=record, readout=heads)
