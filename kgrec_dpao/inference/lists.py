"""Ranked lists as tables in the data's own ids."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data import notes
from kgrec_dpao.data.events.types import NEGATIVE
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.diversity import Diversifier
from kgrec_dpao.inference.filters import Allowed
from kgrec_dpao.ops.ranking import ranked_lists, sparse_times_dense
from kgrec_dpao.scoring.approximate import ItemIndex
from kgrec_dpao.scoring.base import Scorer, ScoresHistories
from kgrec_dpao.scoring.constant import ConstantScorer
from kgrec_dpao.scoring.histories import (
    GivenHistories,
    excluded_items,
    scores_histories,
    with_histories,
)
from kgrec_dpao.scoring.products import using_product
from kgrec_dpao.scoring.ranking import NO_ITEM, chunk_size, top_k
from kgrec_dpao.scoring.reranking import with_seen_items

Columns: TypeAlias = dict[str, Any]  # equally long arrays: a table, without a DataFrame's overhead
_ROWS_PER_TABLE = 1 << 19


def records(columns: Columns) -> list[dict[str, Any]]:
    """The rows, as JSON values."""
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


class ListRules(NamedTuple):
    """A request's ``ListControls``, in the graph's positions."""

    allowed: Allowed | None = None
    include_seen: bool | None = None
    diversifier: Diversifier | None = None


class _Audience(NamedTuple):
    """The users whose lists are built, as rows."""

    scorer: Scorer
    excluded: sparse.csr_array  # row × item
    has_history: np.ndarray  # the others get popular items
    names: Callable[[np.ndarray], pd.Index]
    are_known: bool = False  # whether the rows are the graph's users


class ListBuilder:
    """Builds tables of user, item, rank and score, with a label where items have titles."""

    def __init__(self, ckg: CKG, scorer: Scorer, past: HeldOut, cold_start: bool = False) -> None:
        """``past`` is the test part's task, which knows what came before it.

        With ``cold_start``, the model can place a user who has only attributes.
        """
        self._ckg, self._scorer, self._past = ckg, scorer, past
        self.has_history = np.diff(past.known.indptr) > 0
        if ckg.events is not None and scores_histories(scorer):
            events = past.histories or ckg.events.train.positive()
            self.has_history |= events.sizes > 0
        if cold_start:
            nodes = ckg.triples[:, ::2]
            self.has_history[nodes[nodes < len(ckg.users)]] = True
        self.index: ItemIndex | None = None  # if set, known users' plain lists come from it
        self._popular = ConstantScorer(past.known.sum(axis=0))
        self._labels = None if ckg.item_labels is None else pd.array(ckg.item_labels, dtype="str")

    def for_users(self, users: np.ndarray, k: int, rules: ListRules) -> Iterator[Columns]:
        """A user without a history is unknown to the model, and gets the most popular items."""
        self._warn_of_cold(users)
        lists = self._lists(self._known_users(rules.include_seen), users, k, rules)
        return ({"user": self._ckg.users.ids(owners)} | columns for owners, columns in lists)

    def for_histories(
        self, users: pd.Index, histories: Events, scorer: Scorer, k: int, rules: ListRules
    ) -> Iterator[Columns]:
        """Lists from events. The column ``source`` says "model", or "popular" as a fallback."""
        usable = histories.positive().limited_to(len(self._ckg.items) - self._ckg.test_only_items)
        has_history = usable.sizes > 0
        if count := (~has_history).sum():
            notes.warn(f"{count:,} of the histories have no usable item, and get popular items.")
        sources = pd.array(["popular", "model"], dtype="str")[has_history.astype(int)]
        scorer = with_seen_items(scorer) if rules.include_seen else scorer
        assert isinstance(scorer, ScoresHistories)
        excluded = excluded_items(histories, self._lists_seen(rules.include_seen))
        audience = _Audience(GivenHistories(scorer, usable), excluded, has_history, users.take)
        lists = self._lists(audience, np.arange(len(users)), k, rules)
        return ({"user": users[own]} | part | {"source": sources[own]} for own, part in lists)

    def similar(
        self, item: int, similarities: np.ndarray, user: int | None, k: int, rules: ListRules
    ) -> Columns:
        """The best other items, without the column of users. A ``user``'s own are left out."""
        excluded = sparse.csr_array(([1], ([0], [item])), shape=(1, len(self._ckg.items)))
        name = pd.Index([] if user is None else [self._ckg.users[user]], dtype="str")
        if user is not None:
            excluded = excluded + self._known_users(rules.include_seen).excluded[[user]]
        audience = _Audience(
            ConstantScorer(similarities), excluded, np.ones(1, bool), lambda _: name
        )
        [(_, columns)] = self._lists(audience, np.zeros(1, dtype=int), k, rules)
        return columns

    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score by which each item ranks for the user beside it. A user is scored once."""
        audience, scores = self._known_users(None), np.empty(len(users), dtype=np.float32)
        self._warn_of_cold(np.unique(users))
        for scorer, pairs in self._by_scorer(audience, users):
            pairs = pairs[users[pairs].argsort(kind="stable")]
            owners = users[pairs]
            for chunk, rows in self._score_rows(scorer, np.unique(owners)):
                own = pairs[slice(*np.searchsorted(owners, [chunk[0], chunk[-1] + 1]))]
                scores[own] = rows[np.searchsorted(chunk, users[own]), items[own]]
        return scores

    def _lists_seen(self, include_seen: bool | None) -> bool:
        return self._ckg.repeats if include_seen is None else include_seen

    def _known_users(self, include_seen: bool | None) -> _Audience:
        scorer = with_seen_items(self._scorer) if include_seen else self._scorer
        excluded = self._disliked if self._lists_seen(include_seen) else self._disliked_or_seen
        scorer = with_histories(scorer, self._past.histories)
        return _Audience(scorer, excluded, self.has_history, self._ckg.users.ids, True)

    @cached_property
    def _disliked(self) -> sparse.csr_array:
        """A dislike holds for good, even one that is held out."""
        nothing = sparse.csr_array(self._past.seen.shape, dtype=np.float32)
        return sum((part.with_role(NEGATIVE).binary for part in self._ckg.events or ()), nothing)

    @cached_property
    def _disliked_or_seen(self) -> sparse.csr_array:
        return self._disliked + self._past.known if self._disliked.nnz else self._past.known

    def _warn_of_cold(self, users: np.ndarray) -> None:
        if len(cold := users[~self.has_history[users]]):
            notes.warn(
                f"{len(cold):,} of these users, such as {self._ckg.users[cold[0]]!r}, "
                "have no training history and get popular items."
            )

    def _by_scorer(self, audience: _Audience, users: np.ndarray) -> list[tuple[Scorer, np.ndarray]]:
        """The places in ``users`` that the model scores, and those that popularity does."""
        has_history = audience.has_history[users]
        groups = (audience.scorer, has_history), (self._popular, ~has_history)
        return [(scorer, np.flatnonzero(marks)) for scorer, marks in groups if marks.any()]

    def _lists(
        self, audience: _Audience, users: np.ndarray, k: int, rules: ListRules
    ) -> Iterator[tuple[np.ndarray, Columns]]:
        if rules.allowed and rules.allowed.is_by_user:
            rules.allowed.check_users(audience.names(users), self._ckg.users)
        k = min(k, len(self._ckg.items))
        users_per_table = max(1, _ROWS_PER_TABLE // k)
        for batch in np.split(users, range(users_per_table, len(users), users_per_table)):
            items, scores = (np.empty((len(batch), k), dtype) for dtype in (np.int64, np.float32))
            for scorer, rows in self._by_scorer(audience, batch):
                parts = self._ranked(audience._replace(scorer=scorer), batch[rows], k, rules)
                items[rows], scores[rows] = map(np.concatenate, zip(*parts, strict=True))
            rows, columns = self._columns(items, scores)
            yield batch[rows], columns

    def _ranked(
        self, audience: _Audience, users: np.ndarray, k: int, rules: ListRules
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The items and the scores of the users' lists, in chunks."""
        allowed, _, diversifier = rules
        is_plain = audience.are_known and not (allowed or diversifier)
        if self.index and is_plain and audience.scorer is not self._popular:
            later = self._past.histories
            histories = None if later is None else replace(later.of_users(users), known_users=users)
            items, scores = self.index.lists(users, histories, audience.excluded[users], k)
            if (items != NO_ITEM).all():  # or the clusters that it read were too small
                yield items, scores
                return
        if not (diversifier or (allowed and allowed.is_by_user)):
            mask = allowed.mask if allowed else None
            for lists in ranked_lists(audience.scorer, users, audience.excluded, k, allowed=mask):
                yield lists.items, lists.scores
            return
        for chunk, scores in self._score_rows(audience.scorer, users):
            scores[audience.excluded[chunk].nonzero()] = -np.inf
            if allowed:
                passes = allowed.rows(audience.names(chunk)) if allowed.is_by_user else allowed.mask
                np.copyto(scores, -np.inf, where=~passes)
            if diversifier:
                items = np.stack([diversifier.choose(row, k) for row in scores])
                yield items, np.take_along_axis(scores, items, axis=1)
            else:
                best, items = top_k(scores, k)
                yield np.where(best > -np.inf, items, NO_ITEM), best

    def _score_rows(
        self, scorer: Scorer, users: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of users, with a score for every item. One that the model lacks has the lowest."""
        size = chunk_size(len(self._ckg.items))
        for chunk in np.split(users, range(size, len(users), size)):
            with using_product(sparse_times_dense):
                scores = np.asarray(scorer.score(chunk))
            if missing := len(self._ckg.items) - scores.shape[1]:
                scores = np.pad(scores, ((0, 0), (0, missing)), mode="minimum")
            yield chunk, scores

    def _columns(self, lists: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, Columns]:
        rows, ranks = (lists != NO_ITEM).nonzero()
        items = lists[rows, ranks]
        columns = {"item": self._ckg.items.ids(items), "rank": ranks + 1}
        columns["score"] = scores[rows, ranks]
        return rows, columns if self._labels is None else columns | {"label": self._labels[items]}
