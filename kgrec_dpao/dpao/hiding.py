"""Which training pairs are hidden from the backbone during the rounds, to serve as rewards."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph

_HELD_OUT_SHARE = 0.1
_MOST_NEW_NODES = 0.2  # of a side
_PAIRS_OF_A_NEW_USER = 2  # those that stay visible


class NewNodeShares(NamedTuple):
    """The shares of the held-out pairs whose user, or whose item, is to be new."""

    users: float = 0.0
    items: float = 0.0

    @classmethod
    def in_validation(cls, data: TrainingGraph, valid: HeldOut) -> Self:
        history, ends = data.histories.binary, valid.relevant.nonzero()
        if len(ends[0]) == 0:
            return cls()
        degrees = history.sum(axis=1), history.sum(axis=0)
        return cls(*(float((d[nodes] == 0).mean()) for d, nodes in zip(degrees, ends, strict=True)))


def hide_pairs(
    data: TrainingGraph, new: NewNodeShares, rng: np.random.Generator
) -> tuple[TrainingGraph, np.ndarray]:
    """The visible data and the hidden pairs.

    A tenth of the pairs is hidden at random, and so are all pairs of some items and most of some
    users'. Every user keeps a pair, unless all their items are hidden.
    """
    pairs = rng.permutation(data.pairs)
    is_hidden = rng.random(len(pairs)) < _HELD_OUT_SHARE
    is_new_user, is_new_item = (
        rng.random(count) < _share_of_nodes(share) if share else np.zeros(count, dtype=bool)
        for count, share in zip((data.n_users, data.n_items), new, strict=True)
    )
    if is_new_item[pairs[:, 1]].all():
        is_new_item[:] = False
    by_user = np.lexsort((is_new_item[pairs[:, 1]], pairs[:, 0]))
    users, turns = pairs[by_user, 0], np.empty(len(pairs), dtype=int)
    turns[by_user] = np.arange(len(pairs)) - np.searchsorted(users, users)
    is_hidden = is_hidden & (turns > 0) | is_new_user[pairs[:, 0]] & (turns >= _PAIRS_OF_A_NEW_USER)
    is_hidden |= is_new_item[pairs[:, 1]]
    visible = replace(data, pairs=pairs[~is_hidden])
    return visible.without_items(is_new_item) if new.items else visible, pairs[is_hidden]


def _share_of_nodes(share_of_pairs: float) -> float:
    """Solves s = q / (q + 0.1 (1 - q)): new nodes give all their pairs, and the others a tenth."""
    share = _HELD_OUT_SHARE * share_of_pairs / (1 - (1 - _HELD_OUT_SHARE) * share_of_pairs)
    return min(share, _MOST_NEW_NODES)
