"""Scoring a model on the validation or the test part, by one rule for all models.

Every item is ranked except the user's dislikes and, unless repeats count, their targets of the
earlier parts. A user without a training pair is skipped here; see ``groups.new_users``. An item
that only the test part names ranks last.

Under a split by time, a scorer that can score histories is given all of a user's events before the
part. At test those include the validation events, as they would in production.

Under a split by session, a held-out session is cut at one of its events, which is to be found from
those before it. Each user gives one case, so that the cases are independent.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.caller import option
from kgrec_dpao.data.events.types import NEGATIVE, TARGET
from kgrec_dpao.data.splits.hashing import id_hashes, mixed
from kgrec_dpao.data.splits.sessions import BY_SESSION, GIVEN_CASES
from kgrec_dpao.errors import UsageError
from kgrec_dpao.evaluation.metrics import (
    METRICS,
    cutoff_of,
    unweighted,
    user_metrics,
    value_recalls,
)
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.ops.ranking import ranked_lists
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.embeddings import out_of_fold
from kgrec_dpao.scoring.histories import excluded_items, with_histories
from kgrec_dpao.scoring.ranking import NO_ITEM, Lists

_AFFORDABLE_SCORES = 10**10
_RANDOM_SPLITS = ("random", "cold-item")


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A ranking task: for which users which items are to be found, and among which."""

    seen: sparse.csr_array  # user × item, not ranked
    relevant: sparse.csr_array  # user × item, to be found
    users: np.ndarray  # those who are scored
    allowed: np.ndarray | None = None  # marks the items that are ranked; by default all
    past: sparse.csr_array | None = None  # the earlier target pairs, if they differ from ``seen``
    histories: Events | None = None  # for the scorers that take them; else each uses its own
    repeats: bool = False  # whether past items are ranked too
    values: sparse.csr_array | None = None  # user × item, what was spent in the part
    is_validation: bool = False  # whether a scorer may have been fitted to these pairs
    by_session: bool = False  # then a model knows nothing of a case but its row of ``histories``
    later: Events | None = None  # the events to be found, if they follow their users' others

    @property
    def known(self) -> sparse.csr_array:
        """The user × item matrix of the earlier parts' target pairs."""
        return self.seen if self.past is None else self.past

    def finding(self, relevant: sparse.csr_array) -> Self:
        """The task of finding the non-zero entries of ``relevant``, for the users who have one."""
        relevant = relevant.tocsr(copy=True)
        relevant.eliminate_zeros()
        users = self.users[np.diff(relevant.indptr)[self.users] > 0]
        return replace(self, relevant=relevant, users=users)

    def among(self, items: np.ndarray) -> Self:
        """The task of ranking only the marked ``items``, for the users who hold one out."""
        return replace(self.finding(self.relevant * items), allowed=items)

    def shuffled_users(self) -> np.ndarray:
        """In one order, whatever the run's seed."""
        return np.random.default_rng(0).permutation(self.users)

    def sample(self, size: int) -> Self:
        """At most ``size`` of the ``shuffled_users``."""
        return self.of_users(np.sort(self.shuffled_users()[:size]))

    def of_users(self, users: np.ndarray) -> Self:
        return replace(self, users=users)

    def lists(self, scorer: Scorer, k: int) -> np.ndarray:
        """(users, k): each one's best items."""
        return np.concatenate([lists.items for lists in self.ranked(scorer, k)])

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
        found = {name: row for k in ks for name, row in user_metrics(hits, sizes, k).items()}
        if self.values is not None:
            spent = self.values[users].multiply(self.relevant[users])
            totals, rows = spent.sum(axis=1), np.arange(len(users))[:, None]
            worth = spent[rows, lists.copy()].toarray() * hits
            found |= value_recalls(worth, totals, found, ks)
        return found

    def per_user(self, scorer: Scorer, ks: Sequence[int]) -> dict[str, np.ndarray]:
        """Every metric at every cutoff, with an entry for each of ``users``."""
        if len(self.users) == 0:
            return {f"{metric}@{k}": np.empty(0) for k in ks for metric in METRICS}
        chunks = self.ranked(scorer, max(ks))
        parts = [self.metrics(lists.items, ks, lists.users) for lists in chunks]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def scores(self, scorer: Scorer, metric: str) -> np.ndarray:
        """One metric, such as ``ndcg@20``, for each of ``users``."""
        name = unweighted(metric) if self.values is None or not len(self.users) else metric
        return self.per_user(scorer, [cutoff_of(metric)])[name]

    def evaluate(self, scorer: Scorer, ks: Sequence[int]) -> dict[str, float]:
        """The means of ``per_user``; empty if no user can be scored."""
        if len(self.users) == 0:
            return {}
        return {name: float(row.mean()) for name, row in self.per_user(scorer, ks).items()}

    def counts(self) -> dict[str, int]:
        """Who is scored and who is not, and how many pairs name an item that nobody has seen."""
        with_pairs = int(np.count_nonzero(np.diff(self.relevant.indptr)))
        cold_items = self.known.sum(axis=0) == 0
        return {
            "evaluated_users": len(self.users),
            "skipped_users_without_history": with_pairs - len(self.users),
            "skipped_users_without_pairs": self.seen.shape[0] - with_pairs,
            "pairs_with_cold_items": int(cold_items[self.relevant[self.users].indices].sum()),
        }

    def ranked(self, scorer: Scorer, k: int) -> Iterator[Lists]:
        """The lists that are scored, in chunks."""
        scorer = out_of_fold(scorer) if self.is_validation else scorer
        scorer = with_histories(scorer, self.histories)
        return ranked_lists(scorer, self.users, self.seen, k, allowed=self.allowed)


