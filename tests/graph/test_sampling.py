from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.negatives import NegativeSampler
from kgrec_dpao.graph.neighbours import spread_sample
from kgrec_dpao.graph.sampling import DepthSampler
from kgrec_dpao.testing.graphs import random_training_graph

EDGES = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1, max_size=30)


def test_a_seed_is_expanded_only_as_far_as_its_depth():
    two_chains = dgl.graph(([1, 2, 3, 5, 6, 7], [0, 1, 2, 4, 5, 6]))
    depths = torch.tensor([1, 0, 0, 0, 3, 0, 0, 0])
    sampler = DepthSampler(depths, [-1] * 3)
    [(inputs, _, blocks)] = dgl.dataloading.DataLoader(
        two_chains, torch.tensor([0, 4]), sampler, batch_size=2
    )
    assert sorted(inputs.tolist()) == [0, 1, 4, 5, 6, 7]
    assert [block.num_edges() for block in blocks] == [4, 2, 1]


def test_blocks_and_their_data_go_to_the_output_device():
    sampler = DepthSampler(2, output_device="meta")
    inputs, _, blocks = sampler.sample_blocks(dgl.graph(([1, 2], [0, 1])), torch.tensor([0]))
    places = [inputs, *blocks, *(block.edata[dgl.EID] for block in blocks)]
    assert {place.device.type for place in places} == {"meta"}


def test_the_negative_sampler_knows_its_pairs():
    pairs = NegativeSampler(torch.tensor([0, 0, 2]), torch.tensor([0, 2, 0]), 3)
    rows, columns = torch.cartesian_prod(torch.arange(3), torch.arange(3)).T
    assert pairs.is_paired(rows, columns).nonzero().flatten().tolist() == [0, 2, 6]


def test_a_fanout_bounds_the_edges_into_a_node():
    star = dgl.graph((torch.arange(1, 50), torch.zeros(49).long()))
    _, _, [block] = DepthSampler(torch.ones(50).long(), [7]).sample_blocks(star, torch.tensor([0]))
    assert block.num_edges() == 7


def test_with_every_neighbour_the_edges_keep_their_order():
    star = dgl.graph((torch.arange(1, 50), torch.zeros(49).long()))
    _, _, [block] = DepthSampler(1).sample_blocks(star, torch.tensor([0]))
    assert block.edata[dgl.EID].equal(torch.arange(49))
    assert block.edges()[0].equal(torch.arange(1, 50))


def test_negatives_are_uniform_over_the_absent_columns():
    torch.manual_seed(0)
    absent = NegativeSampler(torch.tensor([0, 0, 0, 2, 2]), torch.tensor([0, 2, 4, 1, 1]), 5)
    for row, expected in enumerate([{1, 3}, {0, 1, 2, 3, 4}, {0, 2, 3, 4}]):
        counts = Counter(absent.draw(torch.full((6000,), row)).tolist())
        assert counts == pytest.approx(dict.fromkeys(expected, 6000 / len(expected)), rel=0.1)


@given(EDGES, st.lists(st.integers(1, 3), min_size=8, max_size=8), st.sampled_from([-1, 1, 2]))
def test_blocks_hold_real_edges_and_reach_each_seeds_depth(edges, depths, fanout):
    graph, seeds = dgl.graph(tuple(zip(*edges, strict=True)), num_nodes=8), torch.tensor([0, 3, 5])
    _, _, blocks = DepthSampler(torch.tensor(depths), [fanout] * 3).sample_blocks(graph, seeds)
    assert len(blocks) == max(depths[seed] for seed in seeds)
    for hop, block in enumerate(blocks, 1):
        sources, targets = block.srcdata[dgl.NID], block.dstdata[dgl.NID]
        assert targets[:3].equal(seeds)
        assert targets.equal(blocks[hop].srcdata[dgl.NID] if hop < len(blocks) else seeds)
        src, dst = block.edges()
        assert Counter(zip(sources[src].tolist(), targets[dst].tolist(), strict=True)) <= Counter(
            edges
        )
        is_whole = block.in_degrees() == graph.in_degrees(targets).clamp(max=fanout % 100)
        assert is_whole[3:].all()
        assert is_whole[:3][torch.tensor(depths)[seeds] >= hop].all()


@pytest.mark.parametrize(
    ("depths", "seeds", "message"),
    [
        ({"user": 2}, {"item": [0]}, "no depths for that type"),
        ({"user": 3}, {"user": [0]}, "depth 3, but there are 2 fanouts"),
        ({"user": 1}, {"user": [0, 0]}, "must be distinct"),
        ({"user": 1}, [0], "give the seeds by node type"),
    ],
)
def test_the_sampler_names_a_mistake(depths, seeds, message):
    with pytest.raises(ValueError, match=message):
        DepthSampler(depths, [5, 5]).sample_blocks(random_training_graph().graph, seeds)


@given(EDGES)
def test_a_negative_is_never_a_pair(edges):
    rows, columns = torch.tensor(edges).T
    drawn = NegativeSampler(rows, columns, 9).draw(rows.repeat(20))
    assert not set(zip(rows.repeat(20).tolist(), drawn.tolist(), strict=True)) & set(edges)
    assert 0 <= drawn.min() <= drawn.max() < 9


@given(st.integers(1, 30), st.integers(1, 12))
def test_a_spread_sample_repeats_only_where_it_must(size, count):
    [places] = spread_sample(np.array([size]), count, np.random.default_rng(size))
    assert len(set(places) & set(range(size))) == min(size, count)
