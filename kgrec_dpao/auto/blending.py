"""Choosing a blend's weights on validation, and scoring it on users who had no say in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kgrec_dpao.auto.contest import Contest
from kgrec_dpao.evaluation.metrics import cutoff_of, unweighted, user_metrics
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.ops.ranking import bulk_product
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.blend import CLOSED_FORM, GRAPH, Blend, FirstStage
from kgrec_dpao.scoring.candidates import deviations
from kgrec_dpao.scoring.histories import with_histories
from kgrec_dpao.scoring.products import using_product
from kgrec_dpao.scoring.ranking import chunk_size, top_k
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.coordinate_search import CoordinateSearch, Values, gains
from kgrec_dpao.training.timed_scores import USERS_AT_ONCE

_MOST_USERS, _CANDIDATES = 20_000, 100
_GATHERING_SHARE = 0.4
_EXPONENTS = [-0.4, -0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 0.4]
_TEMPERATURES = [0.1, 0.15, 0.2, 0.3, 0.5, 1.5]  # the last is for scores that are no cosines
# The first weight leaves the closed-form model alone, and the last the graph model.
_WEIGHTS = [0.0, *(2 ** (step / 2) for step in range(-6, 7)), 1e4]
_PLAIN = {"weight": _WEIGHTS, "temperature": _TEMPERATURES}
_BY_GROUP = dict.fromkeys(("graph_popularity", "linear_popularity", "activity"), _EXPONENTS)


def choose_blend(first: FirstStage, contest: Contest, deadline: Deadline) -> tuple[Blend, Scorer]:
    """The blend, and a scorer for validation: it has the weights that the other users chose."""
    lists = _Shortlists(first, contest, deadline.share(_GATHERING_SHARE))
    blend = lists.best(np.arange(len(lists.users)), deadline.share(1 / 2))
    others = (np.flatnonzero(lists.users % 2 != fold) for fold in range(2))
    folds = [lists.best(rows, deadline.share(1 / (2 - n))) for n, rows in enumerate(others)]
    histories = contest.valid.histories
    scorers = [with_histories(replace(first, blend=own), histories) for own in folds]
    return blend, _CrossFitted(first, scorers)


@dataclass(frozen=True, eq=False)
class _CrossFitted(Scorer):
    first: FirstStage
    folds: Sequence[Scorer]  # for the even users, and for the odd ones

    def score(self, users: np.ndarray) -> np.ndarray:
        scores = np.empty((len(users), self.first.n_items), dtype=np.float32)
        for number, fold in enumerate(self.folds):
            if (rows := users % 2 == number).any():
                scores[rows] = fold.score(users[rows])
        return scores


class _Shortlists:
    """Each user's best items by either model, on which a blend is cheap to try."""

    def __init__(self, first: FirstStage, contest: Contest, deadline: Deadline) -> None:
        users, valid, pieces = contest.users[:_MOST_USERS], contest.valid, []
        size = chunk_size(first.n_items)
        for start in range(0, len(users), size):
            if start >= USERS_AT_ONCE and deadline.remaining <= 0:
                users = users[:start]
                break
            with using_product(bulk_product):
                pieces.append(_shortlists(first, users[start : start + size], valid))
        items, self._is_void, self._linear, *graphs = map(np.vstack, zip(*pieces, strict=True))
        self.users, self._graph = users, dict(zip(_TEMPERATURES, graphs, strict=True))
        histories = first.known if valid.histories is None else valid.histories
        self._activity = first.activity(histories.sizes[users])
        self._popularity, self._metric = first.popularity[items], unweighted(contest.metric)
        self._hits = valid.hits(items, users) & ~self._is_void
        self._n_relevant = np.diff(valid.relevant.indptr)[users]

    def best(self, rows: np.ndarray, deadline: Deadline) -> Blend:
        """For those users. Weights by activity and popularity must gain a standard error."""
        if len(rows) == 0:
            return Blend()

        def score(values: Values) -> np.ndarray:
            return self._scores(Blend(**values), rows)

        search = CoordinateSearch(score, Deadline.after(None), errors=0)
        search.try_each([{"weight": weight} for weight in _WEIGHTS])  # however late it is
        search.deadline = deadline

        def optimised(options: Mapping[str, Sequence[float]]) -> Values:
            for name in [*options] * 2:
                search.try_each([{name: value} for value in options[name]])
            return search.chosen

        plain = optimised({"temperature": _TEMPERATURES} | _PLAIN)
        by_group = optimised(_BY_GROUP | _PLAIN)
        return Blend(**(by_group if gains(score(by_group), score(plain)) else plain))

    def _scores(self, blend: Blend, rows: np.ndarray) -> np.ndarray:
        graph, k = self._graph[blend.temperature][rows], cutoff_of(self._metric)
        scores = blend.mix(self._linear[rows], graph, self._activity[rows], self._popularity[rows])
        scores[self._is_void[rows]] = -np.inf
        best = top_k(scores, min(k, scores.shape[1]))[1]
        hits = np.take_along_axis(self._hits[rows], best, axis=1)
        return user_metrics(hits, self._n_relevant[rows], k)[self._metric]


def _shortlists(first: FirstStage, users: np.ndarray, valid: HeldOut) -> list[np.ndarray]:
    """The items, which of them are padding, their standardised and their sharpened scores."""
    parts = (with_histories(first.parts[name], valid.histories) for name in (CLOSED_FORM, GRAPH))
    linear, graph = (part.score(users) for part in parts)
    linear /= deviations(linear)
    excluded = np.zeros_like(graph)
    excluded[valid.seen[users].nonzero()] = -np.inf
    count, best = min(_CANDIDATES, graph.shape[1] // 2 + 1), []
    for scores in (linear, graph):
        best.append(top_k(scores + excluded, count))
        excluded[np.arange(len(users))[:, None], best[-1][1]] = -np.inf
    values, items = map(np.hstack, zip(*best, strict=True))
    terms = [linear, *(Blend(temperature=t).sharpened(graph) for t in _TEMPERATURES)]
    return [items, np.isinf(values), *(np.take_along_axis(x, items, axis=1) for x in terms)]