def affordable_users(scorer: Scorer, n_items: int) -> int:
    """How many a training scores at its end: users times items is not linear in the data."""
    return max(_AFFORDABLE_SCORES // (n_items * scorer.cost), 10_000 // scorer.cost, 2000)


def held_out_part(ckg: CKG, part: Literal["valid", "test"]) -> HeldOut:
    """The task of finding the part's target pairs from what came before it."""
    is_test = part == "test"
    hidden, shape = ckg.test, (len(ckg.users), len(ckg.items))
    if not is_test:
        hidden, shape = ckg.valid, (shape[0] - ckg.test_only_users, shape[1] - ckg.test_only_items)
    if ckg.provenance.get(BY_SESSION) and ckg.events is not None:
        return _next_in_sessions(ckg, getattr(ckg.events, part).resized(*shape), part)
    has_history = np.bincount(ckg.train[:, 0], minlength=shape[0]) > 0
    users = np.unique(hidden[has_history[hidden[:, 0]], 0]).astype(np.int64)
    known, relevant = (pair_matrix(pairs, *shape) for pairs in (ckg.known_pairs(is_test), hidden))
    if ckg.events is None and not ckg.repeats:
        return HeldOut(known, relevant, users, is_validation=not is_test)
    events = ckg.known_events(is_test).resized(*shape)
    # Under a random split the validation events are no later, and would favour some models only.
    is_by_time = events.times is not None and ckg.provenance.get("split") not in _RANDOM_SPLITS
    seen = excluded_items(events, ckg.repeats)
    own = ckg.events and getattr(ckg.events, part).resized(*shape)
    return HeldOut(
        seen=seen if (seen != known).nnz else known,  # held once where they agree
        relevant=relevant,
        users=users,
        past=known,
        histories=events.positive() if is_test and is_by_time else None,
        repeats=ckg.repeats,
        is_validation=not is_test,
        values=None if own is None else _spending(own),
        later=own if is_by_time else None,
    )


def _next_in_sessions(ckg: CKG, held: Events, part: str) -> HeldOut:
    before = ckg.known_events(part == "test").resized(held.n_users, held.n_items)
    is_case = part in ckg.provenance.get(GIVEN_CASES, ())
    is_open = _are_next_events(held, before, ckg.repeats)
    rows = np.flatnonzero(is_open)
    if not is_case:  # any of the events alike, and by ids, so that other users change nothing
        places = (rows - held.offsets[held.users[rows]]).astype(np.uint64)
        rows = rows[mixed(id_hashes(ckg.users.index, "cut")[held.users[rows]] + places).argsort()]
    users, last = np.unique(held.users[rows[::-1]], return_index=True)
    ages, cuts = held.ages(), np.full(held.n_users, len(held))
    cuts[users] = ages[rows[::-1][last]]
    wanted = held.where(is_open & (ages == cuts[held.users]))
    past = replace(before, event_types=held.event_types)
    past = past.followed_by(held.where(ages > cuts[held.users]))
    return HeldOut(
        seen=excluded_items(past, ckg.repeats),
        relevant=wanted.binary,
        users=users.astype(np.int64),
        past=past.with_role(TARGET).binary,
        histories=past.positive(),
        repeats=ckg.repeats,
        values=_spending(wanted),
        is_validation=part != "test",
        by_session=True,
    )


def _are_next_events(held: Events, before: Events, repeats: bool) -> np.ndarray:
    """Mark the targets that follow an event of their session, and that a list may hold."""
    rows = pd.DataFrame({"user": held.users, "item": held.items, "age": held.ages()})
    sessions = [held.users] if held.baskets is None else [held.users, held.baskets]
    starts = rows["age"].where(~held.has_role(NEGATIVE)).groupby(sessions).transform("max")
    is_target = held.has_role(TARGET)
    is_next = is_target & (rows["age"] < starts).to_numpy()
    if repeats:
        return is_next
    is_again = rows.assign(is_target=is_target).duplicated(["user", "item", "is_target"]).to_numpy()
    return is_next & ~is_again & ~held.is_among(before.with_role(TARGET).binary)


def check_metric(metric: str | None, ckg: CKG) -> None:
    """Refuse to judge by spending where the held-out events have no values."""
    if metric and metric != unweighted(metric):
        parts = (held_out_part(ckg, part) for part in ("valid", "test"))
        if any(part.values is None and len(part.users) for part in parts):
            raise UsageError(
                f"{metric} weighs items by what was spent on them, and this graph has no prices; "
                f"build it with {option('value_col')}, or judge by {unweighted(metric)}."
            )


def _spending(events: Events) -> sparse.csr_array | None:
    targets = events.with_role(TARGET)
    if targets.values is None or not (targets.values > 0).any():
        return None
    return targets.matrix(np.nan_to_num(targets.values, posinf=0))
