"""The arms of a depth study that start from DPAO's rounds: its variants and its controls."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.dpao.cost import sampled_edges
from kgrec_dpao.dpao.loop import Learned, histogram
from kgrec_dpao.dpao.phases import chooses_readout, final_fit, select_depths, tried_readouts
from kgrec_dpao.dpao.readouts import Kind, ReadoutSelection, read_with, validation_sample
from kgrec_dpao.evaluation.breakdown import equal_shares
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import SIDES, TrainedModel
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.reports.summaries import JobResult, scored
from kgrec_dpao.scoring.embeddings import hop_weights_of, with_hop_weights
from kgrec_dpao.scoring.hop_weights import HopWeights
from kgrec_dpao.studies.jobs import working
from kgrec_dpao.studies.workers import Setup
from kgrec_dpao.training.checkpoints import Checkpoints
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.trained import Trained, fit_at_depths

HOP_COSTS = (0.01, 0.03, 0.1)  # of the frontier
ReadoutRule = Literal["chosen", "shared", "per-node", "shuffled"]


def _kept(learned: Learned, _: HeldOut) -> Tensor:
    return learned.depths


class Arm(NamedTuple):
    about: str
    depths: Callable[[Learned, HeldOut], Tensor] = _kept
    settings: dict[str, Any] = {}  # noqa: RUF012  (of DPAO; an arm with any has its own rounds)
    exploration: float | None = None
    readout: ReadoutRule = "shared"


def _learned(learned: Learned, _: HeldOut) -> Tensor:
    return learned.choice.learned.depths if learned.choice else learned.depths


def _best_pair(learned: Learned, _: HeldOut) -> Tensor:
    assert learned.choice
    return learned.choice.fixed.depths


def _sides(model: TrainedModel) -> list[Tensor]:
    """The node numbers of each side that has depths of its own."""
    ranges = dict(zip(SIDES, (model.data.user_nodes, model.data.item_nodes), strict=True))
    return [torch.arange(ranges[side].start, ranges[side].stop) for side in model.depth_sides]


def _shuffled(rows: Tensor, model: TrainedModel) -> Tensor:
    """The nodes' ``rows``, shuffled within each type, always in the same way."""
    rows, generator = rows.clone(), torch.Generator().manual_seed(0)
    for nodes in _sides(model):
        rows[nodes] = rows[nodes[torch.randperm(len(nodes), generator=generator)]]
    return rows


def _shuffled_depths(learned: Learned, _: HeldOut) -> Tensor:
    return _shuffled(learned.depths, learned.model)


def _random(learned: Learned, _: HeldOut) -> Tensor:
    model, depths = learned.model, learned.model.constant_depths()
    for nodes in _sides(model):
        depths[nodes] = torch.randint(1, model.max_depth + 1, nodes.shape).to(depths)
    return depths


def _by_degree(learned: Learned, valid: HeldOut) -> Tensor:
    """From the best pair, each group in turn takes the depth that validation likes best."""
    model, evaluate, depths = learned.model, learned.evaluator(valid), _best_pair(learned, valid)
    ends = model.data.pairs + np.array([0, model.data.n_users])
    degrees = np.bincount(ends.ravel(), minlength=len(depths))
    for nodes in _sides(model):
        groups = torch.from_numpy(equal_shares(degrees[nodes.numpy()]))
        for members in (nodes[groups == group].to(depths.device) for group in groups.unique()):
            options = [depths.index_fill(0, members, d) for d in range(1, model.max_depth + 1)]
            depths = max(options, key=lambda option: evaluate(option).mean())
    return depths


_PAPER = {"reward": "paper"}
ARMS = {
    "dpao": Arm("DPAO, with what validation selects", readout="chosen"),
    "learned": Arm(
        "its depths and weights per node, never falling back", _learned, readout="per-node"
    ),
    "pair": Arm("the selected pair of a user depth and an item depth", _best_pair),
    "shared": Arm("its depths, with the best weights that all nodes share"),
    "shuffled": Arm("its actions, shuffled within each type", _shuffled_depths, readout="shuffled"),
    "degree": Arm("a depth for each of four degree groups per type", _by_degree),
    "random": Arm("a random depth for each node", _random, exploration=0.0),
    "redrawn": Arm("random depths, redrawn for each batch", _random, exploration=1.0),
    "held-out-reward": Arm("the held-out reward", _learned, {"reward": "held-out"}),
    "paper-reward": Arm("the paper's reward", _learned, _PAPER),
    "shared-agent": Arm("that with one shared agent", _learned, _PAPER | {"agents": "shared"}),
    "uniform-negatives": Arm(
        "that with uniform negatives", _learned, _PAPER | {"reward_negatives": "uniform"}
    ),
    "hop-cost": Arm(
        "DPAO where a hop must earn 3% of the score", settings={"hop_cost": 0.03}, readout="chosen"
    ),
}


def hop_cost_arm(hop_cost: float) -> Arm:
    return ARMS["hop-cost"]._replace(settings={"hop_cost": hop_cost})


