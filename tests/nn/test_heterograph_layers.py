"""The layers on heterographs, on their blocks, and inside DGL's own modules."""

import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from kgrec_dpao import nn
from kgrec_dpao._dgl import dgl
from kgrec_dpao.testing.contracts import assert_same
from kgrec_dpao.testing.graphs import random_training_graph
from tests.support import features

DIM = 5
GRAPH = random_training_graph(user_triples=True).graph


def typed_features(graph=GRAPH):
    return {ntype: features(graph.num_nodes(ntype), DIM) for ntype in graph.ntypes}


def in_edges(ntype, node):
    """``(source type, edge type, source)`` for each edge into the node."""
    return [
        (src_type, name, source)
        for src_type, name, dst_type in GRAPH.canonical_etypes
        if dst_type == ntype
        for source in GRAPH.predecessors(node, etype=(src_type, name, dst_type)).tolist()
    ]


def node_by_node(update):
    return torch.stack(
        [update(t, node) for t in GRAPH.ntypes for node in range(GRAPH.num_nodes(t))]
    )


def mean(rows):
    return sum(rows, torch.zeros(DIM, dtype=torch.float64)) / max(len(rows), 1)


def test_kgin_conv_follows_its_equations_on_the_heterograph(kernels):
    layer, x = nn.KGINConv(DIM, GRAPH.canonical_etypes).double(), typed_features()
    vectors = dict(zip(layer.etypes, layer.relational.relations, strict=False))
    intents = layer.intent.logits.softmax(1) @ layer.relational.relations

    def update(ntype, node):
        edges = in_edges(ntype, node)
        triples = mean([vectors[name] * x[t][u] for t, name, u in edges if name in vectors])
        items = mean([x[t][u] for t, name, u in edges if name == "interacted_by"])
        attention = (layer.intent.keys @ x[ntype][node]).softmax(0)
        return F.normalize(triples + (1 + attention @ intents) * items, dim=0)

    out = layer(GRAPH, x)
    inputs = [*x.values(), *layer.parameters()]
    assert_same(torch.cat([out[t] for t in GRAPH.ntypes]), node_by_node(update), inputs)


def test_kgat_layer_follows_its_equations_on_the_heterograph(kernels):
    layer, x = nn.KGATLayer(DIM, GRAPH.canonical_etypes).double(), typed_features()

    def update(ntype, node):
        own, logits, tails = x[ntype][node], [], []
        for src_type, name, source in in_edges(ntype, node):
            r = layer.etypes.index(name)
            w, e = layer.attention.projections[r], layer.attention.relations[r]
            tails.append(x[src_type][source])
            logits.append((tails[-1] @ w) @ torch.tanh(own @ w + e))
        m = torch.stack(logits).softmax(0) @ torch.stack(tails) if tails else 0 * own
        parts = layer.conv.linear(own + m), layer.conv.product_linear(own * m)
        return sum(F.leaky_relu(part, 0.2) for part in parts)

    out = layer(GRAPH, x)
    inputs = [*x.values(), *layer.parameters()]
    assert_same(torch.cat([out[t] for t in GRAPH.ntypes]), node_by_node(update), inputs)


@pytest.mark.parametrize("kind", [nn.KGINConv, nn.KGATLayer])
@pytest.mark.parametrize("by_depth", [True, False], ids=["DepthSampler", "DGL's sampler"])
def test_blocks_from_a_data_loader_give_the_whole_graphs_layers(kind, by_depth):
    torch.manual_seed(0)
    layer, whole = kind(DIM, GRAPH.canonical_etypes).double(), [typed_features()]
    for _ in range(3):
        whole.append(layer(GRAPH, whole[-1]))
    seeds = {"user": torch.tensor([7, 2, 11]), "item": torch.tensor([0, 5])}
    depths = {t: torch.arange(GRAPH.num_nodes(t)) % 3 + 1 for t in seeds}
    sampler = (
        nn.DepthSampler(depths) if by_depth else dgl.dataloading.MultiLayerFullNeighborSampler(3)
    )
    [(inputs, outputs, blocks)] = dgl.dataloading.DataLoader(GRAPH, seeds, sampler, batch_size=5)

    h = {ntype: whole[0][ntype][ids] for ntype, ids in inputs.items()}
    assert len(blocks) == 3
    for hop, block in enumerate(blocks, 1):
        h = layer(block, h)
        for ntype, ids in outputs.items():
            deep = depths[ntype][ids] >= hop
            torch.testing.assert_close(h[ntype][: len(ids)][deep], whole[hop][ntype][ids[deep]])


@pytest.mark.parametrize("kind", [nn.KGINConv, nn.KGATLayer])
def test_a_layer_leaves_the_heterograph_unchanged_and_names_bad_input(kind):
    layer, x = kind(DIM, GRAPH.canonical_etypes).double(), typed_features()
    layer(GRAPH, x)
    assert not any(GRAPH.nodes[t].data for t in GRAPH.ntypes)
    assert not any(GRAPH.edges[e].data for e in GRAPH.canonical_etypes)
    with pytest.raises(ValueError, match="15 nodes of type 'item', got 3"):
        layer(GRAPH, x | {"item": x["item"][:3]})
    with pytest.raises(ValueError, match="not built for the edge type"):
        kind(DIM, ["interacts", "interacted_by", "0"])(GRAPH, x)


def test_the_smaller_layers_work_in_hetero_graph_conv():
    graph, x = GRAPH.edge_type_subgraph(["interacted_by"]), typed_features()
    x, relations = {t: x[t] for t in graph.ntypes}, features(3, DIM)
    seen = torch.from_numpy(random_training_graph(True).interactions.toarray()).double()
    means = F.normalize(seen, p=1) @ x["item"]

    def users(layer, **arguments):
        conv = dgl.nn.HeteroGraphConv({"interacted_by": layer.double()})
        return conv(graph, x, mod_kwargs={"interacted_by": arguments})["user"]

    scale = (seen.sum(1, keepdim=True) * seen.sum(0)).clamp(min=1).rsqrt()
    torch.testing.assert_close(users(nn.LightConv()), seen * scale @ x["item"])
    layer = nn.RelationalConv(DIM, 1)
    torch.testing.assert_close(users(layer), means * layer.relations)
    layer = nn.KGATConv(DIM, DIM)
    torch.testing.assert_close(users(layer), layer.combine(x["user"], means))
    layer = nn.IntentConv(DIM, 3, num_intents=1)
    out = users(layer, relations=relations)
    torch.testing.assert_close(out, means * (1 + layer.logits.softmax(1) @ relations))


@pytest.mark.slow
def test_the_example_trains_a_layer_in_its_own_loop():
    example = Path(__file__).parents[2] / "docs" / "examples" / "own_loop.py"
    assert len(example.read_text().splitlines()) < 40
    torch.manual_seed(0)
    losses = runpy.run_path(str(example))["losses"]
    assert losses[-1] < 0.9 * losses[0]
