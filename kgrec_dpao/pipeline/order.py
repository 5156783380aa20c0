"""Whether the order of a log's events is worth a sequential model, judged on validation."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.prefixes import Prefixes
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.base import Scorer

logger = logging.getLogger(__name__)
_USERS, _NEIGHBOUR_EVENTS = 4000, 500_000
_METRIC = "ndcg@20"


def order_helps(data: TrainingGraph, valid: HeldOut) -> bool:
    """Whether histories predict the validation part better when their latest events count more.

    Training both forms of a graph model would double its cost, so a neighbourhood model, which
    needs no training, takes the test. Under a random split, recency only loses information.
    """
    events = data.histories
    if events.times is None or len(valid.users) < 2:
        return False
    if len(Prefixes(events, 1).next_items(data.repeats)) < len(data.pairs) / 2:
        return False  # most of the pairs have no earlier event, and could not be learned from
    sample, neighbours = replace(valid.sample(_USERS), histories=None), _neighbours(events)
    by_recency, alike = (
        sample.scores(_Neighbourhood(histories, neighbours), _METRIC)
        for histories in (events.matrix(1 / (1 + events.ages())), events.matrix())
    )
    gain = estimate(by_recency - alike)
    helps = gain.margin is not None and gain.mean > gain.margin / 2  # a standard error
    logger.info(
        "On validation, histories score %.4f by recency and %.4f without, so the model is "
        "%s. Override with --set sequential=%s.",
        by_recency.mean(),
        alike.mean(),
        "sequential" if helps else "not sequential",
        "false" if helps else "true",
    )
    return helps


def _neighbours(events: Events) -> sparse.csr_array:
    """The degree-normalised user × item matrix of a bounded sample of the users."""
    count = max(1, events.n_users * _NEIGHBOUR_EVENTS // len(events))
    rows = events.binary[np.random.default_rng(0).permutation(events.n_users)[:count]]
    by_user, by_item = (rows.sum(axis=axis).clip(min=1) ** -0.25 for axis in (1, 0))
    return (rows * by_user[:, None] * by_item).tocsr().astype(np.float32)


@dataclass(frozen=True, eq=False)
class _Neighbourhood(Scorer):
    histories: sparse.csr_array
    neighbours: sparse.csr_array

    def score(self, users: np.ndarray) -> np.ndarray:
        return (self.histories[users] @ self.neighbours.T @ self.neighbours).toarray()