def run_arm(
    arm: Arm, plan: Plan, seed: int, seconds: float | None, rounds: Checkpoints, setup: Setup
) -> JobResult:
    """Through ``rounds``, the arms of one seed share their first phase, and DPAO's final fit."""
    data, valid = setup.ckg.training_graph(), held_out_part(setup.ckg, "valid")
    plan = plan.given(arm.settings | {"fallback": True}).sized_for(data, valid)
    with working(setup, seed, seconds) as job:
        shared = replace(job, checkpoints=Checkpoints() if arm.settings else rounds)
        learned = select_depths(plan, data, valid, shared)
        with torch.random.fork_rng([]):  # so that arms differ by their depths alone
            depths = arm.depths(learned, valid)
        is_dpaos = arm.exploration is None and depths.equal(learned.depths)
        own = shared if is_dpaos else job
        trained = final_fit(learned, depths, valid, own, arm.exploration)
        is_control = arm.readout == "shared" and not is_dpaos
        most = _shared(learned.config.layer_weights) if is_control else learned.config.layer_weights
        trained, score = _read(trained, arm.readout, most, valid, own)
        record = learned.record() | trained.record | {"seconds": job.deadline.elapsed}
        record["depths"] = histogram(depths, learned.model)
        return _scored(trained, record, score, setup)


def _shared(most_complex: Kind) -> Kind:
    """A control gets the same paths as DPAO, with one set of weights for all nodes."""
    return "plain" if most_complex == "plain" else "shared"


def _read(
    trained: Trained, rule: ReadoutRule, most_complex: Kind, valid: HeldOut, job: Job
) -> tuple[Trained, float | None]:
    """With the rule's read-out, and its validation score if that is known."""
    trained, heads = tried_readouts(trained, most_complex, valid, job)
    if not heads:
        return trained, None
    kind, scores = (trained.record["readout_check"][key] for key in ("kept", "scores"))
    if rule == "shared":  # no weight on any path is one of the shared read-outs
        kind = max("plain", "shared", key=scores.get)
    elif rule == "per-node":
        kind = rule
        heads[kind] = heads.get(kind) or ReadoutSelection(trained, valid, job.deadline).heads(kind)
    if (rule, kind) != ("shuffled", "per-node"):
        return read_with(trained, heads[kind]), scores.get(kind)
    own, trained = (read_with(trained, heads[key]) for key in ("per-node", "shared"))
    hops = _Shuffled(**vars(hop_weights_of(trained.scorer)), own=hop_weights_of(own.scorer))
    return replace(trained, scorer=with_hop_weights(trained.scorer, hops)), None


@dataclass(frozen=True, eq=False)
class _Shuffled(HopWeights):
    """The shared weights and prior, plus how far another node's ``own`` are from their mean."""

    own: Any = field(kw_only=True)

    def weights_of_users(self, states: np.ndarray) -> np.ndarray:
        return self.user(states) + _departures(self.own.weights_of_users(states))

    @cached_property
    def weights_of_items(self) -> np.ndarray:
        return self.item(self.paths.item_states) + _departures(self.own.weights_of_items)


def _departures(weights: np.ndarray) -> np.ndarray:
    moved = np.random.default_rng(0).permutation(weights - weights.mean(1, keepdims=True), axis=1)
    moved[:, :, -1] = 0  # the prior is no action
    return moved


def run_fixed(
    plan: Plan, pair: tuple[int, int], seed: int, seconds: float | None, setup: Setup
) -> JobResult:
    """A run without DPAO, with one depth for all users and one for all items."""
    data, valid = setup.ckg.training_graph(), held_out_part(setup.ckg, "valid")
    most_complex = _shared(plan.settings()["layer_weights"])
    plan = replace(plan.given({"depth": max(pair)}).sized_for(data, valid), dpao=None)
    with working(setup, seed, seconds) as job:
        trainer = plan.trainer(data, job.device)
        depths = trainer.model.paired_depths(*pair)
        has_readout = chooses_readout(most_complex, trainer, valid)
        trained = fit_at_depths(trainer, depths, data, valid, job, before_readout=has_readout)
        trained, score = _read(trained, "shared", most_complex, valid, job)
        return _scored(trained, {**trained.record, "seconds": job.deadline.elapsed}, score, setup)


def _scored(
    trained: Trained, record: Mapping[str, Any], valid: float | None, setup: Setup
) -> JobResult:
    model, metric = trained.trainer.model, trained.trainer.config.monitor
    cpu_seconds = time.process_time()  # a job has a process of its own
    result = scored(setup.ckg, trained.scorer, record, metric, by_novelty=False)
    if valid is None:
        sample = validation_sample(held_out_part(setup.ckg, "valid"), trained.data)
        valid = float(sample.scores(trained.scorer, metric).mean())
    own = {"valid": valid, "cpu_seconds": cpu_seconds}
    if isinstance(model, LayeredBackbone):
        own["sampled_edges"] = sampled_edges(model, trained.depths)
    return JobResult(result.record | own, result.arrays)
