"""Choosing a blend's weights on validation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kgrec_dpao.evaluation.metrics import cutoff_of, user_metrics
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.ops.ranking import sparse_times_dense
from kgrec_dpao.scoring.blend import Blend, BlendScorer, deviations
from kgrec_dpao.scoring.products import using_product
from kgrec_dpao.scoring.ranking import chunk_size, top_k
from kgrec_dpao.training.clock import Deadline

_FEWEST_USERS, _MOST_USERS, _CANDIDATES = 1000, 20_000, 100
_EXPONENTS = [-0.4, -0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 0.4]
_TEMPERATURES = [0.1, 0.15, 0.2, 0.3, 0.5]
# The first weight leaves the linear part alone, and the last the graph model.
_PLAIN = {"weight": [0.0, *(2 ** (step / 2) for step in range(-6, 7)), 1e4]}
_PLAIN["temperature"] = _TEMPERATURES
_BY_GROUP = dict.fromkeys(("graph_popularity", "linear_popularity", "activity"), _EXPONENTS)


def choose_blend(
    parts: BlendScorer, valid: HeldOut, metric: str, deadline: Deadline
) -> tuple[Blend, dict[str, Any]]:
    """The blend, and the validation scores of it and its alternatives.

    Weights by activity and popularity are kept only if they gain a standard error or more.
    """
    evaluate = _BlendEvaluator(parts, valid, metric, deadline)
    plain = evaluate.optimise(Blend(), _PLAIN)
    by_group = evaluate.optimise(plain, _BY_GROUP | _PLAIN)
    gain = estimate(evaluate(by_group) - evaluate(plain))
    chosen = by_group if gain.margin is not None and gain.mean > gain.margin / 2 else plain
    tried = {"closed_form": Blend(0), "graph": Blend(1e4), "plain": plain, "chosen": chosen}
    return chosen, {name: float(evaluate(blend).mean()) for name, blend in tried.items()}


class _BlendEvaluator:
    """Scores a blend on each user's best items by either part, so that trying one is cheap."""

    def __init__(self, parts: BlendScorer, valid: HeldOut, metric: str, deadline: Deadline) -> None:
        users, pieces = np.random.default_rng(0).permutation(valid.users)[:_MOST_USERS], []
        size = chunk_size(valid.seen.shape[1])
        for start in range(0, len(users), size):
            if start >= _FEWEST_USERS and deadline.remaining <= 0:
                users = users[:start]
                break
            with using_product(sparse_times_dense):
                pieces.append(self._candidates(parts, users[start : start + size], valid))
        items, self._is_void, self._linear, *graphs = map(np.vstack, zip(*pieces, strict=True))
        self._graph = dict(zip(_TEMPERATURES, graphs, strict=True))
        self._activity = parts.activity(parts.linear.histories.sizes[users])
        self._popularity, self._metric = parts.popularity[items], metric
        self._hits = valid.hits(items, users) & ~self._is_void
        self._n_relevant = np.diff(valid.relevant.indptr)[users]

    @staticmethod
    def _candidates(parts: BlendScorer, users: np.ndarray, valid: HeldOut) -> list[np.ndarray]:
        """The candidates, which of them are padding, their linear and their sharpened scores."""
        linear, graph = parts.linear.score(users), parts.graph.score(users)
        linear /= deviations(linear)
        excluded = np.zeros_like(graph)
        excluded[valid.seen[users].nonzero()] = -np.inf
        count, best = min(_CANDIDATES, graph.shape[1] // 2 + 1), []
        for scores in (linear, graph):
            best.append(top_k(scores + excluded, count))
            np.put_along_axis(excluded, best[-1][1], -np.inf, axis=1)
        values, items = map(np.hstack, zip(*best, strict=True))
        terms = [linear, *(Blend(temperature=t).sharpened(graph) for t in _TEMPERATURES)]
        return [items, np.isinf(values), *(np.take_along_axis(x, items, axis=1) for x in terms)]

    def __call__(self, blend: Blend) -> np.ndarray:
        graph, k = self._graph[blend.temperature], cutoff_of(self._metric)
        scores = blend.mix(self._linear, graph, self._activity, self._popularity)
        scores[self._is_void] = -np.inf
        hits = np.take_along_axis(self._hits, top_k(scores, min(k, scores.shape[1]))[1], axis=1)
        return user_metrics(hits, self._n_relevant, k)[self._metric]

    def optimise(self, blend: Blend, options: Mapping[str, Sequence[float]]) -> Blend:
        """Coordinate ascent: two passes that set each field to its best value."""
        for name in [*options] * 2:
            others = (blend._replace(**{name: value}) for value in options[name])
            blend = max([blend, *others], key=lambda option: self(option).mean())
        return blend
