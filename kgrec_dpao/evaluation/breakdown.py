"""What a mean hides: whom the lists serve, and which items they show."""

from typing import Any

import numpy as np

from kgrec_dpao.evaluation.metrics import cutoff_of
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.scoring.ranking import NO_ITEM

_GROUPS = 4


def equal_shares(counts: np.ndarray, n_groups: int = _GROUPS) -> np.ndarray:
    """Each node's group, from the least active, such that the groups' totals are about equal.

    Equal counts share a group, so some groups may be empty.
    """
    values, places, sizes = np.unique(counts, return_inverse=True, return_counts=True)
    totals = values * sizes
    middles = (totals.cumsum() - totals / 2) / max(totals.sum(), 1)
    return (middles * n_groups).astype(np.int64)[places]


def breakdown(part: HeldOut, lists: np.ndarray, metric: str) -> dict[str, Any]:
    """Figures of the lists of ``part``'s users. Activity and popularity count the pairs it knows.

    - ``coverage``: the share of the items that are in any list
    - ``novelty``: the mean of -log₂ of the share of users who have a listed item
    - ``popularity_bias``: the listed items' mean popularity over the held-out items'
    """
    lists = lists[:, : cutoff_of(metric)]
    popularity, activity = part.known.sum(axis=0), np.diff(part.known.indptr)[part.users]
    listed, wanted = lists[lists != NO_ITEM], part.relevant[part.users].indices
    scores, found = part.metrics(lists, [cutoff_of(metric)])[metric], lists[part.hits(lists)]

    user_groups, item_groups = equal_shares(activity), equal_shares(popularity)
    by_activity = [
        {
            "up_to": int(activity[members].max()),
            "size": int(members.sum()),
            "score": float(scores[members].mean()),
        }
        for members in (user_groups == group for group in np.unique(user_groups))
    ]
    by_popularity = [
        {
            "up_to": int(popularity[members].max()),
            "size": int(members.sum()),
            "score": float(members[found].sum() / members[wanted].sum()),
        }
        for members in (item_groups == group for group in np.unique(item_groups[wanted]))
    ]
    shares = popularity[listed].clip(min=1) / part.known.shape[0]
    return {
        "coverage": len(np.unique(listed)) / len(popularity),
        "novelty": float(-np.log2(shares).mean()),
        "popularity_bias": float(popularity[listed].mean() / max(popularity[wanted].mean(), 1)),
        "by_activity": by_activity,
        "by_popularity": by_popularity,
    }
