"""The walks of one round."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kgrec_dpao.dpao.next_state import NextState


class Walks(NamedTuple):
    """Walks over one type of node, a row each: the paper's lists of (node, depth)."""

    nodes: np.ndarray  # (walks, steps)
    depths: np.ndarray  # (walks, steps)
    next_nodes: np.ndarray  # (walks, steps)


class NewItems(NamedTuple):
    """The items whose pairs are all hidden, and their share of the hidden pairs."""

    items: np.ndarray = np.empty(0, dtype=int)
    share: float = 0.0


def start_pairs(
    interactions: sparse.csr_array, count: int, rng: np.random.Generator, new_items: NewItems
) -> tuple[np.ndarray, np.ndarray]:
    """Uniform users, each with a uniform item of theirs, as node numbers.

    No user has a new item, so ``new_items`` take the place of their share of those items.
    """
    degrees = np.diff(interactions.indptr)
    users = rng.choice(np.flatnonzero(degrees), count)
    items = interactions.indices[interactions.indptr[users] + rng.integers(degrees[users])]
    if len(new_items.items):
        n_new = int(new_items.share * count)
        items[:n_new] = rng.choice(new_items.items, n_new)
    return users, items.astype(users.dtype) + interactions.shape[0]


def explore(
    greedy: np.ndarray, epsilon: float, max_depth: int, rng: np.random.Generator
) -> np.ndarray:
    """Replace each greedy depth by a random one with probability ``epsilon``."""
    random = rng.integers(1, max_depth + 1, greedy.shape)
    return np.where(rng.random(greedy.shape) < epsilon, random, greedy)


def walk(
    starts: np.ndarray,
    steps: int,
    choose_depths: Callable[[np.ndarray], np.ndarray],
    next_state: NextState,
    look_ahead: bool = True,
) -> Walks:
    """Without ``look_ahead``, the last step stays where it is: nothing would read its goal."""
    nodes, depths = [starts], []
    for step in range(1, steps + 1):
        depths.append(choose_depths(nodes[-1]))
        nodes.append(next_state(nodes[-1], depths[-1]) if look_ahead or step < steps else nodes[-1])
    path = np.stack(nodes, axis=1)
    return Walks(path[:, :-1], np.stack(depths, axis=1), path[:, 1:])
