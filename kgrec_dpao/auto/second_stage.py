"""Fitting ``auto``'s second stage on validation pairs, which the first stage has never seen."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from kgrec_dpao.auto.contest import Contest
from kgrec_dpao.auto.logs import SecondStageLog
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.ops.ranking import bulk_product
from kgrec_dpao.scoring.products import using_product
from kgrec_dpao.scoring.ranking import NO_ITEM, chunk_size
from kgrec_dpao.scoring.reranking import RerankingScorer
from kgrec_dpao.scoring.signals import Pairs
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.coordinate_search import gains
from kgrec_dpao.training.timed_scores import Scores

FEWEST_USERS = 100  # with a held-out item among their candidates
_MOST_USERS, _ENOUGH_HELD_BACK, _FOLDS = 40_000, 4000, 4
_TREE_COUNTS = (30, 100, 200)
_GATHERING_SHARE, _CHECKING_SHARE = 0.55, 0.55  # each of the time that is then left
_PARAMETERS = {
    "objective": "lambdarank",
    "learning_rate": 0.05,
    "num_leaves": 15,
    "min_data_in_leaf": 100,
    "lambda_l2": 10.0,
    "feature_fraction": 0.7,
    "extra_trees": True,  # random thresholds, which carry over to the refitted models better
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class SecondStage(NamedTuple):
    trees: str | None  # None where they gain too little
    log: SecondStageLog
    scores: Scores  # of users who were held back from the trees that ranked for them


@dataclass(frozen=True)
class _Examples:
    """A row for each candidate of some validation users, grouped by user."""

    users: np.ndarray
    names: list[str]
    pairs: Pairs  # whose users are positions in ``users``
    features: np.ndarray
    priors: np.ndarray
    labels: np.ndarray

    @property
    def has_hit(self) -> np.ndarray:
        """Marks the users from whom there is something to learn."""
        return np.bincount(self.pairs.users, self.labels, len(self.users)) > 0

    def lists(self, scores: np.ndarray, k: int) -> np.ndarray:
        """(users, k): each user's candidates with the highest ``scores``."""
        owners, order = self.pairs.users, np.lexsort([-scores, self.pairs.users])
        ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)
        lists = np.full((len(self.users), k), NO_ITEM)
        lists[owners[ranks < k], ranks[ranks < k]] = self.pairs.items[order[ranks < k]]
        return lists


def fit_second_stage(
    stages: RerankingScorer, contest: Contest, deadline: Deadline
) -> SecondStage | None:
    """Fit the trees and test them against the first stage. None with too little data or time.

    The test is a cross-validation over users, which stops once enough users have been held back.
    The trees are kept only if they gain more than a standard error.
    """
    examples, metric = _gather(stages, contest, deadline.share(_GATHERING_SHARE)), contest.metric
    if examples.has_hit.sum() < FEWEST_USERS:
        return None
    folds = np.arange(len(examples.users)) * _FOLDS // len(examples.users)  # in the contest's order
    n_folds = min(_FOLDS, -(-_ENOUGH_HELD_BACK * _FOLDS // len(folds)))
    checking = deadline.share(_CHECKING_SHARE)
    predictions = {count: examples.priors.copy() for count in _TREE_COUNTS}
    for fold in range(n_folds):
        booster = _fit(
            examples, folds != fold, max(_TREE_COUNTS), checking.share(1 / (n_folds - fold))
        )
        rows = (folds == fold)[examples.pairs.users]
        for count, scores in predictions.items():
            scores[rows] += booster.predict(examples.features[rows], num_iteration=count)

    held_back, ks = folds < n_folds, contest.cutoffs

    def measured(scores: np.ndarray) -> Scores:
        return contest.valid.metrics(
            examples.lists(scores, max(ks))[held_back], ks, examples.users[held_back]
        )

    by_count = {count: measured(scores) for count, scores in predictions.items()}
    count = max(by_count, key=lambda count: by_count[count][metric].mean())
    blend, reranked = measured(examples.priors)[metric], by_count[count][metric]
    log: SecondStageLog = {
        "kept": gains(reranked, blend),
        "blend_score": float(blend.mean()),
        "score": float(reranked.mean()),
        "margin": estimate(reranked - blend).margin,
        "users": len(folds),
        "held_back_users": len(blend),
        "trees": count,
    }
    if not log["kept"]:
        return SecondStage(None, log, by_count[count])
    tested = min(count, booster.current_iteration())
    final = _fit(examples, folds >= 0, count, deadline)
    best = final if final.current_iteration() >= tested else booster  # time may have run out
    log["trees"] = min(count, best.current_iteration())
    return SecondStage(best.model_to_string(num_iteration=count), log, by_count[count])


def _gather(stages: RerankingScorer, contest: Contest, deadline: Deadline) -> _Examples:
    """The candidates of as many users as there is time for."""
    users, valid = contest.users[:_MOST_USERS], contest.valid
    size, names, parts, done = min(chunk_size(valid.seen.shape[1]), 512), list[str](), [], 0
    while done == 0 or (done < len(users) and deadline.remaining > 0):
        some = users[done : done + size]
        with using_product(bulk_product):
            candidates, _ = stages.candidates_of(some)
        names, pairs = names or list(candidates.features), candidates.pairs
        labels = pairs.entries_of(valid.relevant[some]) > 0
        features = candidates.matrix(names)
        columns = done + pairs.users, pairs.items, features, candidates.priors, labels
        is_ranked = pairs.entries_of(valid.seen[some]) == 0  # which leaves out dislikes
        parts.append([column[is_ranked] for column in columns])
        done += len(some)
    owners, items, *rest = map(np.concatenate, zip(*parts, strict=True))
    return _Examples(users[:done], names, Pairs(owners, items), *rest)


def _fit(examples: _Examples, users: np.ndarray, n_trees: int, deadline: Deadline) -> Any:
    """LightGBM's LambdaRank on the marked ``users``, for as many trees as there is time for."""
    import lightgbm

    rows = (users & examples.has_hit)[examples.pairs.users]
    parameters = _PARAMETERS | {"num_threads": torch.get_num_threads()}
    data = lightgbm.Dataset(
        examples.features[rows],
        examples.labels[rows],
        group=np.unique(examples.pairs.users[rows], return_counts=True)[1],
        init_score=examples.priors[rows],
        feature_name=examples.names,
        params=parameters,
    )
    booster = lightgbm.Booster(parameters, data)
    for _ in range(n_trees):
        if booster.update() or deadline.remaining <= 0:
            break
    return booster.free_dataset()
