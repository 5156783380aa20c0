"""Fitting ``auto``'s second stage on pairs that the first stage has never seen.

One forest learns from earlier dates, where there are any, with the cheap models fitted again as of
each. Another corrects it on the validation part, where the costly models have their say too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch

from kgrec_dpao.auto.contest import Contest
from kgrec_dpao.auto.examples import Examples
from kgrec_dpao.auto.logs import SecondStageLog
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.scoring.reranking import RerankingScorer
from kgrec_dpao.scoring.trees import Forest, joined
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.coordinate_search import gains
from kgrec_dpao.training.timed_scores import Scores

FEWEST_USERS = 100  # with a held-out item among their candidates
_MOST_USERS, _ENOUGH_HELD_BACK, _FOLDS = 40_000, 4000, 4
# With less time than this, each of several folds would get hardly any trees.
_SHORT_SECONDS, _FEW_HELD_BACK = 20, 1000
_EARLIER_USERS, _USERS_PER_DATE = 25_000, 5000
_LEAST_SECONDS, _SECONDS_PER_USER = 5, 0.004  # for both forests on two cores, roughly
_TREE_COUNTS = (15, 50, 100, 150)
_RATE, _EARLIER_RATE = 0.1, 0.2  # several dates bear larger steps, which take half the trees
# Each is of the time that is then left.
_GATHERING_SHARE, _CHECKING_SHARE = 0.5, 0.55
# For the first forest, and of that for its dates. They gain more than trees, once there are some.
_EARLIER_SHARES, _RUSHED_SHARES = (0.7, 0.6), (0.95, 0.3)
_PARAMETERS = {
    "objective": "lambdarank",
    "lambdarank_truncation_level": 20,
    "num_leaves": 16,  # a bit for each, in two bytes
    "min_data_in_leaf": 100,
    "lambda_l2": 10.0,
    "feature_fraction": 0.5,
    "extra_trees": True,  # random thresholds, which carry over to the refitted models better
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
Stages = tuple[RerankingScorer, HeldOut]  # as of some date, with what came next


class SecondStage(NamedTuple):
    trees: str | None  # None where they gain too little
    log: SecondStageLog
    scores: Scores  # of users who were held back from the trees that ranked for them


class _Trees(NamedTuple):
    text: str
    size: int
    predictions: np.ndarray  # for validation's examples, from trees that did not learn from them


def ranker_seconds(dates: int, valid: HeldOut) -> float:
    """The time for all of the trees, with that many earlier dates."""
    users = min(_EARLIER_USERS, dates * min(len(valid.users), _USERS_PER_DATE))
    return _LEAST_SECONDS + _SECONDS_PER_USER * users


def fit_second_stage(
    stages: RerankingScorer,
    contest: Contest,
    deadline: Deadline,
    earlier: Iterable[Stages] | None = None,
    is_rushed: bool = False,
) -> SecondStage | None:
    """Fit the trees and test them against the first stage. None with too little data or time.

    They are kept only if they gain more than a standard error. In a rush the earlier dates get all
    the time, since one forest gains more than the beginnings of two.
    """
    import_module("lightgbm")  # now, or its seconds would come out of the first forest's share
    gathering = deadline.share(_GATHERING_SHARE / (1 if earlier is None else 2))
    most = _ENOUGH_HELD_BACK if is_rushed else _MOST_USERS
    examples = Examples.gathered(stages, contest.valid, most, gathering)
    if len(np.unique(examples.pairs.users[examples.labels])) < FEWEST_USERS:
        return None
    has_short_folds = deadline.remaining <= _SHORT_SECONDS and not is_rushed
    judge = _Judge(examples, contest, _FEW_HELD_BACK if has_short_folds else _ENOUGH_HELD_BACK)
    of_the_rest, for_dates = _RUSHED_SHARES if is_rushed else _EARLIER_SHARES
    until = deadline.share(of_the_rest)
    dates = _gather_dates(earlier or (), examples.names, until.share(for_dates))
    first = _of_earlier_dates(dates, judge, until)
    second = _Trees("", 0, first.predictions)
    if not (is_rushed and dates):
        second = _of_validation(replace(examples, priors=first.predictions), judge, deadline)
    scores = judge.scores(second.predictions)
    blend, reranked = judge.scores(examples.priors)[contest.metric], scores[contest.metric]
    log: SecondStageLog = {
        "kept": gains(reranked, blend),
        "blend_score": float(blend.mean()),
        "score": float(reranked.mean()),
        "margin": estimate(reranked - blend).margin,
        "users": len(examples.users),
        "held_back_users": len(blend),
        "trees": first.size + second.size,
        "earlier_dates": len(dates) if first.size else 0,
    }
    return SecondStage(joined(first.text, second.text) if log["kept"] else None, log, scores)


class _Judge:
    """A cross-validation over users, which ends once enough of them have been held back."""

    def __init__(self, examples: Examples, contest: Contest, enough: int) -> None:
        self.examples, self._contest, n_users = examples, contest, len(examples.users)
        self.folds = np.arange(n_users) * _FOLDS // n_users  # in the contest's order
        self.n_folds = min(_FOLDS, -(-enough * _FOLDS // n_users))

    def scores(self, predictions: np.ndarray) -> Scores:
        ks, held_back = self._contest.cutoffs, self.folds < self.n_folds
        lists = self.examples.lists(predictions, max(ks))[held_back]
        return self._contest.valid.metrics(lists, ks, self.examples.users[held_back])

    def best_count(self, by_count: dict[int, np.ndarray], priors: np.ndarray) -> int:
        """Of trees; none unless they gain a standard error on the ``priors``."""
        metric = self._contest.metric
        scores = {count: self.scores(own)[metric] for count, own in by_count.items()}
        count = max(scores, key=lambda count: scores[count].mean())
        return count if gains(scores[count], self.scores(priors)[metric]) else 0


def _gather_dates(
    earlier: Iterable[Stages], names: list[str], deadline: Deadline
) -> list[Examples]:
    dates, began = list[Examples](), deadline.elapsed
    for stages, task in earlier:
        if len(task.users) >= FEWEST_USERS:
            dates.append(Examples.gathered(stages, task, _USERS_PER_DATE, deadline, names))
        has_enough = sum(len(date.users) for date in dates) >= _EARLIER_USERS
        if has_enough or deadline.remaining < (deadline.elapsed - began) / (2 * len(dates) or 1):
            break
    return [date for date in dates if date.labels.any()]


def _of_earlier_dates(dates: Sequence[Examples], judge: _Judge, deadline: Deadline) -> _Trees:
    examples = judge.examples
    if not dates:
        return _Trees("", 0, examples.priors)
    everyone = [(date, np.ones(len(date.users), bool)) for date in dates]
    booster = _fit(everyone, deadline, rate=_EARLIER_RATE)
    by_count = _predictions(booster, examples, slice(None))
    if count := judge.best_count(by_count, examples.priors):
        return _first_trees(booster, count, by_count[count])
    return _Trees("", 0, examples.priors)


def _of_validation(examples: Examples, judge: _Judge, deadline: Deadline) -> _Trees:
    checking = deadline.share(_CHECKING_SHARE)
    by_count = {count: examples.priors.copy() for count in _TREE_COUNTS}
    for fold in range(judge.n_folds):
        until = checking.share(1 / (judge.n_folds - fold))
        booster = _fit([(examples, judge.folds != fold)], until)
        rows = (judge.folds == fold)[examples.pairs.users]
        for count, scores in _predictions(booster, examples, rows).items():
            by_count[count][rows] = scores
    if not (count := judge.best_count(by_count, examples.priors)):
        return _Trees("", 0, examples.priors)
    final = _fit([(examples, judge.folds >= 0)], deadline, count)
    is_whole = final.current_iteration() >= min(count, booster.current_iteration())
    return _first_trees(final if is_whole else booster, count, by_count[count])


def _first_trees(booster: Any, count: int, predictions: np.ndarray) -> _Trees:
    text = booster.model_to_string(num_iteration=count)
    return _Trees(text, min(count, booster.current_iteration()), predictions)


def _predictions(
    booster: Any, examples: Examples, rows: np.ndarray | slice
) -> dict[int, np.ndarray]:
    """By the number of trees."""
    features, priors = examples.features[rows], examples.priors[rows]
    return {
        count: priors + Forest(booster.model_to_string(num_iteration=count)).predict(features)
        for count in _TREE_COUNTS
    }


def _fit(
    parts: Sequence[tuple[Examples, np.ndarray]],
    deadline: Deadline,
    n_trees: int | None = None,
    rate: float = _RATE,
) -> Any:
    """LightGBM's LambdaRank on the marked users, for as many trees as there is time for.

    A user with repeats also gives a list without them, since new items seldom reach the top.
    """
    import lightgbm

    tables = []
    for examples, users in parts:
        owners, own = examples.pairs.users, users[examples.pairs.users]
        with_repeats = np.bincount(owners, ~examples.is_new, len(users))[owners] > 0
        for rows in map(examples.with_a_hit, (own, own & examples.is_new & with_repeats)):
            columns = examples.features, examples.labels, examples.priors
            sizes = np.unique(owners[rows], return_counts=True)[1]
            tables.append([*(column[rows] for column in columns), sizes])
    features, labels, priors, sizes = map(np.concatenate, zip(*tables, strict=True))
    parameters = _PARAMETERS | {"learning_rate": rate, "num_threads": torch.get_num_threads()}
    names = parts[0][0].names
    data = lightgbm.Dataset(
        features, labels, group=sizes, init_score=priors, feature_name=names, params=parameters
    )
    booster = lightgbm.Booster(parameters, data)
    for _ in range(n_trees or max(_TREE_COUNTS)):
        if booster.update() or deadline.remaining <= 0:
            break
    return booster.free_dataset()
