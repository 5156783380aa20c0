from dataclasses import replace

import numpy as np
import pytest
import torch

from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.dpao.held_out import HeldOutReward, RankingReward
from kgrec_dpao.dpao.hiding import NewNodeShares, hide_pairs
from kgrec_dpao.dpao.policy import make_environment
from kgrec_dpao.dpao.rewards import PaperReward, UniformNegativesReward, margin_shares
from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.dpao.walks import Walks
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.readout import VectorReadout
from kgrec_dpao.testing.graphs import two_tastes

# Users 0 and 1; items 0 to 3, which are nodes 2 to 5.
DATA = TrainingGraph(2, 4, 0, 0, np.array([[0, 0], [1, 1]]), np.empty((0, 3), dtype=int))


def snapshot(table):
    """``table`` is (nodes, depths, D). Every greedy depth is 1."""
    greedy = np.ones(len(table), dtype=int)
    readout = VectorReadout(lambda at: table[at.nodes, at.depths - 1], DATA.n_users)
    return Snapshot(readout, greedy, table.shape[1], DATA.n_users, table.device)


def one_walk(nodes, depths):
    return Walks(np.array([nodes]), np.array([depths]), np.array([nodes]))


@pytest.mark.parametrize("sign", [1, -1, 0])
def test_margin_shares_keep_the_order_of_the_margins(sign):
    margins = sign * torch.tensor([1.0, 2, 3, 4])
    torch.testing.assert_close(margin_shares(margins), margins / 10)


def test_the_papers_reward_reads_the_other_walk_at_its_logged_depths():
    table = torch.randn(6, 3, 4)
    users, items = one_walk([0, 0, 0], [1, 1, 2]), one_walk([2, 4, 5], [3, 2, 1])
    rewarded = PaperReward(DATA, 0, np.random.default_rng(0))(users, items, snapshot(table))

    # Only at its third step has the user seen both a positive and a stranger logged.
    assert [steps.tolist() for steps in rewarded.steps] == [[0], [2]]
    margins = table[0] @ (table[2, 2] - table[4, 1])
    torch.testing.assert_close(rewarded.rewards[0], margins / margins.abs().sum())
    assert [part.ravel().tolist() for part in rewarded.triples] == [[0, 2, 4], [2, 3, 2]]


def test_the_papers_reward_skips_a_walk_without_positives():
    reward = PaperReward(DATA, 0, np.random.default_rng(0))
    users, items = one_walk([0, 0], [1, 1]), one_walk([4, 5], [1, 1])
    assert reward(users, items, snapshot(torch.randn(6, 3, 4))) is None


@pytest.mark.parametrize("lengths", [(1, 1, 1), (0.01, 50, 3)])
def test_the_held_out_reward_counts_ordered_pairs_whatever_a_vectors_length(lengths):
    table = torch.zeros(6, 3, 1)
    table[2:, 0, 0] = torch.tensor([9.0, -1, 1, -1])  # the training item is no negative
    table[0, :, 0] = torch.tensor([1.0, 0, -1]) * torch.tensor(lengths)
    reward = HeldOutReward(DATA, np.array([[0, 2]]), 0, np.random.default_rng(0))
    rewarded = reward(one_walk([1, 0], [1, 1]), None, snapshot(table))

    assert rewarded.steps[1].tolist() == [1]  # user 1 has nothing held out
    torch.testing.assert_close(rewarded.rewards, torch.tensor([[0.5, 0, -0.5]]))


def test_uniform_negatives_are_any_negatives_at_their_greedy_depths():
    reward = UniformNegativesReward(DATA, 0, np.random.default_rng(0))
    users, items = one_walk([0, 0, 0], [1, 1, 2]), one_walk([2, 4, 5], [3, 2, 1])
    triples = [reward(users, items, snapshot(torch.randn(6, 3, 4))).triples for _ in range(60)]
    assert {(nodes[2, 0], depths[2, 0]) for nodes, depths in triples} == {(3, 1), (4, 1), (5, 1)}


def gain(rank):
    return 1 / np.log2(1 + rank) - 1 / np.log2(34)


def test_the_ranking_reward_gives_a_user_the_gain_of_the_held_out_items_rank():
    table = torch.zeros(6, 2, 1)
    table[2:, 0, 0] = torch.tensor([9.0, 1, 3, 2])  # the training item is not ranked
    table[0, :, 0] = torch.tensor([1.0, -1])
    reward = RankingReward(DATA, np.array([[0, 2]]), 0, np.random.default_rng(0))
    rewarded = reward(one_walk([0], [1]), None, snapshot(table))
    assert rewarded.quality[0].tolist() == pytest.approx([gain(1), gain(3)])


def test_an_item_pays_for_pushing_a_held_out_item_down():
    table = torch.ones(6, 2, 1)
    table[2:, 0, 0], table[5, 1, 0] = torch.tensor([9.0, 1, 3, 2]), 4
    sold_once = replace(DATA, pairs=np.array([[0, 0], [1, 1], [1, 3]]))
    reward = RankingReward(sold_once, np.array([[0, 2]]), 0, np.random.default_rng(0))
    rewarded = reward(one_walk([5], [1]), None, snapshot(table))
    assert rewarded.quality[0].tolist() == pytest.approx([0, (gain(2) - gain(1)) / 2])


def test_an_item_without_any_pair_earns_no_reward():
    reward = RankingReward(DATA, np.array([[0, 2]]), 0, np.random.default_rng(0))
    assert reward(one_walk([5], [1]), None, snapshot(torch.ones(6, 2, 1))) is None


def test_held_out_pairs_are_hidden_from_the_backbone():
    data = two_tastes().training_graph()
    config, rng = DPAOConfig(reward="held-out"), np.random.default_rng(0)
    reward, visible, *_ = make_environment(data, config, rng, NewNodeShares())
    held_out = reward._held_out[: data.n_users, data.n_users :]
    assert held_out.nnz == pytest.approx(0.1 * len(data.pairs), rel=0.4)
    assert (held_out + visible.interactions != data.interactions).nnz == 0


@pytest.mark.parametrize("new", [NewNodeShares(items=0.4), NewNodeShares(users=0.4)])
def test_new_nodes_have_their_share_of_the_hidden_pairs(new):
    rng = np.random.default_rng(0)
    pairs = np.argwhere(rng.random((2000, 2000)) < 0.02)
    data = TrainingGraph(2000, 2000, 0, 0, pairs, np.empty((0, 3), dtype=int))
    visible, hidden = hide_pairs(data, new, rng)

    assert sorted(map(tuple, [*visible.pairs, *hidden])) == sorted(map(tuple, pairs))
    of_users, of_items = (visible.interactions.sum(axis=axis) for axis in (1, 0))
    assert of_users.min() > 0
    shares = (of_users[hidden[:, 0]] <= 2).mean(), (of_items[hidden[:, 1]] == 0).mean()
    assert shares == pytest.approx(new, abs=0.05)
