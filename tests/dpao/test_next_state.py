from collections import Counter

import networkx as nx
import numpy as np
import pytest

from kgrec_dpao.dpao.next_state import NextState, reach_matrix
from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.testing.graphs import random_training_graph

DATA = random_training_graph()
GRAPH = message_graph(DATA, users_to_items=False)


def draws(node_type, start, depth, count):
    next_state = NextState(reach_matrix(GRAPH), DATA.schema, node_type, np.random.default_rng(0))
    return Counter(next_state(np.full(count, start), np.full(count, depth)).tolist())


@pytest.mark.parametrize("node_type", ["user", "item"])
@pytest.mark.parametrize(("depth", "radius"), [(1, 2), (2, 2), (3, 4), (4, 4)])
def test_the_draw_is_uniform_over_the_other_near_nodes_of_the_same_type(node_type, depth, radius):
    nodes = DATA.schema.nodes(node_type)
    undirected = GRAPH.to_networkx().to_undirected()
    for start in nodes[:4]:
        near = set(nx.ego_graph(undirected, start, radius)) & set(nodes) - {start}
        expected = dict.fromkeys(near, 8000 / len(near))
        assert draws(node_type, start, depth, 8000) == pytest.approx(expected, rel=0.2)


def test_a_node_without_neighbours_restarts_anywhere_in_its_type():
    assert set(draws("item", DATA.item_nodes[-1], 4, 500)) == set(DATA.item_nodes)
