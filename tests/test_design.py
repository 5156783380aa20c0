"""Training runs on the heterograph, through DGL's message passing and its samplers."""

from collections import Counter

import pytest
import torch
import torch.nn.functional as F

import kgrec_dpao as kg
from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.sampling import DepthSampler
from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.kg.kgin import KGIN
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import build, two_tastes


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(owner, name, label):
        original = getattr(owner, name)

        def counted(*args, **kwargs):
            counts[label(*args)] += 1
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, counted)

    def has_types(graph):
        return len(graph.ntypes) > 1

    count(dgl, "heterograph", lambda *_: "heterograph")
    count(dgl.DGLGraph, "update_all", lambda *_: ("update_all", torch.is_grad_enabled()))
    count(dgl.DGLGraph, "sample_neighbors", lambda g, *_: ("sample_neighbors", has_types(g)))
    count(DepthSampler, "sample_blocks", lambda _, g, *__: ("DepthSampler", has_types(g)))
    count(kg.models.LayeredBackbone, "forward_blocks", lambda *_: "layers from blocks")
    count(F, "embedding_bag", lambda *_: ("fused", torch.is_grad_enabled()))
    return counts


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["kgin", "kgat"])
def test_the_default_training_calls_dgl(backbone, calls, answer):
    result = answer("train", "--backbone", backbone, "--dpao", "--epochs", 1)
    record = kg.load_run(result["run"]).record
    rounds, depth = len(record["policy_history"]), record["settings"]["depth"]
    assert calls["heterograph"] >= 1
    assert calls["DepthSampler", True] >= 1
    assert calls["sample_neighbors", True] >= depth
    assert calls["layers from blocks"] >= rounds
    assert calls["update_all", True] >= record["policy_steps"] * depth


@pytest.mark.parametrize("backbone", ["kgin", "kgat", "lightgcn", "dgcf", "fm", "kgcn"])
def test_both_kernels_train_the_same_model(backbone, calls):
    ckg = two_tastes()
    on_dgl = kg.train(ckg, backbone, epochs=1, kernels="dgl")
    assert calls["update_all", True]
    assert not calls["fused", True] + calls["fused", False]
    calls.clear()
    fused = kg.train(ckg, backbone, epochs=1, kernels="fused")
    assert calls["fused", False]
    assert not calls["update_all", True]
    users = torch.arange(10).numpy()
    assert fused.scorer.score(users) == pytest.approx(on_dgl.scorer.score(users), abs=2e-3)


def test_the_flat_view_has_exactly_the_edges_of_the_public_graph():
    pairs = [(f"u{u}", f"i{(u + i) % 9}") for u in range(12) for i in range(5)]
    triples = [("i0", "interacts", "a"), ("i1", "genre", "a"), ("a", "genre", "b")]
    ckg = build(pairs, triples, test=[("u0", "i8"), ("new", "newer")])
    data = ckg.training_graph()
    flat, schema = message_graph(data), data.schema
    src, dst = (schema.typed(end.numpy()) for end in flat.edges())
    types = list(schema.sizes)
    viewed = Counter(
        (types[src_type], schema.edge_types[etype], types[dst_type], u, v)
        for src_type, u, dst_type, v, etype in zip(*src, *dst, flat.edata[dgl.ETYPE], strict=True)
    )
    assert viewed == Counter(
        (*etype, u, v)
        for etype in ckg.graph.canonical_etypes
        for u, v in torch.stack(ckg.graph.edges(etype=etype), 1).tolist()
    )
    assert ckg.graph.num_nodes("item") == len(ckg.items) == data.n_items + 1


@pytest.mark.parametrize("execution", ["full", "sampled"])
def test_a_subclass_that_overrides_propagate_is_obeyed(execution):
    class Silent(KGIN):
        def propagate(self, hop, graph, h):
            return 0 * super().propagate(hop, graph, h)

    run = kg.train(two_tastes(), Silent, dpao=True, epochs=1, execution=execution, **QUICK_DPAO)
    vectors, weights = run.scorer.items, torch.from_numpy(run.state.arrays["backbone.embeddings"])
    assert vectors == pytest.approx(F.normalize(weights[80:120]).numpy(), abs=1e-5)
