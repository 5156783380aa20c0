"""The arms of a depth study that start from DPAO's rounds: its variants and its controls."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.dpao.cost import sampled_edges
from kgrec_dpao.dpao.loop import Learned, histogram
from kgrec_dpao.dpao.phases import (
    chooses_readout,
    final_fit,
    read_with,
    readouts_of,
    select_depths,
    with_readout,
)
from kgrec_dpao.dpao.readouts import Kind, ReadoutSelection
from kgrec_dpao.evaluation.breakdown import equal_shares
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import SIDES, TrainedModel
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.reports.summaries import JobResult, scored
from kgrec_dpao.studies.jobs import working
from kgrec_dpao.studies.workers import Setup
from kgrec_dpao.training.checkpoints import Checkpoints
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import validation_optimism
from kgrec_dpao.training.priors import prior_users
from kgrec_dpao.training.trained import Trained, fit_at_depths

HOP_COSTS = (0.01, 0.03, 0.1)  # of the frontier
ReadoutRule = Literal["chosen", "plain", "shared", "per-node", "shuffled"]


def _kept(learned: Learned, _: HeldOut) -> Tensor:
    return learned.depths


class Arm(NamedTuple):
    about: str
    depths: Callable[[Learned, HeldOut], Tensor] = _kept
    settings: dict[str, Any] = {}  # noqa: RUF012  (of DPAO; an arm with any has its own rounds)
    exploration: float | None = None
    readout: ReadoutRule = "plain"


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
    "shared": Arm("the best shared read-out: layer weights per type", readout="shared"),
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
        trained = final_fit(learned, depths, valid, shared if is_dpaos else job, arm.exploration)
        trained = _read(trained, arm.readout, learned, valid, job)
        record = learned.record() | trained.record | {"seconds": job.deadline.elapsed}
        record["depths"] = histogram(depths, learned.model)
        return _scored(trained, record, setup)


def _read(
    trained: Trained, rule: ReadoutRule, learned: Learned, valid: HeldOut, job: Job
) -> Trained:
    """Each rule's weights come with priors of their own."""
    if rule == "chosen":
        return with_readout(trained, learned.config, valid, job)
    if rule == "plain" or not chooses_readout(learned.config, trained.trainer, valid):
        return trained
    readouts = readouts_of(trained)
    selection = ReadoutSelection(readouts, valid, trained.record["chosen_settings"])
    kind: Kind = "per-node"
    if rule == "shared":  # equal weights are one of the shared read-outs, and may be the best
        users = valid.sample(prior_users(trained.data)).users
        scores = selection.cross_validate("shared", users, job.deadline.share(0.6))
        kind = max(scores, key=lambda kind: scores[kind].mean())
    fitted = selection.fit(kind, valid.users, job.deadline)[-1]
    if rule != "shuffled":
        return read_with(trained, readouts, fitted.arrays, fitted.priors)
    weights = readouts.weights(fitted.arrays)
    assert weights is not None
    weights = _shuffled(weights, learned.model)
    return replace(trained, scorer=readouts.scorer(weights, selection.priors_for(weights)))


def run_fixed(
    plan: Plan, pair: tuple[int, int], seed: int, seconds: float | None, setup: Setup
) -> JobResult:
    """A run without DPAO, with one depth for all users and one for all items."""
    data, valid = setup.ckg.training_graph(), held_out_part(setup.ckg, "valid")
    plan = replace(plan.given({"depth": max(pair)}).sized_for(data, valid), dpao=None)
    with working(setup, seed, seconds) as job:
        trainer = plan.trainer(data, job.device)
        trained = fit_at_depths(trainer, trainer.model.paired_depths(*pair), data, valid, job)
        return _scored(trained, {**trained.record, "seconds": job.deadline.elapsed}, setup)


def _scored(trained: Trained, record: Mapping[str, Any], setup: Setup) -> JobResult:
    model, metric = trained.trainer.model, trained.trainer.config.monitor
    result = scored(setup.ckg, trained.scorer, record, metric)
    valid = held_out_part(setup.ckg, "valid").sample(prior_users(trained.data))
    with_priors = float(valid.scores(trained.scorer, metric).mean())
    own = {"valid": with_priors - validation_optimism(record)}
    if isinstance(model, LayeredBackbone):
        own["sampled_edges"] = sampled_edges(model, trained.depths)
    return JobResult(result.record | own, result.arrays)
