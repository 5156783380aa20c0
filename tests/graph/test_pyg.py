import numpy as np
import pandas as pd
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao._dgl import fn
from kgrec_dpao.testing.graphs import build
from tests.support import drifting_log

pyg = pytest.importorskip("torch_geometric")


def test_pyg_passes_the_same_messages_as_dgl():
    pairs = [(f"u{u}", f"i{(u + i) % 9}") for u in range(12) for i in range(5)]
    triples = [("i0", "interacts", "a"), ("i1", "made by", "a"), ("a", "made by", "b")]
    ckg = build(pairs, triples, test=[("u0", "i8"), ("new", "newer")])
    data, graph = ckg.to_pyg(), ckg.graph.local_var()
    assert data.validate()
    assert data["item"].num_nodes == len(ckg.items)
    assert data["user", "interacts", "item"].edge_index.T.tolist() == ckg.train.tolist()

    x = {kind: torch.randn(data[kind].num_nodes, 4) for kind in data.node_types}
    layer = pyg.nn.HeteroConv({etype: pyg.nn.SimpleConv("mean") for etype in data.edge_types})
    assert ("item", "made_by", "entity") in data.edge_types
    graph.ndata["x"] = x
    steps = {etype: (fn.copy_u("x", "m"), fn.mean("m", "h")) for etype in graph.canonical_etypes}
    graph.multi_update_all(steps, "sum")
    torch.testing.assert_close(layer(x, data.edge_index_dict), graph.ndata["h"])


def test_times_and_features_come_along_as_copies():
    vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3))).add_prefix("v")
    vectors.insert(0, "item", [f"item-{number}" for number in range(40)])
    ckg = kg.build_ckg(drifting_log(), item_vectors=vectors)
    data = ckg.to_pyg()
    assert data.validate()
    assert (data["item"].x.numpy() == ckg.item_features).all()
    times = ckg.graph.edges["interacts"].data["time"]
    assert data["interacts"].time.equal(times)
    data["interacts"].time.zero_()
    assert times.min() > 0
