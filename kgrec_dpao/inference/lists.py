"""Ranked lists as tables in the data's own ids."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data import notes
from kgrec_dpao.data.event_types import NEGATIVE
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.filters import Allowed
from kgrec_dpao.inference.ids import item_name
from kgrec_dpao.ops.ranking import ranked_lists
from kgrec_dpao.scoring.base import Scorer, ScoresHistories
from kgrec_dpao.scoring.constant import ConstantScorer
from kgrec_dpao.scoring.histories import (
    GivenHistories,
    excluded_items,
    scores_histories,
    with_histories,
)
from kgrec_dpao.scoring.ranking import NO_ITEM

Columns: TypeAlias = dict[str, Any]  # equally long arrays: a table, without a DataFrame's overhead
_ROWS_PER_TABLE = 1 << 19


def records(columns: Columns) -> list[dict[str, Any]]:
    """The rows, as JSON values."""
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


class ListBuilder:
    """Builds tables of user, item, rank and score, with a label where items have titles."""

    def __init__(self, ckg: CKG, scorer: Scorer, past: HeldOut, cold_start: bool = False) -> None:
        """``past`` is the test part's task, which knows what came before it.

        With ``cold_start``, the model can place a user who has only attributes.
        """
        self._ckg, self._scorer = ckg, with_histories(scorer, past.histories)
        self._seen, self._has_history = past.seen, np.diff(past.known.indptr) > 0
        if ckg.events is not None:  # a dislike holds for good, even one that is held out
            self._seen = self._seen + ckg.events.test.with_role(NEGATIVE).binary
            if scores_histories(scorer):
                events = past.histories or ckg.events.train.positive()
                self._has_history |= events.sizes > 0
        if cold_start:
            nodes = ckg.triples[:, ::2]
            self._has_history[nodes[nodes < len(ckg.users)]] = True
        self._popular = ConstantScorer(past.known.sum(axis=0))
        self._labels = None if ckg.item_labels is None else pd.array(ckg.item_labels, dtype="str")

    def for_users(self, users: np.ndarray, k: int, allowed: Allowed) -> Iterator[Columns]:
        """A user without a history is unknown to the model, and gets the most popular items."""
        if len(cold := users[~self._has_history[users]]):
            notes.warn(
                f"{len(cold):,} of these users, such as {self._ckg.users[cold[0]]!r}, "
                "have no training history and get popular items."
            )
        names = self._ckg.users.ids
        lists = self._lists(self._scorer, self._seen, self._has_history, users, k, allowed, names)
        return ({"user": self._ckg.users.ids(owners)} | columns for owners, columns in lists)

    def for_histories(
        self,
        users: pd.Index,
        histories: Events,
        scorer: ScoresHistories,
        k: int,
        allowed: Allowed,
    ) -> Iterator[Columns]:
        """Lists for new users. The column ``source`` says "model", or "popular" as a fallback."""
        usable = histories.positive().limited_to(len(self._ckg.items) - self._ckg.test_only_items)
        has_history = usable.sizes > 0
        if count := (~has_history).sum():
            notes.warn(f"{count:,} of the histories have no usable item, and get popular items.")
        sources = pd.array(["popular", "model"], dtype="str")[has_history.astype(int)]
        by_row, everyone = GivenHistories(scorer, usable), np.arange(len(users))
        excluded = excluded_items(histories, self._ckg.repeats)
        lists = self._lists(by_row, excluded, has_history, everyone, k, allowed, users.take)
        return ({"user": users[own]} | part | {"source": sources[own]} for own, part in lists)

    def best(self, scores: np.ndarray, excluded: int, k: int) -> Columns:
        """The best items by one row of ``scores``, without the column of users."""
        own = sparse.csr_array(([1], ([0], [excluded])), shape=(1, len(scores)))
        [lists] = ranked_lists(ConstantScorer(scores), np.zeros(1, dtype=int), own, k)
        return self._columns(lists.items, lists.scores)[1]

    def _lists(
        self,
        scorer: Scorer,
        seen: sparse.csr_array,
        is_known: np.ndarray,
        users: np.ndarray,
        k: int,
        allowed: Allowed,
        names: Callable[[np.ndarray], pd.Index],
    ) -> Iterator[tuple[np.ndarray, Columns]]:
        if allowed.only or allowed.never:
            allowed.check_users(names(users), self._ckg.users)
        k = min(k, len(self._ckg.items))
        users_per_table = max(1, _ROWS_PER_TABLE // k)
        for batch in np.split(users, range(users_per_table, len(users), users_per_table)):
            items, scores = (np.empty((len(batch), k), dtype) for dtype in (np.int64, np.float32))
            for source, rows in ((scorer, is_known[batch]), (self._popular, ~is_known[batch])):
                source = allowed.applied(source, names)
                if parts := list(ranked_lists(source, batch[rows], seen, k, allowed=allowed.mask)):
                    items[rows] = np.concatenate([part.items for part in parts])
                    scores[rows] = np.concatenate([part.scores for part in parts])
            rows, columns = self._columns(items, scores)
            yield batch[rows], columns

    def _columns(self, lists: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, Columns]:
        rows, ranks = (lists != NO_ITEM).nonzero()
        items = lists[rows, ranks]
        columns = {"item": self._ckg.items.ids(items), "rank": ranks + 1}
        columns["score"] = scores[rows, ranks]
        return rows, columns if self._labels is None else columns | {"label": self._labels[items]}


def sample_lists(
    ckg: CKG, seen: sparse.csr_array, users: np.ndarray, lists: np.ndarray
) -> list[dict[str, Any]]:
    """Some history and the top five items for users of low, median and high activity."""
    by_activity = np.diff(seen.indptr)[users].argsort(kind="stable")
    rows = by_activity[np.unique((np.array([0.1, 0.5, 0.9]) * len(users)).astype(int))]
    return [
        {
            "user": ckg.users[users[row]],
            "had": [item_name(ckg, item) for item in seen[[users[row]]].indices[:5]],
            "recommended": [item_name(ckg, item) for item in lists[row, :5] if item != NO_ITEM],
        }
        for row in rows
    ]
