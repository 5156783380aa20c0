from unittest.mock import patch

import pytest
import torch
from hypothesis import given

from kgrec_dpao import nn
from kgrec_dpao.ops import dense, edgewise, groups, sparse
from kgrec_dpao.testing.contracts import assert_same
from tests.support import N_ETYPES, features, typed_graphs


@given(typed_graphs())
def test_a_sum_cut_into_pieces_equals_the_message_function(case):
    graph, _, edges = case
    x, weights = features(graph.num_src_nodes(), 3), features(len(edges))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse, "_ENTRIES_WORTH_CUTTING", 1)
        in_pieces = sparse.fused_weighted_sum(graph, x, weights.detach())
    assert_same(in_pieces, sparse.weighted_sum(graph, x, weights), [x])


@given(typed_graphs())
def test_a_sum_with_learned_weights_equals_the_message_function(case):
    graph, _, edges = case
    x, weights = features(graph.num_src_nodes(), 3), features(len(edges))
    fast = sparse.fused_weighted_sum(graph, x, weights)
    assert_same(fast, sparse.weighted_sum(graph, x, weights), [x, weights])


@pytest.mark.usefixtures("kernels")
@given(typed_graphs())
def test_edge_dots(case):
    graph = case[0]
    x, y = features(graph.num_src_nodes(), 3), features(graph.num_dst_nodes(), 3)
    src, dst = graph.edges()
    assert_same(sparse.edge_dots(graph, x, y), (x[src] * y[dst]).sum(1), [x, y])


def test_pair_dots():
    table, (left, right) = features(9, 4), torch.randint(7, (2, 30))
    plain = (table[left] * table[right]).sum(1)
    assert_same(sparse.pair_dots(table, left, right), plain, [table])


@pytest.mark.usefixtures("kernels")
@given(typed_graphs())
def test_a_relational_mean_in_pieces_equals_the_whole(case):
    graph, etypes, _ = case
    x, layer = features(graph.num_src_nodes(), 3), nn.RelationalConv(3, N_ETYPES).double()
    whole = layer(graph, x, etypes)
    with patch.object(groups, "_EDGES_PER_PIECE", 1):
        in_pieces = layer(graph, x, etypes.int())  # another type, so the groups are made anew
    assert_same(in_pieces, whole, [x, layer.relations])


@given(typed_graphs())
def test_a_relational_mean_edge_by_edge_equals_dgls(case):
    graph, etypes, _ = case
    x, layer = features(graph.num_src_nodes(), 3), nn.RelationalConv(3, N_ETYPES).double()
    expected = layer(graph, x, etypes)
    with (
        patch.multiple(edgewise, _EDGES_AT_ONCE=3, _MANY_EDGES=0, _MANY_DESTINATIONS=0),
        patch("kgrec_dpao.nn.kgin.relation_groups", None),
        nn.use_kernels("fused"),
    ):
        assert_same(layer(graph, x, etypes), expected, [x, layer.relations])


def test_scaling_by_type_equals_a_vector_per_row():
    x, vectors = features(9000, 3), features(4, 3)
    types = torch.tensor([0, 1, 3]).repeat_interleave(torch.tensor([8000, 1, 999]))
    assert_same(dense.scale_by_type(x, vectors, types), x * vectors[types], [x, vectors])


def test_rows_and_tail_equal_plain_indexing():
    x, rows = features(7, 3), torch.tensor([2, 0, 2])
    assert_same(torch.cat(dense.rows_and_tail(x, rows, 4)), torch.cat([x[rows], x[4:]]), [x])
