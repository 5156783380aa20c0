import numpy as np
import pytest
import torch

from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.dpao.policy import prepare_reward
from kgrec_dpao.dpao.rewards import HeldOutReward, PaperReward, Snapshot, margin_shares
from kgrec_dpao.dpao.walks import Walks
from kgrec_dpao.graph.training_graph import TrainingGraph
from tests.support import two_tastes

# Users 0 and 1; items 0 to 3, which are nodes 2 to 5.
DATA = TrainingGraph(2, 4, 0, 0, np.array([[0, 0], [1, 1]]), np.empty((0, 3), dtype=int))


def snapshot(table):
    """``table`` is (nodes, depths, D). Every greedy depth is 1."""
    greedy = np.ones(len(table), dtype=int)
    return Snapshot(lambda nodes, depths: table[nodes, depths - 1], greedy, table.shape[1])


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

    # Only at its third step has the user seen both a partner and a stranger logged.
    assert [steps.tolist() for steps in rewarded.steps] == [[0], [2]]
    margins = table[0] @ (table[2, 2] - table[4, 1])
    torch.testing.assert_close(rewarded.rewards[0], margins / margins.abs().sum())
    assert [part.ravel().tolist() for part in rewarded.triples] == [[0, 2, 4], [2, 3, 2]]


def test_the_papers_reward_skips_a_walk_without_partners():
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


def test_held_out_pairs_are_hidden_from_the_backbone():
    data = two_tastes().training_graph()
    reward, visible = prepare_reward(data, DPAOConfig(reward="held-out"), np.random.default_rng(0))
    held_out = reward._held_out[: data.n_users, data.n_users :]
    assert held_out.nnz == pytest.approx(0.1 * len(data.pairs), rel=0.4)
    assert (held_out + visible.interactions != data.interactions).nnz == 0
