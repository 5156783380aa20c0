"""Depth selection: on validation, the learned depths against the best fixed pair."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.models.base import SIDES, TrainedModel
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.clock import Deadline

Evaluator = Callable[[Tensor], np.ndarray]  # from depths to each validation user's score
_MOVED_SHARES = (1.0, 0.3, 0.1)  # of the nodes whose agent prefers another depth


class Candidate(NamedTuple):
    depths: Tensor
    scores: np.ndarray
    worth: float  # the mean score, less the cost of the hops


@dataclass(frozen=True)
class Choice:
    pair: tuple[int, int]
    fixed: Candidate
    learned: Candidate
    pair_scores: dict[tuple[int, int], float]

    @property
    def keeps_learned(self) -> bool:
        return self.learned.worth > self.fixed.worth

    def state(self) -> State:
        candidates = [(c.depths, c.scores.tolist(), c.worth) for c in (self.fixed, self.learned)]
        return {"pair": self.pair, "candidates": candidates, "pairs": [*self.pair_scores.items()]}

    @classmethod
    def restore(cls, state: State, device: torch.device) -> "Choice":
        fixed, learned = (
            Candidate(depths.to(device), np.array(scores), worth)
            for depths, scores, worth in state["candidates"]
        )
        scores = {(user, item): score for (user, item), score in state["pairs"]}
        return cls(tuple(state["pair"]), fixed, learned, scores)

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
    model: TrainedModel, values: Tensor, evaluate: Evaluator, hop_cost: float, deadline: Deadline
) -> Choice:
    """Find the best pair, then the best way to follow the agents' (nodes, depths) ``values``.

    A node leaves the pair's depth only if its advantage is among the clearest, and validation
    says how many those are. Past the deadline, the best so far stands.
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
    pair = max(fixed, key=lambda pair: fixed[pair].worth)

    learned, base = tried(values.argmax(1) + 1), fixed[pair]
    for nodes in (model.data.user_nodes, model.data.item_nodes):
        best_so_far = base
        for depths in _departures(base.depths, values, nodes):
            if deadline.remaining <= 0:
                break
            candidate = tried(depths)
            learned = max(learned, candidate, key=lambda candidate: candidate.worth)
            best_so_far = max(best_so_far, candidate, key=lambda candidate: candidate.worth)
        base = best_so_far
    scores = {pair: float(candidate.scores.mean()) for pair, candidate in fixed.items()}
    return Choice(pair, fixed[pair], learned, scores)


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
