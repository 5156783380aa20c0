"""Scoring as many of a task's users as there is time for."""

from collections.abc import Sequence

import numpy as np

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.training.clock import Deadline

Scores = dict[str, np.ndarray]  # by metric, with an entry for each user
USERS_AT_ONCE = 1000


def scores_in_time(
    task: HeldOut, scorer: Scorer, ks: Sequence[int], most: int, deadline: Deadline
) -> Scores:
    """Of the first ``shuffled_users``. A piece starts only if it should end by the deadline."""
    users, began, pieces = task.shuffled_users()[:most], deadline.elapsed, list[Scores]()
    for some in np.split(users, range(USERS_AT_ONCE, len(users), USERS_AT_ONCE)):
        if pieces and deadline.remaining < (deadline.elapsed - began) / len(pieces):
            break
        pieces.append(task.of_users(some).per_user(scorer, ks))
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def means(task: HeldOut, scores: Scores) -> dict[str, float]:
    """As ``HeldOut.evaluate`` gives them for those users, to the last bit."""
    order = task.shuffled_users()[: len(next(iter(scores.values())))].argsort()
    return {name: float(row[order].mean()) for name, row in scores.items() if len(row)}
