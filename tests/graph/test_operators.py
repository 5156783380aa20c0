import pytest
import torch
from hypothesis import given

from kgrec_dpao.graph import operators
from tests.support import assert_same, features, typed_graphs


@given(typed_graphs())
def test_a_sum_cut_into_pieces_equals_the_message_function(case):
    graph, _, edges = case
    x, weights = features(graph.num_src_nodes(), 3), features(len(edges))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operators, "_ENTRIES_WORTH_CUTTING", 1)
        in_pieces = operators.weighted_sum(graph, x, weights.detach())
    assert_same(in_pieces, operators.weighted_sum(graph, x, weights), [x])


def test_pair_dots():
    table, (left, right) = features(9, 4), torch.randint(7, (2, 30))
    plain = (table[left] * table[right]).sum(1)
    assert_same(operators.pair_dots(table, left, right), plain, [table])
