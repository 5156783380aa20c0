"""Recommendations in the user's own ids."""

import logging
from collections.abc import Iterator, Sequence

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from kgrec_dpao.errors import DataError
from kgrec_dpao.evaluation.ranking import NO_ITEM, Lists, ranked_lists
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.models.scorers import ConstantScorer, Scorer

logger = logging.getLogger(__name__)
_ROWS_PER_TABLE = 1 << 19


def user_positions(ckg: CKG, users: Sequence[str]) -> np.ndarray:
    positions = ckg.users.positions(users)
    if (positions < 0).any():
        unknown = users[int(positions.argmin())]
        raise DataError(
            f"Unknown user {unknown!r}; give an id as the data spells it, such as {ckg.users[0]!r}."
        )
    return positions


def recommendations(
    ckg: CKG, scorer: Scorer, seen: sparse.csr_array, users: np.ndarray, k: int
) -> Iterator[pd.DataFrame]:
    """Tables of user, item, rank and score, with a label where items have one, in users' order.

    A user with nothing in ``seen`` is unknown to the model, and gets the most popular items.
    """
    has_history = np.diff(seen.indptr) > 0
    popular = ConstantScorer(torch.from_numpy(seen.sum(axis=0)))
    labels = None if ckg.item_labels is None else pd.array(ckg.item_labels, dtype="str")
    if len(newcomers := users[~has_history[users]]):
        logger.warning(
            "%d of these users, such as %r, have no training history and get popular items.",
            len(newcomers),
            ckg.users[newcomers[0]],
        )
    k = min(k, len(ckg.items))
    users_per_table = max(1, _ROWS_PER_TABLE // k)
    for batch in np.split(users, range(users_per_table, len(users), users_per_table)):
        shape = len(batch), k
        lists = Lists(batch, np.empty(shape, dtype=np.int64), np.empty(shape, dtype=np.float32))
        for source, rows in ((scorer, has_history[batch]), (popular, ~has_history[batch])):
            if parts := list(ranked_lists(source, batch[rows], seen, k)):
                lists.items[rows] = np.concatenate([part.items for part in parts])
                lists.scores[rows] = np.concatenate([part.scores for part in parts])
        rows, ranks = (lists.items != NO_ITEM).nonzero()
        items = lists.items[rows, ranks]
        table = pd.DataFrame(
            {
                "user": ckg.users.ids(batch[rows]),
                "item": ckg.items.ids(items),
                "rank": ranks + 1,
                "score": lists.scores[rows, ranks],
            }
        )
        yield table if labels is None else table.assign(label=labels[items])


def sample_lists(
    ckg: CKG, seen: sparse.csr_array, users: np.ndarray, lists: np.ndarray
) -> list[dict[str, Any]]:
    """For a light, a middling and a heavy one of ``users``: some items had, and the next five."""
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


def item_name(ckg: CKG, item: int) -> str:
    return (ckg.item_labels and ckg.item_labels[item]) or ckg.items[item]
