"""Depth selection: on validation, the learned depths against the fixed pairs.

The more complex choice needs a clear gain. Among choices that tie, the cheapest is kept.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.dpao.cost import sampled_edges
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import SIDES, TrainedModel
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.clock import Deadline

Evaluator = Callable[[Tensor], np.ndarray]  # from depths to each validation user's score
_MOVED_SHARES = (1.0, 0.3, 0.1)  # of the nodes whose agent prefers another depth
_TIE = 0.005  # the most of the score that a cheaper choice may lose, if that is within noise
_CLEAR_SAVING = 0.8  # learned depths that only tie may cost at most this share of the pair's edges


class Candidate(NamedTuple):
    depths: Tensor
    scores: np.ndarray
    worth: float  # the mean score, less the cost of the hops

    @property
    def net_scores(self) -> np.ndarray:
        return self.scores * (self.worth / (self.scores.mean() or 1))

    def ties_with(self, best: "Candidate") -> bool:
        losses = best.net_scores - self.net_scores
        return bool(losses.mean() <= min(_TIE * best.worth, standard_error(losses)))


def is_clear_gain(scores: np.ndarray, others: np.ndarray) -> bool:
    """Whether users' ``scores`` beat their ``others`` beyond the 95% margin."""
    gain = estimate(scores - others)
    return gain.margin is not None and gain.mean > gain.margin


@dataclass(frozen=True)
class Choice:
    pair: tuple[int, int]
    fixed: Candidate
    learned: Candidate
    pair_scores: dict[tuple[int, int], float]
    keeps_learned: bool

    def state(self) -> State:
        candidates = [(c.depths, c.scores.tolist(), c.worth) for c in (self.fixed, self.learned)]
        pairs, kept = [*self.pair_scores.items()], self.keeps_learned
        return {"pair": self.pair, "candidates": candidates, "pairs": pairs, "keeps_learned": kept}

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "Choice":
        fixed, learned = (
            Candidate(depths.to(device), np.array(scores), worth)
            for depths, scores, worth in state["candidates"]
        )
        scores = {(user, item): score for (user, item), score in state["pairs"]}
        kept = state.get("keeps_learned", learned.worth > fixed.worth)  # older checkpoints' rule
        return cls(tuple(state["pair"]), fixed, learned, scores, kept)

    def record(self) -> dict[str, Any]:
        return {
            "kept": "learned" if self.keeps_learned else "fixed",
            "pair": dict(zip(SIDES, self.pair, strict=True)),
            "fixed_score": float(self.fixed.scores.mean()),
            "learned_score": float(self.learned.scores.mean()),
            "margin": estimate(self.learned.scores - self.fixed.scores).margin,
            "pairs": [
                {"user": user, "item": item, "score": score}
                for (user, item), score in sorted(self.pair_scores.items())
            ],
        }


def choose(
    model: TrainedModel,
    values: Tensor,
    evaluate: Evaluator,
    hop_cost: float,
    deadline: Deadline,
    gave_up: bool = False,
) -> Choice:
    """Find the pair, then the best way to follow the agents' (nodes, depths) ``values``.

    A node leaves the pair's depth only if its advantage is among the clearest, and validation
    says how many those are. Past the deadline, the best so far stands. Agents that ``gave_up``
    get one try, with all their depths.
    """

    def tried(depths: Tensor) -> Candidate:
        scores = evaluate(depths)
        sides = depths.float().tensor_split([model.data.n_users])
        hops = sum(float(side.mean()) for side in sides) / 2
        return Candidate(depths, scores, float(scores.mean()) * (1 - hop_cost * hops))

    fixed = {}
    for pair in depth_pairs(model):
        fixed[pair] = tried(model.paired_depths(*pair))
        if deadline.remaining <= 0:
            break
    best = max(fixed.values(), key=lambda candidate: candidate.worth)
    costs = {key: _cost(model, own.depths) for key, own in fixed.items() if own.ties_with(best)}
    pair = min(costs, key=lambda pair: (costs[pair], sum(pair)))

    learned, base = tried(values.argmax(1) + 1), fixed[pair]
    for nodes in () if gave_up else (model.data.user_nodes, model.data.item_nodes):
        best_so_far = base
        for depths in _departures(base.depths, values, nodes):
            if deadline.remaining <= 0:
                break
            candidate = tried(depths)
            learned = max(learned, candidate, key=lambda candidate: candidate.worth)
            best_so_far = max(best_so_far, candidate, key=lambda candidate: candidate.worth)
        base = best_so_far
    scores = {pair: float(candidate.scores.mean()) for pair, candidate in fixed.items()}
    is_kept = is_clear_gain(learned.net_scores, best.net_scores) or (
        learned.ties_with(best) and _cost(model, learned.depths) < _CLEAR_SAVING * costs[pair]
    )
    return Choice(pair, fixed[pair], learned, scores, is_kept)


def depth_pairs(model: TrainedModel) -> list[tuple[int, int]]:
    """Every (user, item) pair of depths, the deep ones first: they are the likelier best."""
    deepest = model.max_depth
    options = [range(deepest, 0, -1) if side in model.depth_sides else [deepest] for side in SIDES]
    return sorted(product(options[0], options[1]), key=sum, reverse=True)


def _departures(base: Tensor, values: Tensor, nodes: range) -> Iterator[Tensor]:
    """``base``, with ever fewer of ``nodes`` moved to their agent's depth."""
    own = slice(nodes.start, nodes.stop)
    best, greedy = values[own].max(1)
    advantage = best - values[own].gather(1, base[own, None] - 1).squeeze(1)
    order = advantage.argsort(descending=True, stable=True)
    n_willing = int(torch.count_nonzero(advantage))
    for count in sorted({int(share * n_willing) for share in _MOVED_SHARES} - {0}, reverse=True):
        depths = base.clone()
        depths[own][order[:count]] = greedy[order[:count]] + 1
        yield depths


def _cost(model: TrainedModel, depths: Tensor) -> float:
    """The sampled edges; for a model without blocks, the hops."""
    if isinstance(model, LayeredBackbone) and not model.why_not_sampled:
        return distributed.broadcast_value(sampled_edges(model, depths))
    return float(depths.sum())


def standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0.0
