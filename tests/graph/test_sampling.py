from collections import Counter

import pytest
import torch

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.negatives import AbsentColumns
from kgrec_dpao.graph.sampling import DepthSampler


def test_a_seed_is_expanded_only_as_far_as_its_depth():
    two_chains = dgl.graph(([1, 2, 3, 5, 6, 7], [0, 1, 2, 4, 5, 6]))
    depths = torch.tensor([1, 0, 0, 0, 3, 0, 0, 0])
    sampler = DepthSampler(depths, [-1] * 3)
    [(inputs, _, blocks)] = dgl.dataloading.DataLoader(
        two_chains, torch.tensor([0, 4]), sampler, batch_size=2
    )
    assert sorted(inputs.tolist()) == [0, 1, 4, 5, 6, 7]
    assert [block.num_edges() for block in blocks] == [4, 2, 1]


def test_a_fanout_bounds_the_edges_into_a_node():
    star = dgl.graph((torch.arange(1, 50), torch.zeros(49).long()))
    _, _, [block] = DepthSampler(torch.ones(50).long(), [7]).sample_blocks(star, torch.tensor([0]))
    assert block.num_edges() == 7


def test_negatives_are_uniform_over_the_absent_columns():
    torch.manual_seed(0)
    absent = AbsentColumns(torch.tensor([0, 0, 0, 2, 2]), torch.tensor([0, 2, 4, 1, 1]), 5)
    for row, expected in enumerate([{1, 3}, {0, 1, 2, 3, 4}, {0, 2, 3, 4}]):
        counts = Counter(absent.draw(torch.full((6000,), row)).tolist())
        assert counts == pytest.approx(dict.fromkeys(expected, 6000 / len(expected)), rel=0.1)
