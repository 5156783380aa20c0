from unittest.mock import patch

import pytest
import torch
from hypothesis import given

from kgrec_dpao.ops import sparse as operators
from tests.support import N_ETYPES, assert_same, features, typed_graphs


def by_messages(graph, x, weights):
    if graph.num_edges() == 0:
        return x.new_zeros(graph.num_dst_nodes(), x.shape[1])
    return operators.weighted_sum_by_messages(graph, x, weights)


@given(typed_graphs())
def test_a_sum_cut_into_pieces_equals_the_message_function(case):
    graph, _, edges = case
    x, weights = features(graph.num_src_nodes(), 3), features(len(edges))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operators, "_ENTRIES_WORTH_CUTTING", 1)
        in_pieces = operators.weighted_sum(graph, x, weights.detach())
    assert_same(in_pieces, by_messages(graph, x, weights), [x])


@given(typed_graphs())
def test_a_sum_with_learned_weights_equals_the_message_function(case):
    graph, _, edges = case
    x, weights = features(graph.num_src_nodes(), 3), features(len(edges))
    fast = operators.weighted_sum(graph, x, weights)
    assert_same(fast, by_messages(graph, x, weights), [x, weights])


@given(typed_graphs())
def test_edge_dots(case):
    graph = case[0]
    x, y = features(graph.num_src_nodes(), 3), features(graph.num_dst_nodes(), 3)
    src, dst = graph.edges()
    assert_same(operators.edge_dots(graph, x, y), (x[src] * y[dst]).sum(1), [x, y])


def test_pair_dots():
    table, (left, right) = features(9, 4), torch.randint(7, (2, 30))
    plain = (table[left] * table[right]).sum(1)
    assert_same(operators.pair_dots(table, left, right), plain, [table])


@given(typed_graphs())
def test_a_relational_mean_in_pieces_equals_the_whole(case):
    graph, etypes, _ = case
    x, relations = features(graph.num_src_nodes(), 3), features(N_ETYPES, 3)
    whole = operators.relational_mean(graph, x, etypes, relations)
    with patch.object(operators, "_EDGES_PER_PIECE", 1):
        in_pieces = operators.relational_mean(graph.local_var(), x, etypes, relations)
    assert_same(in_pieces, whole, [x, relations])
