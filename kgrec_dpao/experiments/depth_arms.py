"""The arms of a depth study that start from DPAO's rounds: its variants and its controls."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.dpao.loop import Learned, histogram, learn_depths
from kgrec_dpao.evaluation.breakdown import equal_shares
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.experiments.jobs import Entry, scored, working
from kgrec_dpao.experiments.workers import JobResult, Setup
from kgrec_dpao.graph.sampling import DepthSampler
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import SIDES, TrainedModel
from kgrec_dpao.pipeline.phases import POLICY_SHARE, final_fit, fit_model
from kgrec_dpao.training.checkpoints import Checkpoints

_PROBE_PAIRS, _PROBE_FANOUT = 256, 10


class Arm(NamedTuple):
    about: str
    depths: Callable[[Learned, HeldOut], Tensor] = lambda learned, _: learned.depths
    settings: dict[str, Any] = {}  # noqa: RUF012  (of DPAO; an arm with any has its own rounds)
    exploration: float | None = None


def _learned(learned: Learned, _: HeldOut) -> Tensor:
    return learned.choice.learned.depths if learned.choice else learned.depths


def _best_pair(learned: Learned, _: HeldOut) -> Tensor:
    assert learned.choice
    return learned.choice.fixed.depths


def _sides(model: TrainedModel) -> list[Tensor]:
    """The node numbers of each side that has depths of its own."""
    ranges = dict(zip(SIDES, (model.data.user_nodes, model.data.item_nodes), strict=True))
    return [torch.arange(ranges[side].start, ranges[side].stop) for side in model.depth_sides]


def _shuffled(learned: Learned, valid: HeldOut) -> Tensor:
    depths = _learned(learned, valid).clone()
    for nodes in _sides(learned.model):
        depths[nodes] = depths[nodes[torch.randperm(len(nodes))]]
    return depths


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
    "dpao": Arm("DPAO, with its fallback"),
    "learned": Arm("its learned depths, never falling back", _learned),
    "pair": Arm("the best pair of a user depth and an item depth", _best_pair),
    "shuffled": Arm("the learned depths, shuffled within each type", _shuffled),
    "degree": Arm("a depth for each of four degree groups per type", _by_degree),
    "random": Arm("a random depth for each node", _random, exploration=0.0),
    "redrawn": Arm("random depths, redrawn for each batch", _random, exploration=1.0),
    "held-out-reward": Arm("the held-out reward", _learned, {"reward": "held-out"}),
    "paper-reward": Arm("the paper's reward", _learned, _PAPER),
    "shared-agent": Arm("that with one shared agent", _learned, _PAPER | {"agents": "shared"}),
    "uniform-negatives": Arm(
        "that with uniform negatives", _learned, _PAPER | {"reward_negatives": "uniform"}
    ),
    "hop-cost": Arm("DPAO where a hop must earn 3% of the score", settings={"hop_cost": 0.03}),
}


def run_arm(
    name: str, entry: Entry, seed: int, seconds: float | None, rounds: Checkpoints, setup: Setup
) -> JobResult:
    """Through ``rounds``, the arms of one seed share their first phase."""
    arm, data, valid = ARMS[name], setup.ckg.training_graph(), held_out_part(setup.ckg, "valid")
    plan = (
        replace(entry, dpao=True)
        .given(arm.settings | {"fallback": True})
        .plan()
        .sized_for(data, valid)
    )
    with working(setup, seed, seconds) as job:
        shared = Checkpoints() if arm.settings else rounds
        first = replace(job.share(POLICY_SHARE), checkpoints=shared)
        learned = learn_depths(plan, data, valid, first)
        with torch.random.fork_rng([]):  # so that arms differ by their depths alone
            depths = arm.depths(learned, valid)
        scorer, fitted = final_fit(learned, depths, valid, job, arm.exploration)
        record = learned.record() | fitted.record | {"seconds": job.deadline.elapsed}
        record["depths"] = histogram(depths, learned.model)
        result = scored(setup.ckg, scorer, record, entry.settings["monitor"])
        return _with_edges(result, learned.model, depths)


def run_fixed(
    entry: Entry, depth: int, seed: int, seconds: float | None, setup: Setup
) -> JobResult:
    data, valid = setup.ckg.training_graph(), held_out_part(setup.ckg, "valid")
    plan = replace(entry.given({"depth": depth}).plan().sized_for(data, valid), dpao=None)
    with working(setup, seed, seconds) as job:
        scorer, fitted = fit_model(plan, data, valid, job)
        record = fitted.record | {"seconds": job.deadline.elapsed}
        result = scored(setup.ckg, scorer, record, entry.settings["monitor"])
        model = plan.build(data, job.device)
        return _with_edges(result, model, model.constant_depths())


def _with_edges(result: JobResult, model: TrainedModel, depths: Tensor) -> JobResult:
    """Add how many edges the sampled blocks of one small batch have at these depths."""
    if not isinstance(model, LayeredBackbone):
        return result
    pairs = np.random.default_rng(0).choice(model.data.pairs, _PROBE_PAIRS)
    seeds = torch.from_numpy(pairs + np.array([0, model.data.n_users])).unique().to(depths.device)
    sampler = DepthSampler(depths, [_PROBE_FANOUT] * int(depths.max()))
    edges = sum(block.num_edges() for block in sampler.sample_blocks(model.graph, seeds)[2])
    return JobResult(result.record | {"sampled_edges": edges}, result.arrays)
