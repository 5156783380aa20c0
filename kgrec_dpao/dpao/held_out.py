"""Rewards measured on pairs that the backbone has never seen. They are not in the paper.

Unlike a margin on training pairs, they cannot be raised by memorising edges.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.dpao.rewards import Rewarded, partner_matrix
from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.dpao.walks import Walks
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.readout import NodesAtDepth

_PARTNERS = 16  # of one node, in one round
_STRANGERS = 256
_RIVALS, _TOP_RIVALS = 1024, 32
_WITNESSES = 1024


class _Partners(NamedTuple):
    rows: np.ndarray  # whose partner each is
    nodes: np.ndarray
    shares: np.ndarray  # they sum to 1 over a row


class HeldOutReward:
    """How well a depth orders a node's held-out partners and sampled strangers.

    A depth's quality is the share of such pairs that it gets right, ties counting half; its
    reward is that less the mean over the depths. A longer vector earns nothing.
    """

    def __init__(
        self, data: TrainingGraph, held_out: np.ndarray, warm_up: int, rng: np.random.Generator
    ) -> None:
        self._held_out = partner_matrix(held_out, data)
        self._known = partner_matrix(data.pairs, data) + self._held_out
        self._sizes = np.diff(self._held_out.indptr)
        self._degrees = np.diff(self._known.indptr) - self._sizes
        self._data, self._warm_up, self._rng = data, warm_up, rng

    def __call__(self, own: Walks, other: Walks, snapshot: Snapshot) -> Rewarded | None:
        steps = self._steps(own, self._sizes[own.nodes] > 0)
        if steps is None:
            return None
        nodes = own.nodes[steps]
        side = self._data.item_nodes if nodes[0] < self._data.n_users else self._data.user_nodes
        strangers = self._rng.integers(side.start, side.stop, _STRANGERS)
        partners = self._partners(nodes)
        rows = snapshot.tensor(partners.rows)

        positive = snapshot.pairs(nodes[partners.rows], snapshot.at(partners.nodes))
        negative = snapshot.grid(nodes, snapshot.at(strangers))
        allowed = snapshot.tensor(1.0 - self._known[nodes][:, strangers].toarray())
        allowed /= allowed.sum(1, keepdim=True).clamp(min=1)
        agreement = (positive[:, :, None] - negative[rows]).sign_() @ allowed[rows, :, None]
        quality = (1 + _mean_by_row(agreement.squeeze(2), partners, len(nodes), snapshot)) / 2
        return Rewarded(steps, quality - quality.mean(1, keepdim=True), quality)

    def _steps(self, walks: Walks, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        usable[:, : self._warm_up] = False
        which, steps = usable.nonzero()
        return (which, steps) if len(steps) and self._sizes.any() else None

    def _partners(self, nodes: np.ndarray) -> _Partners:
        """The nodes' held-out partners; of a hub's, evenly spaced ones from a random start."""
        sizes = self._sizes[nodes]
        taken = np.minimum(sizes, _PARTNERS)
        rows = np.arange(len(nodes)).repeat(taken)
        turns = np.arange(len(rows)) - (taken.cumsum() - taken)[rows]
        places = (turns + self._rng.random(len(nodes))[rows]) * (sizes[rows] / taken[rows])
        entries = self._held_out.indptr[nodes[rows]] + np.minimum(places, sizes[rows] - 1)
        return _Partners(rows, self._held_out.indices[entries.astype(int)], 1 / taken[rows])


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
        steps = self._steps(own, (self._sizes[own.nodes] > 0) | ~of_users)
        if steps is None:
            return None
        nodes, n_items = own.nodes[steps], self._data.n_items
        sample = self._data.n_users + self._rng.choice(n_items, min(_RIVALS, n_items), False)
        rivals = snapshot.at(sample)
        if of_users:
            gains = quality = self._user_gains(nodes, rivals, snapshot)
        else:
            # Per interaction, or the hubs' rewards would drown the others'.
            weights = snapshot.tensor(1 / (1 + self._degrees[nodes]))[:, None]
            gains = weights * self._item_gains(nodes, rivals, snapshot)
            quality = gains - weights * self._item_costs(nodes, rivals, snapshot)
        rewards = (quality - quality.mean(1, keepdim=True)) / gains.mean().clamp(min=1e-4)
        return Rewarded(steps, rewards, quality)

    def _user_gains(self, users: np.ndarray, rivals: NodesAtDepth, snapshot: Snapshot) -> Tensor:
        partners = self._partners(users)
        scores = snapshot.pairs(users[partners.rows], snapshot.at(partners.nodes))
        best = self._best(users, rivals, snapshot.grid(users, rivals), snapshot)
        ranks = self._ranks(scores, best[snapshot.tensor(partners.rows)])
        return _mean_by_row(self._gain(ranks), partners, len(users), snapshot)

    def _item_gains(self, items: np.ndarray, rivals: NodesAtDepth, snapshot: Snapshot) -> Tensor:
        partners = self._partners(items)
        if len(partners.rows) == 0:
            return snapshot.tensor(np.zeros((len(items), snapshot.max_depth)))
        scores = snapshot.pairs(items[partners.rows], snapshot.at(partners.nodes))
        gains = self._gain(self._ranks_for(partners.nodes, scores, rivals, snapshot))
        gains *= snapshot.tensor(self._sizes[items][partners.rows] / self._sizes[partners.nodes])[
            :, None
        ]
        return _mean_by_row(gains, partners, len(items), snapshot)

    def _item_costs(self, items: np.ndarray, rivals: NodesAtDepth, snapshot: Snapshot) -> Tensor:
        """What the items take from others, judged by a sample of the held-out pairs."""
        n_pairs = self._held_out.nnz // 2  # the users' rows come first
        entries = self._rng.choice(n_pairs, min(_WITNESSES, n_pairs), replace=False)
        users = np.searchsorted(self._held_out.indptr, entries, side="right") - 1
        at_users = snapshot.at(users)
        scores = snapshot.readout.score(at_users, snapshot.at(self._held_out.indices[entries]))
        ranks = self._ranks_for(users, scores[:, None], rivals, snapshot).squeeze(1)
        lost = self._gain(ranks) - self._gain(ranks + 1)
        lost *= snapshot.tensor(n_pairs / len(entries) / self._sizes[users])
        lost = lost * snapshot.tensor(1.0 - self._known[items][:, users].toarray())
        above = snapshot.grid(items, at_users) > scores
        return (above.to(lost.dtype) @ lost[:, :, None]).squeeze(2)

    def _ranks_for(
        self, users: np.ndarray, scores: Tensor, rivals: NodesAtDepth, snapshot: Snapshot
    ) -> Tensor:
        """Where ``scores`` would rank in the lists of ``users``, who are at their greedy depths."""
        distinct, rows = np.unique(users, return_inverse=True)
        grid = snapshot.readout.grid(snapshot.at(distinct), rivals)[:, None]
        best = self._best(distinct, rivals, grid, snapshot)
        return self._ranks(scores, best[snapshot.tensor(rows)])

    def _best(
        self, users: np.ndarray, rivals: NodesAtDepth, scores: Tensor, snapshot: Snapshot
    ) -> Tensor:
        """The highest of (users, depths, rivals) scores, among items that the user lacks."""
        rows, columns = self._known[users][:, rivals.nodes.numpy(force=True).copy()].nonzero()
        scores[snapshot.tensor(rows), :, snapshot.tensor(columns)] = -torch.inf
        return scores.topk(min(_TOP_RIVALS, scores.shape[2]), sorted=False).values

    def _ranks(self, scores: Tensor, best: Tensor) -> Tensor:
        """From 1. A score between two sampled rivals is taken to lie midway.

        A tie is a loss, or a depth that scores all items alike would rank each one first.
        """
        return self._rank_below((best >= scores[:, :, None]).sum(2))

    def _rank_below(self, n_rivals: Tensor) -> Tensor:
        return (n_rivals + 0.5) * max(self._data.n_items / _RIVALS, 1) + 0.5

    def _gain(self, ranks: Tensor) -> Tensor:
        """It falls to zero at the last rank that is told apart."""
        last = self._rank_below(torch.tensor(_TOP_RIVALS))
        return (1 / torch.log2(1 + ranks) - 1 / torch.log2(1 + last)).clamp(min=0)


def _mean_by_row(values: Tensor, partners: _Partners, n_rows: int, snapshot: Snapshot) -> Tensor:
    weighted = values * snapshot.tensor(partners.shares)[:, None]
    totals = weighted.new_zeros(n_rows, values.shape[1])
    return totals.index_add_(0, snapshot.tensor(partners.rows), weighted)
