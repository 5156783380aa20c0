"""What the ranker learns from: candidates, with their features and whether they came true."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.ops.ranking import bulk_product
from kgrec_dpao.scoring.blend import of_histories
from kgrec_dpao.scoring.candidates import Candidates
from kgrec_dpao.scoring.products import using_product
from kgrec_dpao.scoring.ranking import NO_ITEM, chunk_size
from kgrec_dpao.scoring.reranking import RerankingScorer
from kgrec_dpao.scoring.signals import Pairs
from kgrec_dpao.training.clock import Deadline

_USERS_AT_ONCE = 256


@dataclass(frozen=True)
class Examples:
    """A row for each candidate of some users, grouped by user."""

    users: np.ndarray
    names: list[str]
    pairs: Pairs  # whose users are positions in ``users``
    features: np.ndarray
    priors: np.ndarray
    labels: np.ndarray
    is_new: np.ndarray  # to the user

    @classmethod
    def gathered(
        cls,
        stages: RerankingScorer,
        task: HeldOut,
        most: int,
        deadline: Deadline,
        names: list[str] | None = None,
    ) -> Self:
        """Of as many users as there is time for; by default with every feature that they have."""
        users, found, done = task.shuffled_users()[:most], list[Candidates](), 0
        size, columns = min(chunk_size(task.seen.shape[1]), _USERS_AT_ONCE), []
        while done == 0 or (done < len(users) and deadline.remaining > 0):
            some = users[done : done + size]
            found.append(candidates := _candidates(stages, task, some))
            pairs, matrices = candidates.pairs, (task.relevant, task.known, task.seen)
            marks = (pairs.entries_of(matrix[some]) > 0 for matrix in matrices)
            columns.append((done + pairs.users, pairs.items, candidates.priors, *marks))
            done += len(some)
        names = names or [*{name: None for candidates in found for name in candidates.features}]
        owners, items, priors, labels, had, seen = map(np.concatenate, zip(*columns, strict=True))
        features = np.vstack([found.pop(0).matrix(names) for _ in columns])
        rows = ~seen if seen.any() else slice(None)  # which leaves out dislikes
        rest = (column[rows] for column in (features, priors, labels, ~had))
        return cls(users[:done], names, Pairs(owners[rows], items[rows]), *rest)

    def with_a_hit(self, rows: np.ndarray) -> np.ndarray:
        """Those of the marked ``rows`` whose user has something to be found among them."""
        hits = np.bincount(self.pairs.users, self.labels & rows, len(self.users))
        return rows & (hits > 0)[self.pairs.users]

    def lists(self, scores: np.ndarray, k: int) -> np.ndarray:
        """(users, k): each user's candidates with the highest ``scores``."""
        owners, order = self.pairs.users, np.lexsort([-scores, self.pairs.users])
        ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)
        lists = np.full((len(self.users), k), NO_ITEM)
        lists[owners[ranks < k], ranks[ranks < k]] = self.pairs.items[order[ranks < k]]
        return lists


def _candidates(stages: RerankingScorer, task: HeldOut, users: np.ndarray) -> Candidates:
    with using_product(bulk_product):
        if task.histories is None:
            return stages.candidates_of(users)[0]
        histories = task.histories.of_users(users)
        return stages.candidates(histories, of_histories(histories))[0]
