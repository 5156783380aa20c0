"""Scoring a model on the validation or the test part, by one rule for all models.

Every item is ranked except those the user had in training and, at test, in validation. A user
with no such history is skipped. An item that only the test part names ranks last.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy import sparse

from kgrec_dpao.evaluation.metrics import METRICS, cutoff_of, user_metrics
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.ops.ranking import ranked_lists
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.ranking import NO_ITEM

_AFFORDABLE_SCORES = 10**10


@dataclass(frozen=True, eq=False)
class HeldOut:
    seen: sparse.csr_array  # user × item, not ranked
    relevant: sparse.csr_array  # user × item, to be found
    users: np.ndarray  # those who are scored
    allowed: np.ndarray | None = None  # marks the items that are ranked; by default all

    def among(self, items: np.ndarray) -> Self:
        """The task of ranking only the marked ``items``, for the users who hold one out."""
        relevant = (self.relevant * items).tocsr()
        relevant.eliminate_zeros()
        users = self.users[np.diff(relevant.indptr)[self.users] > 0]
        return replace(self, relevant=relevant, users=users, allowed=items)

    def sample(self, size: int) -> Self:
        """At most ``size`` of the users, the same ones whatever the run's seed."""
        return replace(self, users=np.sort(np.random.default_rng(0).permutation(self.users)[:size]))

    def lists(self, scorer: Scorer, k: int) -> np.ndarray:
        """(users, k): each one's best items."""
        chunks = ranked_lists(scorer, self.users, self.seen, k, allowed=self.allowed)
        return np.concatenate([lists.items for lists in chunks])

    def hits(self, lists: np.ndarray, users: np.ndarray | None = None) -> np.ndarray:
        """Which entries of the lists of ``users``, by default all, were to be found."""
        rows = (self.users if users is None else users)[:, None]
        # SciPy's indexing fails on arrays that share a tensor's memory.
        return (self.relevant[rows, lists.copy()].toarray() > 0) & (lists != NO_ITEM)

    def metrics(
        self, lists: np.ndarray, ks: Sequence[int], users: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        users = self.users if users is None else users
        hits, sizes = self.hits(lists, users), np.diff(self.relevant.indptr)[users]
        return {name: row for k in ks for name, row in user_metrics(hits, sizes, k).items()}

    def per_user(self, scorer: Scorer, ks: Sequence[int]) -> dict[str, np.ndarray]:
        """Every metric at every cutoff, with an entry for each of ``users``."""
        if len(self.users) == 0:
            return {f"{metric}@{k}": np.empty(0) for k in ks for metric in METRICS}
        chunks = ranked_lists(scorer, self.users, self.seen, max(ks), allowed=self.allowed)
        parts = [self.metrics(lists.items, ks, lists.users) for lists in chunks]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def scores(self, scorer: Scorer, metric: str) -> np.ndarray:
        """One metric, such as ``ndcg@20``, for each of ``users``."""
        return self.per_user(scorer, [cutoff_of(metric)])[metric]

    def evaluate(self, scorer: Scorer, ks: Sequence[int]) -> dict[str, float]:
        """The means of ``per_user``; empty if no user can be scored."""
        if len(self.users) == 0:
            return {}
        return {name: float(row.mean()) for name, row in self.per_user(scorer, ks).items()}

    def counts(self) -> dict[str, int]:
        """Who is scored and who is not, and how many pairs name an item that nobody has seen."""
        with_pairs = int(np.count_nonzero(np.diff(self.relevant.indptr)))
        cold_items = self.seen.sum(axis=0) == 0
        return {
            "evaluated_users": len(self.users),
            "skipped_users_without_history": with_pairs - len(self.users),
            "skipped_users_without_pairs": self.seen.shape[0] - with_pairs,
            "pairs_with_cold_items": int(cold_items[self.relevant[self.users].indices].sum()),
        }


def affordable_users(n_items: int) -> int:
    """How many a training scores at its end: users times items is not linear in the data."""
    return max(_AFFORDABLE_SCORES // n_items, 10_000)


def held_out_part(ckg: CKG, part: Literal["valid", "test"]) -> HeldOut:
    if part == "test":
        shape = len(ckg.users), len(ckg.items)
        known, hidden = np.concatenate([ckg.train, ckg.valid]), ckg.test
    else:
        shape = len(ckg.users) - ckg.test_only_users, len(ckg.items) - ckg.test_only_items
        known, hidden = ckg.train, ckg.valid
    has_history = np.isin(hidden[:, 0], ckg.train[:, 0])
    users = np.unique(hidden[has_history, 0]).astype(np.int64)
    return HeldOut(pair_matrix(known, *shape), pair_matrix(hidden, *shape), users)
