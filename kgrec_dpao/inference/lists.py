"""The one pipeline that every list goes through: score, rule out, choose, and name.

A kind of list, such as a user's or an item's neighbours, is an ``Audience``. What a request asks
of it is a ``ListRules``.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.inference.rules import ListRules
from kgrec_dpao.ops.ranking import bulk_product
from kgrec_dpao.scoring.approximate import ItemIndex
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.embeddings import EmbeddingScorer, EncodesHistories
from kgrec_dpao.scoring.histories import GivenHistories
from kgrec_dpao.scoring.products import using_product
from kgrec_dpao.scoring.ranking import NO_ITEM, chunk_size

Columns: TypeAlias = dict[str, Any]  # equally long arrays: a table, without a DataFrame's overhead
_ROWS_PER_TABLE = 1 << 19
_SPARE_DEPTH = 4  # times k items are taken from an index, since some may be sold out


def records(columns: Columns) -> list[dict[str, Any]]:
    """The rows, as JSON values."""
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


class Audience(NamedTuple):
    """Those for whom lists are built, as rows."""

    scorers: Sequence[Scorer]
    scored_by: np.ndarray  # each row's place in ``scorers``
    excluded: sparse.csr_array  # row × item
    names: Callable[[np.ndarray], pd.Index]  # of some rows' users
    subjects: np.ndarray  # each row's number for its scorer: a user's, a history's or an item's
    # Changes some rows' scores in place, once what they exclude is at -inf.
    adjust: Callable[[np.ndarray, np.ndarray], None] | None = None

    def groups(self, rows: np.ndarray) -> Iterator[tuple[Scorer, np.ndarray]]:
        """Each scorer, with its places in ``rows``."""
        for number, scorer in enumerate(self.scorers):
            if len(places := np.flatnonzero(self.scored_by[rows] == number)):
                yield scorer, places


class Entries(NamedTuple):
    """Some lists as one table, with each entry's row and position."""

    rows: np.ndarray
    items: np.ndarray
    columns: Columns


class ListBuilder:
    """Builds tables of item, rank and score, with a label where items have titles."""

    def __init__(
        self, items: Vocabulary, labels: Sequence[str] | None = None, column: str = "item"
    ) -> None:
        """The "items" are users in an item's audience."""
        self._items, self._column = items, column
        self._labels = None if labels is None else pd.array(labels, dtype="str")
        self.index: ItemIndex | None = None  # if set, known users' plain lists come from it

    def lists(
        self, audience: Audience, rows: np.ndarray, k: int, rules: ListRules
    ) -> Iterator[Entries]:
        """The rows' lists, in tables of bounded size."""
        k = min(k + rules.offset, len(self._items))
        size = max(1, _ROWS_PER_TABLE // k)
        for batch in np.split(rows, range(size, len(rows), size)):
            items, scores, promoted = (np.empty((len(batch), k), t) for t in (int, "f4", bool))
            for scorer, places in audience.groups(batch):
                parts = zip(*self._ranked(audience, scorer, batch[places], k, rules), strict=True)
                items[places], scores[places], promoted[places] = map(np.concatenate, parts)
            items[:, : rules.offset] = NO_ITEM
            owners, columns = self.named(items, scores)
            if any(rules.promotions) or rules.has_standing:
                columns["promoted"] = promoted[items != NO_ITEM]
            yield Entries(batch[owners], items[items != NO_ITEM], columns)

    def scores(self, audience: Audience, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score by which each item ranks for the row beside it. A row is scored once."""
        scores = np.empty(len(rows), dtype=np.float32)
        for scorer, pairs in audience.groups(rows):
            pairs = pairs[rows[pairs].argsort(kind="stable")]
            owners = rows[pairs]
            for chunk, table in self._scored(audience, scorer, np.unique(owners)):
                own = pairs[slice(*np.searchsorted(owners, [chunk[0], chunk[-1] + 1]))]
                scores[own] = table[np.searchsorted(chunk, rows[own]), items[own]]
        return scores

    def named(self, lists: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, Columns]:
        """Lists of positions as a table, after the list that each of its rows is from."""
        owners, ranks = (lists != NO_ITEM).nonzero()
        items = lists[owners, ranks]
        columns = {self._column: self._items.ids(items), "rank": ranks + 1}
        columns["score"] = scores[owners, ranks]
        return owners, columns if self._labels is None else columns | {"label": self._labels[items]}

    def _ranked(
        self, audience: Audience, scorer: Scorer, rows: np.ndarray, k: int, rules: ListRules
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The items, the scores and the promotions of the rows' lists, in chunks."""
        if found := self._from_index(audience, scorer, rows, k, rules):
            yield *found, np.zeros((len(rows), k), dtype=bool)
            return
        for chunk, scores in self._scored(audience, scorer, rows):
            scores[_entries(audience.excluded, chunk)] = -np.inf
            if audience.adjust:
                audience.adjust(chunk, scores)
            rules.rule_out(scores, partial(audience.names, chunk))
            items, promoted = rules.choose(scores, k)
            yield items, np.take_along_axis(scores, items, axis=1), promoted

    def _scored(
        self, audience: Audience, scorer: Scorer, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of rows, with a score for every item. One that the model lacks has the lowest."""
        size = chunk_size(len(self._items))
        for chunk in np.split(rows, range(size, len(rows), size)):
            with using_product(bulk_product):
                scores = scorer.score(audience.subjects[chunk])
            if missing := len(self._items) - scores.shape[1]:
                scores = np.pad(scores, ((0, 0), (0, missing)), mode="minimum")
            yield chunk, scores

    def _from_index(
        self, audience: Audience, scorer: Scorer, rows: np.ndarray, k: int, rules: ListRules
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """None unless these are known users who have vectors, and the index fills their lists."""
        if self.index is None or audience.adjust or not rules.is_plain:
            return None
        index, users, histories = self.index, audience.subjects[rows], None
        if isinstance(scorer, GivenHistories) and scorer.are_known:
            encoder = scorer.scorer
            if not (isinstance(encoder, EmbeddingScorer) and isinstance(encoder, EncodesHistories)):
                return None
            index = replace(index, scorer=encoder)
            histories = replace(scorer.histories.of_users(users), known_users=users)
        elif scorer is not index.scorer:
            return None
        depth = k if rules.available is None else _SPARE_DEPTH * k
        items, scores = index.lists(users, histories, audience.excluded[rows], depth)
        is_open = (items != NO_ITEM) & (True if rules.available is None else rules.available[items])
        if (is_open.sum(axis=1) < k).any():
            return None
        is_open &= is_open.cumsum(axis=1) <= k
        return items[is_open].reshape(-1, k), scores[is_open].reshape(-1, k)


def _entries(matrix: sparse.csr_array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``matrix[rows].nonzero()``, for which SciPy would build two matrices."""
    starts = matrix.indptr[rows]
    sizes = matrix.indptr[rows + 1] - starts
    places = np.arange(sizes.sum()) + (starts - (sizes.cumsum() - sizes)).repeat(sizes)
    return np.arange(len(rows)).repeat(sizes), matrix.indices[places]
