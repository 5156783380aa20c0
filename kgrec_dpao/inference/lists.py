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

from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.inference.controls import ListRules
from kgrec_dpao.ops.ranking import bulk_product
from kgrec_dpao.scoring.approximate import ItemIndex
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.embeddings import EmbeddingScorer, EncodesHistories
from kgrec_dpao.scoring.histories import GivenHistories
from kgrec_dpao.scoring.products import using_product
from kgrec_dpao.scoring.ranking import NO_ITEM, chunk_size

Columns: TypeAlias = dict[str, Any]  # equally long arrays: a table, without a DataFrame's overhead
_ROWS_PER_TABLE = 1 << 19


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

    def groups(self, rows: np.ndarray) -> Iterator[tuple[Scorer, np.ndarray]]:
        """Each scorer, with its places in ``rows``."""
        for number, scorer in enumerate(self.scorers):
            if len(places := np.flatnonzero(self.scored_by[rows] == number)):
                yield scorer, places


class ListBuilder:
    """Builds tables of item, rank and score, with a label where items have titles."""

    def __init__(self, ckg: CKG) -> None:
        self._ckg = ckg
        self._labels = None if ckg.item_labels is None else pd.array(ckg.item_labels, dtype="str")
        self.index: ItemIndex | None = None  # if set, known users' plain lists come from it

    def lists(
        self, audience: Audience, rows: np.ndarray, k: int, rules: ListRules
    ) -> Iterator[tuple[np.ndarray, Columns]]:
        """Tables of bounded size, each after the row that each of its entries is for."""
        k = min(k, len(self._ckg.items))
        size = max(1, _ROWS_PER_TABLE // k)
        for batch in np.split(rows, range(size, len(rows), size)):
            items, scores = (np.empty((len(batch), k), dtype) for dtype in (np.int64, np.float32))
            for scorer, places in audience.groups(batch):
                parts = self._ranked(audience, scorer, batch[places], k, rules)
                items[places], scores[places] = map(np.concatenate, zip(*parts, strict=True))
            owners, columns = self.named(items, scores)
            yield batch[owners], columns

    def scores(self, audience: Audience, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score by which each item ranks for the row beside it. A row is scored once."""
        scores = np.empty(len(rows), dtype=np.float32)
        for scorer, pairs in audience.groups(rows):
            pairs = pairs[rows[pairs].argsort(kind="stable")]
            owners = rows[pairs]
            for chunk, table in self._scored(scorer, np.unique(owners)):
                own = pairs[slice(*np.searchsorted(owners, [chunk[0], chunk[-1] + 1]))]
                scores[own] = table[np.searchsorted(chunk, rows[own]), items[own]]
        return scores

    def named(self, lists: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, Columns]:
        """Lists of positions as a table, after the list that each of its rows is from."""
        owners, ranks = (lists != NO_ITEM).nonzero()
        items = lists[owners, ranks]
        columns = {"item": self._ckg.items.ids(items), "rank": ranks + 1}
        columns["score"] = scores[owners, ranks]
        return owners, columns if self._labels is None else columns | {"label": self._labels[items]}

    def _ranked(
        self, audience: Audience, scorer: Scorer, rows: np.ndarray, k: int, rules: ListRules
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The items and the scores of the rows' lists, in chunks."""
        if rules.is_plain and (found := self._from_index(scorer, rows, audience.excluded, k)):
            yield found
            return
        for chunk, scores in self._scored(scorer, rows):
            scores[audience.excluded[chunk].nonzero()] = -np.inf
            rules.rule_out(scores, partial(audience.names, chunk))
            items = rules.choose(scores, k)
            yield items, np.take_along_axis(scores, items, axis=1)

    def _scored(self, scorer: Scorer, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of rows, with a score for every item. One that the model lacks has the lowest."""
        size = chunk_size(len(self._ckg.items))
        for chunk in np.split(rows, range(size, len(rows), size)):
            with using_product(bulk_product):
                scores = scorer.score(chunk)
            if missing := len(self._ckg.items) - scores.shape[1]:
                scores = np.pad(scores, ((0, 0), (0, missing)), mode="minimum")
            yield chunk, scores

    def _from_index(
        self, scorer: Scorer, users: np.ndarray, excluded: sparse.csr_array, k: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """None unless these are known users who have vectors, and the index fills their lists."""
        index, histories = self.index, None
        if index and isinstance(scorer, GivenHistories) and scorer.are_known:
            encoder = scorer.scorer
            if not (isinstance(encoder, EmbeddingScorer) and isinstance(encoder, EncodesHistories)):
                return None
            index = replace(index, scorer=encoder)
            histories = replace(scorer.histories.of_users(users), known_users=users)
        elif index is None or scorer is not index.scorer:
            return None
        items, scores = index.lists(users, histories, excluded[users], k)
        return (items, scores) if (items != NO_ITEM).all() else None
