"""Choosing a blend's weights on validation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from kgrec_dpao.evaluation.metrics import cutoff_of, user_metrics
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.models.blend import Blend, BlendScorer, standardised

_USERS, _CANDIDATES, _SCORES_AT_ONCE = 20_000, 100, 1 << 24
_EXPONENTS = [-0.4, -0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 0.4]
_TEMPERATURES = [0.1, 0.15, 0.2, 0.3, 0.5]
# The first weight leaves the linear part alone, and the last the graph model.
_PLAIN = {"weight": [0.0, *(2 ** (step / 2) for step in range(-6, 7)), 1e4]}
_PLAIN["temperature"] = _TEMPERATURES
_BY_GROUP = dict.fromkeys(("graph_popularity", "linear_popularity", "activity"), _EXPONENTS)


def choose_blend(parts: BlendScorer, valid: HeldOut, metric: str) -> tuple[Blend, dict[str, Any]]:
    """The blend, and the validation scores that speak for it.

    Weights by activity and popularity are kept only if they gain a standard error or more.
    """
    judge = _Judge(parts, valid.sample(_USERS), metric)
    plain = judge.climb(Blend(), _PLAIN)
    by_group = judge.climb(plain, _BY_GROUP | _PLAIN)
    gain = estimate(judge(by_group) - judge(plain))
    chosen = by_group if gain.margin is not None and gain.mean > gain.margin / 2 else plain
    tried = {"closed_form": Blend(0), "graph": Blend(1e4), "plain": plain, "chosen": chosen}
    return chosen, {name: float(judge(blend).mean()) for name, blend in tried.items()}


class _Judge:
    """Scores a blend on each user's best items by either part, which makes a try cheap."""

    def __init__(self, parts: BlendScorer, valid: HeldOut, metric: str) -> None:
        pieces = []
        n_chunks = 1 + len(valid.users) * valid.seen.shape[1] // _SCORES_AT_ONCE
        for users in np.array_split(valid.users, min(n_chunks, len(valid.users))):
            graph = parts.graph.score(users)
            linear = standardised(parts.linear.score(users).to(graph))
            barred = torch.zeros_like(graph)
            barred[tuple(map(torch.tensor, valid.seen[users].nonzero()))] = -torch.inf
            count, best = min(_CANDIDATES, graph.shape[1] // 2 + 1), []
            for scores in (linear, graph):
                top = (scores + barred).topk(count)
                best.append(top)
                barred.scatter_(1, top.indices, -torch.inf)
            items = torch.cat([top.indices for top in best], 1)
            is_void = torch.cat([top.values for top in best], 1).isinf()
            sharpened = [
                Blend(temperature=t).sharpened(graph).gather(1, items) for t in _TEMPERATURES
            ]
            pieces.append([items, is_void, linear.gather(1, items), *sharpened])
        items, self._is_void, self._linear, *graphs = map(torch.cat, zip(*pieces, strict=True))
        self._graph = dict(zip(_TEMPERATURES, graphs, strict=True))
        self._activity = parts.activity(np.diff(valid.seen.indptr)[valid.users])
        self._popularity, self._metric = parts.popularity[items], metric
        self._hits = valid.hits(items.numpy(force=True)) & ~self._is_void.numpy(force=True)
        self._n_relevant = np.diff(valid.relevant.indptr)[valid.users]

    def __call__(self, blend: Blend) -> np.ndarray:
        graph, k = self._graph[blend.temperature], cutoff_of(self._metric)
        scores = blend.mix(self._linear, graph, self._activity, self._popularity)
        best = scores.masked_fill_(self._is_void, -torch.inf).topk(min(k, scores.shape[1])).indices
        hits = np.take_along_axis(self._hits, best.numpy(force=True), 1)
        return user_metrics(hits, self._n_relevant, k)[self._metric]

    def climb(self, blend: Blend, options: Mapping[str, Sequence[float]]) -> Blend:
        """Twice over, set each field in turn to its best value."""
        for name in [*options] * 2:
            others = (blend._replace(**{name: value}) for value in options[name])
            blend = max([blend, *others], key=lambda option: self(option).mean())
        return blend
