"""Filters on a table of interactions, with the columns ``user`` and ``item``."""

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.events.ordering import packed
from kgrec_dpao.data.events.roles import has_role
from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.data.ids import as_ids, codes_of, distinct_ids
from kgrec_dpao.errors import DataError, UsageError


def distinct_pairs(interactions: pd.DataFrame) -> pd.DataFrame:
    """Each (user, item) once, sorted by id. A repeated pair keeps its earliest ``time``."""
    pairs = _distinct(interactions)
    notes.dropped(len(interactions) - len(pairs), "repeats of an interaction")
    return pairs


def _distinct(interactions: pd.DataFrame) -> pd.DataFrame:
    users, items = as_ids(interactions["user"]), as_ids(interactions["item"])
    keys = packed(codes_of(users), codes_of(items))
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    rows = order[starts]
    pairs = pd.DataFrame({"user": users.array[rows], "item": items.array[rows]})
    if "time" in interactions:
        pairs["time"] = np.minimum.reduceat(interactions["time"].to_numpy()[order], starts)
    return pairs


def filter_rating(interactions: pd.DataFrame, minimum: float) -> pd.DataFrame:
    """The rows whose ``rating`` is at least ``minimum``.

    >>> log = pd.DataFrame({"user": "ann", "item": ["tea", "jam"], "rating": [5, 2]})
    >>> list(filter_rating(log, 4)["item"])
    ['tea']
    """
    ratings = interactions["rating"]
    kept = ratings >= minimum
    if len(kept) and not kept.any():
        raise DataError(
            f"No rating reaches {minimum:g}; the highest is {ratings.max():g}. Lower the minimum."
        )
    notes.dropped((ratings < minimum).sum(), f"interactions rated below {minimum:g}")
    notes.dropped(ratings.isna().sum(), "interactions without a rating")
    return interactions[kept]


def filter_core(interactions: pd.DataFrame, k: int) -> pd.DataFrame:
    """The largest set of distinct pairs in which every user and item has at least ``k``.

    >>> log = pd.DataFrame({"user": list("uuvvw"), "item": list("ababa")})
    >>> list(filter_core(log, 2)["user"])
    ['u', 'u', 'v', 'v']
    """
    return _core(distinct_pairs(interactions), k)


def core_ids(events: pd.DataFrame, k: int) -> dict[str, pd.Index]:
    """The users and the items of the k-core of the target events."""
    core = _core(_distinct(events.loc[has_role(events, TARGET), ["user", "item"]]), k)
    return {kind: distinct_ids([core[kind]]) for kind in ("user", "item")}


def _core(pairs: pd.DataFrame, k: int) -> pd.DataFrame:
    if k < 1:
        raise UsageError(f"{option('core')} must be at least 1, not {k}.")
    users = codes_of(pairs["user"])
    items = codes_of(pairs["item"]) + len(pairs["user"].cat.categories)
    ends = np.concatenate([users, items]), np.concatenate([items, users])
    degrees = np.bincount(ends[0])
    neighbours = sparse.csr_array((np.ones(len(ends[0]), dtype=bool), ends), (len(degrees),) * 2)
    # Peeling visits only the neighbours of what has just left, so each pair is seen twice at most.
    alive = degrees >= k
    leaving = np.flatnonzero(~alive)
    while len(leaving):
        touched, losses = np.unique(neighbours[leaving].indices, return_counts=True)
        degrees[touched] -= losses
        leaving = touched[alive[touched] & (degrees[touched] < k)]
        alive[leaving] = False
    kept = alive[users] & alive[items]
    if not kept.any():
        raise DataError(
            f"No interaction is left in the {k}-core. Lower {option('core')}, or leave it out."
        )
    notes.dropped((~kept).sum(), f"interactions outside the {k}-core")
    return pairs[kept]
