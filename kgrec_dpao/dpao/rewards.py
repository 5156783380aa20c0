"""What a depth is worth to a node: the paper's reward, and one measured on held-out pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from kgrec_dpao.dpao.walks import Walks
from kgrec_dpao.graph.training_graph import TrainingGraph, pair_matrix

_NEGATIVES = 256


@dataclass(frozen=True)
class Snapshot:
    """The backbone and the policy as they stand at the start of a round."""

    vectors: Callable[[np.ndarray, np.ndarray], Tensor]  # E(node, depth)
    greedy: np.ndarray  # a depth per node
    max_depth: int

    def at_every_depth(self, nodes: np.ndarray) -> Tensor:
        """(nodes, depths, D)"""
        depths = np.tile(np.arange(1, self.max_depth + 1), len(nodes))
        return self.vectors(nodes.repeat(self.max_depth), depths).unflatten(0, (len(nodes), -1))


class Rewarded(NamedTuple):
    """The steps of some walks that earned a reward."""

    steps: tuple[np.ndarray, np.ndarray]  # walk and step of each
    rewards: Tensor  # (steps, depths): what each depth would have earned
    quality: Tensor  # (steps, depths): the measure that the rewards derive from
    triples: tuple[np.ndarray, np.ndarray] | None = None  # (3, n) nodes and depths to train on


class Reward(Protocol):
    def __call__(self, own: Walks, other: Walks, snapshot: Snapshot) -> Rewarded | None:
        """Judge the ``own`` walks, which ran beside ``other``. None if no step earns a reward."""


def partner_matrix(pairs: np.ndarray, data: TrainingGraph) -> sparse.csr_array:
    """Symmetric, over users and items as node numbers."""
    size = data.n_users + data.n_items
    edges = pairs + np.array([0, data.n_users])
    return pair_matrix(np.concatenate([edges, edges[:, ::-1]]), size, size)


def margin_shares(margins: Tensor) -> Tensor:
    """Equation 6 with absolute values below the line. As printed, it inverts a negative sum."""
    return margins / (margins.abs().sum(-1, keepdim=True) + 1e-8)


class PaperReward:
    """Algorithm 2: how far a depth sets a node's partners above the other nodes of the other walk.

    K⁺ is the partners that the other walk has logged so far, and as many negatives are drawn from
    the rest of its list. The margin of depth c is ``E(s, c) · (mean K⁺ - mean negatives)``.
    """

    def __init__(self, data: TrainingGraph, warm_up: int, rng: np.random.Generator) -> None:
        self._partners = partner_matrix(data.pairs, data)
        self._n_users, self._warm_up, self._rng = data.n_users, warm_up, rng

    def __call__(self, own: Walks, other: Walks, snapshot: Snapshot) -> Rewarded | None:
        n_walks, length = own.nodes.shape
        walks, steps = np.divmod(np.arange(n_walks * length), length)
        # Within a step the user moves first, so only the item's walk sees that step's entry.
        n_logged = steps + (own.nodes[0, 0] >= self._n_users)
        logged = np.arange(length) < n_logged[:, None]
        linked = self._partners[own.nodes[walks, steps, None], other.nodes[walks]].toarray() > 0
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
        gaps = snapshot.vectors(nodes[1], depths[1]) - snapshot.vectors(nodes[2], depths[2])
        sizes = torch.as_tensor(positive.sum(1), device=gaps.device)
        mean_gaps = torch.segment_reduce(gaps, "mean", lengths=sizes)
        margins = (snapshot.at_every_depth(own.nodes[walks, steps]) * mean_gaps[:, None]).sum(2)
        return Rewarded((walks, steps), margin_shares(margins), margins, (nodes, depths))

    def _draw_negatives(self, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
        """A negative entry for each positive one, with replacement only where there are too few."""
        rows, available = positive.nonzero()[0], negative.sum(1)
        shuffled = np.argsort(self._rng.random(negative.shape) + ~negative, axis=1)
        in_turn = (positive.cumsum(1) - 1)[positive]
        short = (available < positive.sum(1))[rows]
        return shuffled[rows, np.where(short, self._rng.integers(available[rows]), in_turn)]


class HeldOutReward:
    """How well a depth ranks partners that the backbone has never seen. Not in the paper.

    A depth's quality is the share of (held-out partner, sampled non-partner) pairs that it orders
    correctly, ties counting half; its reward is that less the mean over the depths. Unlike a
    margin, this cannot be raised by memorising edges or by a longer vector.
    """

    def __init__(
        self, data: TrainingGraph, held_out: np.ndarray, warm_up: int, rng: np.random.Generator
    ) -> None:
        self._held_out = partner_matrix(held_out, data)
        self._partners = partner_matrix(data.pairs, data) + self._held_out
        self._n_users, self._warm_up, self._rng = data.n_users, warm_up, rng

    def __call__(self, own: Walks, other: Walks, snapshot: Snapshot) -> Rewarded | None:
        usable = np.diff(self._held_out.indptr)[own.nodes] > 0
        usable[:, : self._warm_up] = False
        if not usable.any():
            return None
        quality = self.quality(own.nodes[usable], snapshot)
        walks, steps = usable.nonzero()
        return Rewarded((walks, steps), quality - quality.mean(1, keepdim=True), quality)

    def quality(self, nodes: np.ndarray, snapshot: Snapshot) -> Tensor:
        """(nodes, depths), for nodes of one type that have held-out partners."""
        n_users, n_nodes = self._n_users, self._partners.shape[0]
        first, end = (n_users, n_nodes) if nodes[0] < n_users else (0, n_users)
        negatives = self._rng.integers(first, end, _NEGATIVES)
        held_out = self._held_out[nodes]
        own = snapshot.at_every_depth(nodes)
        sizes = torch.as_tensor(np.diff(held_out.indptr), dtype=torch.long, device=own.device)
        rows = torch.repeat_interleave(sizes)

        positives = snapshot.vectors(held_out.indices, snapshot.greedy[held_out.indices])
        positive_scores = (own[rows] * positives[:, None]).sum(2, keepdim=True)
        negative_scores = own @ snapshot.vectors(negatives, snapshot.greedy[negatives]).T
        allowed = own.new_tensor(self._partners[nodes][:, negatives].toarray() == 0)
        allowed /= allowed.sum(1, keepdim=True).clamp(min=1)
        agreement = (positive_scores - negative_scores[rows]).sign_() @ allowed[rows, :, None]
        return (1 + torch.segment_reduce(agreement.squeeze(2), "mean", lengths=sizes)) / 2
