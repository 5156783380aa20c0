"""Rewards measured on pairs that the backbone has never seen. They are not in the paper.

Unlike a margin on training pairs, they cannot be raised by memorising edges.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.dpao.rewards import Rewarded, interaction_matrix
from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.dpao.walks import Walks
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.readout import NodesAtDepth

_POSITIVES = 16  # of one node, in one round
_NEGATIVES = 256
_CANDIDATES, _TOP_CANDIDATES = 1024, 32
_COST_PAIRS = 1024


class _Positives(NamedTuple):
    rows: np.ndarray  # whose positive each is
    nodes: np.ndarray
    shares: np.ndarray  # they sum to 1 over a row


class HeldOutReward:
    """How well a depth orders a node's held-out positives and sampled negatives.

    A depth's quality is the share of such pairs that it gets right, ties counting half; its
    reward is that less the mean over the depths. A longer vector earns nothing.
    """

    def __init__(
        self, data: TrainingGraph, held_out: np.ndarray, warm_up: int, rng: np.random.Generator
    ) -> None:
        self._held_out = interaction_matrix(held_out, data)
        self._known = interaction_matrix(data.pairs, data) + self._held_out
        self._sizes = np.diff(self._held_out.indptr)
        self._degrees = np.diff(self._known.indptr) - self._sizes
        self._data, self._warm_up, self._rng = data, warm_up, rng

    def __call__(self, own: Walks, other: Walks, snapshot: Snapshot) -> Rewarded | None:
        steps = self._steps(own, self._sizes[own.nodes] > 0)
        if steps is None:
            return None
        nodes = own.nodes[steps]
        side = self._data.item_nodes if nodes[0] < self._data.n_users else self._data.user_nodes
        negatives = self._rng.integers(side.start, side.stop, _NEGATIVES)
        positives = self._positives(nodes)
        rows = snapshot.tensor(positives.rows)

        positive = snapshot.pairs(nodes[positives.rows], snapshot.at(positives.nodes))
        negative = snapshot.grid(nodes, snapshot.at(negatives))
        allowed = snapshot.tensor(1.0 - self._known[nodes][:, negatives].toarray())
        allowed /= allowed.sum(1, keepdim=True).clamp(min=1)
        agreement = (positive[:, :, None] - negative[rows]).sign_() @ allowed[rows, :, None]
        quality = (1 + _mean_by_row(agreement.squeeze(2), positives, len(nodes), snapshot)) / 2
        return Rewarded(steps, quality - quality.mean(1, keepdim=True), quality)

    def _steps(self, walks: Walks, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        usable[:, : self._warm_up] = False
        which, steps = usable.nonzero()
        return (which, steps) if len(steps) and self._sizes.any() else None

    def _positives(self, nodes: np.ndarray) -> _Positives:
        """The nodes' held-out positives; of a hub's, evenly spaced ones from a random start."""
        sizes = self._sizes[nodes]
        taken = np.minimum(sizes, _POSITIVES)
        rows = np.arange(len(nodes)).repeat(taken)
        turns = np.arange(len(rows)) - (taken.cumsum() - taken)[rows]
        places = (turns + self._rng.random(len(nodes))[rows]) * (sizes[rows] / taken[rows])
        entries = self._held_out.indptr[nodes[rows]] + np.minimum(places, sizes[rows] - 1)
        return _Positives(rows, self._held_out.indices[entries.astype(int)], 1 / taken[rows])


class RankingReward(HeldOutReward):
    """What a depth does to the top of users' lists.

    A held-out item at rank r gains its user 1 / log₂(1 + r), over the number of that user's
    held-out items. A user's quality is the sum of those gains. An item's is the gains of the users
    who hold it out, less what other held-out items lose where it ranks above them; so a depth
    that merely makes an item look good to everyone earns nothing.

    Ranks are estimated from a sample of the items. Rewards are shares of the mean gain.
    """

    def __call__(self, own: Walks, other: Walks, snapshot: Snapshot) -> Rewarded | None:
        of_users = own.nodes[0, 0] < self._data.n_users
        # An item that nobody holds out can still get in the way of one that somebody does.
        # But one without any pair could only ever pay, and would teach new items to hide.
        is_rival = ~of_users & (self._degrees[own.nodes] > 0)
        steps = self._steps(own, (self._sizes[own.nodes] > 0) | is_rival)
        if steps is None:
            return None
        nodes, n_items = own.nodes[steps], self._data.n_items
        sample = self._data.n_users + self._rng.choice(n_items, min(_CANDIDATES, n_items), False)
        candidates = snapshot.at(sample)
        if of_users:
            gains = quality = self._user_gains(nodes, candidates, snapshot)
        else:
            # Per interaction, or the hubs' rewards would drown the others'.
            weights = snapshot.tensor(1 / (1 + self._degrees[nodes]))[:, None]
            gains = weights * self._item_gains(nodes, candidates, snapshot)
            quality = gains - weights * self._item_costs(nodes, candidates, snapshot)
        rewards = (quality - quality.mean(1, keepdim=True)) / gains.mean().clamp(min=1e-4)
        return Rewarded(steps, rewards, quality)

    def _user_gains(
        self, users: np.ndarray, candidates: NodesAtDepth, snapshot: Snapshot
    ) -> Tensor:
        positives = self._positives(users)
        scores = snapshot.pairs(users[positives.rows], snapshot.at(positives.nodes))
        best = self._best(users, candidates, snapshot.grid(users, candidates), snapshot)
        ranks = self._ranks(scores, best[snapshot.tensor(positives.rows)])
        return _mean_by_row(self._gain(ranks), positives, len(users), snapshot)

    def _item_gains(
        self, items: np.ndarray, candidates: NodesAtDepth, snapshot: Snapshot
    ) -> Tensor:
        positives = self._positives(items)
        if len(positives.rows) == 0:
            return snapshot.tensor(np.zeros((len(items), snapshot.max_depth)))
        scores = snapshot.pairs(items[positives.rows], snapshot.at(positives.nodes))
        gains = self._gain(self._ranks_for(positives.nodes, scores, candidates, snapshot))
        gains *= snapshot.tensor(self._sizes[items][positives.rows] / self._sizes[positives.nodes])[
            :, None
        ]
        return _mean_by_row(gains, positives, len(items), snapshot)

    def _item_costs(
        self, items: np.ndarray, candidates: NodesAtDepth, snapshot: Snapshot
    ) -> Tensor:
        """What the items take from others, judged by a sample of the held-out pairs."""
        n_pairs = self._held_out.nnz // 2  # the users' rows come first
        entries = self._rng.choice(n_pairs, min(_COST_PAIRS, n_pairs), replace=False)
        users = np.searchsorted(self._held_out.indptr, entries, side="right") - 1
        at_users = snapshot.at(users)
        scores = snapshot.readout.score(at_users, snapshot.at(self._held_out.indices[entries]))
        ranks = self._ranks_for(users, scores[:, None], candidates, snapshot).squeeze(1)
        lost = self._gain(ranks) - self._gain(ranks + 1)
        lost *= snapshot.tensor(n_pairs / len(entries) / self._sizes[users])
        lost = lost * snapshot.tensor(1.0 - self._known[items][:, users].toarray())
        above = snapshot.grid(items, at_users) > scores
        return (above.to(lost.dtype) @ lost[:, :, None]).squeeze(2)

    def _ranks_for(
        self, users: np.ndarray, scores: Tensor, candidates: NodesAtDepth, snapshot: Snapshot
    ) -> Tensor:
        """Where ``scores`` would rank in the lists of ``users``, who are at their greedy depths."""
        distinct, rows = np.unique(users, return_inverse=True)
        grid = snapshot.readout.grid(snapshot.at(distinct), candidates)[:, None]
        best = self._best(distinct, candidates, grid, snapshot)
        return self._ranks(scores, best[snapshot.tensor(rows)])

    def _best(
        self, users: np.ndarray, candidates: NodesAtDepth, scores: Tensor, snapshot: Snapshot
    ) -> Tensor:
        """The highest of (users, depths, candidates) scores, among items that the user lacks."""
        rows, columns = self._known[users][:, candidates.nodes.numpy(force=True).copy()].nonzero()
        scores[snapshot.tensor(rows), :, snapshot.tensor(columns)] = -torch.inf
        return scores.topk(min(_TOP_CANDIDATES, scores.shape[2]), sorted=False).values

    def _ranks(self, scores: Tensor, best: Tensor) -> Tensor:
        """From 1. A score between two sampled candidates is taken to lie midway.

        A tie is a loss, or a depth that scores all items alike would rank each one first.
        """
        return self._rank_below((best >= scores[:, :, None]).sum(2))

    def _rank_below(self, n_candidates: Tensor) -> Tensor:
        return (n_candidates + 0.5) * max(self._data.n_items / _CANDIDATES, 1) + 0.5

    def _gain(self, ranks: Tensor) -> Tensor:
        """It falls to zero at the last rank that is told apart."""
        last = self._rank_below(torch.tensor(_TOP_CANDIDATES))
        return (1 / torch.log2(1 + ranks) - 1 / torch.log2(1 + last)).clamp(min=0)


def _mean_by_row(values: Tensor, positives: _Positives, n_rows: int, snapshot: Snapshot) -> Tensor:
    weighted = values * snapshot.tensor(positives.shares)[:, None]
    totals = weighted.new_zeros(n_rows, values.shape[1])
    return totals.index_add_(0, snapshot.tensor(positives.rows), weighted)
