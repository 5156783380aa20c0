"""A few users' histories and lists, for a reader to judge a model by eye."""

from typing import Any

import numpy as np
from scipy import sparse

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.inference.ids import item_name
from kgrec_dpao.scoring.ranking import NO_ITEM

_ACTIVITY_QUANTILES, _NEARBY_SHARE = (0.1, 0.5, 0.9), 0.05
_SHOWN = 10


def users_by_activity(known: sparse.csr_array) -> np.ndarray:
    """A light, a middling and a heavy user."""
    sizes = np.diff(known.indptr)
    active = np.flatnonzero(sizes)
    return active[_picked(sizes[active], np.zeros(len(active)))]


def sample_lists(
    ckg: CKG, task: HeldOut, lists: np.ndarray, scores: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """Three of ``task``'s users by activity, each with the median score of those like them."""
    sizes, lists = np.diff(task.known.indptr)[task.users], lists[:, :_SHOWN]
    rows = np.arange(len(sizes)) if scores is None else _picked(sizes, scores)
    samples = []
    for row, hits in zip(rows, task.hits(lists[rows], task.users[rows]), strict=True):
        user, is_listed = task.users[row], lists[row] != NO_ITEM
        order, history = _history(task, user)
        samples.append(
            {
                "user": ckg.users[user],
                "history": int(sizes[row]),
                "had_by": order,
                "had": [item_name(ckg, item) for item in history[:_SHOWN]],
                "recommended": [item_name(ckg, item) for item in lists[row, is_listed]],
                "hits": hits[is_listed].tolist(),
                "held_out": int(task.relevant[[user]].nnz),
            }
        )
    return samples


def _picked(sizes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    by_activity, reach = sizes.argsort(kind="stable"), int(_NEARBY_SHARE * len(sizes))
    rows = []
    for middle in sorted({int(share * len(sizes)) for share in _ACTIVITY_QUANTILES}):
        nearby = by_activity[middle - reach : middle + reach + 1]
        rows.append(nearby[scores[nearby].argsort(kind="stable")[len(nearby) // 2]])
    return np.array(rows)


def _history(task: HeldOut, user: int) -> tuple[str, list[int]]:
    """A user's items: the latest first if the task is to predict what comes next.

    Otherwise the most typical first, by their cosine similarity to the user's other items.
    """
    items = task.known[[user]].indices
    if task.histories is not None:
        own = task.histories.items[task.histories.users == user]
        return "recent", list(dict.fromkeys(own[np.isin(own, items)][::-1].tolist()))
    columns = task.known[:, items].astype(np.float64)
    unit = columns * columns.sum(axis=0) ** -0.5
    similarity = unit.T @ unit.sum(axis=1)
    return "typical", items[np.argsort(-similarity, kind="stable")].tolist()
