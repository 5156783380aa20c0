"""What a depth is worth to a node: the form of a reward, and the paper's."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.dpao.walks import Walks
from kgrec_dpao.graph.negatives import NegativeSampler
from kgrec_dpao.graph.training_graph import TrainingGraph, pair_matrix

Triples = tuple[np.ndarray, np.ndarray]  # nodes and their depths, each (3, n)


class Rewarded(NamedTuple):
    """The steps of some walks that earned a reward."""

    steps: tuple[np.ndarray, np.ndarray]  # walk and step of each
    rewards: Tensor  # (steps, depths): what each depth would have earned
    quality: Tensor  # (steps, depths): the measure that the rewards derive from
    triples: Triples | None = None  # for the backbone to train on


class Reward(Protocol):
    def __call__(self, own: Walks, other: Walks, snapshot: Snapshot) -> Rewarded | None:
        """Judge the ``own`` walks, which ran beside ``other``. None if no step earns a reward."""


def interaction_matrix(pairs: np.ndarray, data: TrainingGraph) -> sparse.csr_array:
    """Symmetric, over users and items as node numbers."""
    size = data.n_users + data.n_items
    one_way = pair_matrix(pairs + np.array([0, data.n_users]), size, size).astype(bool)
    return one_way + one_way.T


def margin_shares(margins: Tensor) -> Tensor:
    """Equation 6 with absolute values below the line. As printed, it inverts a negative sum."""
    return margins / (margins.abs().sum(-1, keepdim=True) + 1e-8)


class PaperReward:
    """Algorithm 2: how far a depth sets a node's positives above the other nodes of the other walk.

    K⁺ is the positives that the other walk has logged so far, and as many negatives are drawn from
    the rest of its list. The margin of depth c is ``E(s, c) · (mean K⁺ - mean negatives)``.
    """

    def __init__(self, data: TrainingGraph, warm_up: int, rng: np.random.Generator) -> None:
        self._positives = interaction_matrix(data.pairs, data)
        self._n_users, self._warm_up, self._rng = data.n_users, warm_up, rng

    def __call__(self, own: Walks, other: Walks, snapshot: Snapshot) -> Rewarded | None:
        n_walks, length = own.nodes.shape
        walks, steps = np.divmod(np.arange(n_walks * length), length)
        # Within a step the user moves first, so only the item's walk sees that step's entry.
        n_logged = steps + (own.nodes[0, 0] >= self._n_users)
        logged = np.arange(length) < n_logged[:, None]
        linked = self._positives[own.nodes[walks, steps, None], other.nodes[walks]].toarray() > 0
        positive, negative = logged & linked, logged & ~linked
        usable = (steps >= self._warm_up) & positive.any(1) & negative.any(1)
        if not usable.any():
            return None
        walks, steps, positive = walks[usable], steps[usable], positive[usable]

        rows, positives = positive.nonzero()
        negatives = self._draw_negatives(positive, negative[usable])
        nodes, depths = (
            np.stack(
                [a[walks[rows], steps[rows]], b[walks[rows], positives], b[walks[rows], negatives]]
            )
            for a, b in ((own.nodes, other.nodes), (own.depths, other.depths))
        )
        self._replace_negatives(nodes, depths, snapshot.greedy)
        near, far = (snapshot.pairs(nodes[0], snapshot.at(nodes[i], depths[i])) for i in (1, 2))
        margins = torch.segment_reduce(near - far, "mean", lengths=snapshot.tensor(positive.sum(1)))
        return Rewarded((walks, steps), margin_shares(margins), margins, (nodes, depths))

    def _replace_negatives(self, nodes: np.ndarray, depths: np.ndarray, greedy: np.ndarray) -> None:
        """A subclass may put others in the third row."""

    def _draw_negatives(self, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
        """A negative entry for each positive one, with replacement only where there are too few."""
        rows, available = positive.nonzero()[0], negative.sum(1)
        shuffled = np.argsort(self._rng.random(negative.shape) + ~negative, axis=1)
        in_turn = (positive.cumsum(1) - 1)[positive]
        short = (available < positive.sum(1))[rows]
        return shuffled[rows, np.where(short, self._rng.integers(available[rows]), in_turn)]


class UniformNegativesReward(PaperReward):
    """The paper's ablation: negatives are any negatives, at their greedy depths."""

    def __init__(self, data: TrainingGraph, warm_up: int, rng: np.random.Generator) -> None:
        super().__init__(data, warm_up, rng)
        users, items = torch.from_numpy(data.pairs).T
        self._absent_items = NegativeSampler(users, items, data.n_items)
        self._absent_users = NegativeSampler(items, users, data.n_users)

    def _replace_negatives(self, nodes: np.ndarray, depths: np.ndarray, greedy: np.ndarray) -> None:
        anchors = torch.from_numpy(nodes[0]).long()
        if nodes[0, 0] < self._n_users:
            nodes[2] = self._absent_items.draw(anchors).numpy() + self._n_users
        else:
            nodes[2] = self._absent_users.draw(anchors - self._n_users).numpy()
        depths[2] = greedy[nodes[2]]
