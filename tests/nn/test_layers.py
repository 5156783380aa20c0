"""Each layer against its equations, written out one edge at a time."""

import math
from itertools import combinations

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given

from kgrec_dpao import nn
from kgrec_dpao._dgl import dgl
from kgrec_dpao.ops.dense import take_rows, unit_rows
from kgrec_dpao.testing.contracts import assert_same
from kgrec_dpao.testing.graphs import two_tastes
from tests.support import N_ETYPES, features, typed_graphs

DIM = 5
ON_BOTH_KERNELS = pytest.mark.usefixtures("kernels")


def gather(graph, edges, message, mean=False):
    rows = []
    for node in range(graph.num_dst_nodes()):
        messages = [message(e, *edge) for e, edge in enumerate(edges) if edge[1] == node]
        total = sum(messages, torch.zeros(DIM, dtype=torch.float64))
        rows.append(total / max(len(messages), 1) if mean else total)
    return torch.stack(rows)


@ON_BOTH_KERNELS
@given(typed_graphs())
def test_light_conv(case):
    graph, _, edges = case
    x = features(graph.num_src_nodes(), DIM)
    sources, destinations = [e[0] for e in edges], [e[1] for e in edges]
    plain = gather(
        graph, edges, lambda e, u, v, r: x[u] / math.sqrt(sources.count(u) * destinations.count(v))
    )
    assert_same(nn.LightConv()(graph, x), plain, [x])


def test_light_conv_scales_a_sample_of_edges_up_to_all():
    one_of_four = dgl.create_block(([1], [0]), num_src_nodes=2, num_dst_nodes=1)
    out = nn.LightConv()(one_of_four, torch.ones(2, 1), degrees=torch.tensor([4, 9]))
    assert out.item() == pytest.approx(4 / math.sqrt(4 * 9))


@ON_BOTH_KERNELS
@given(typed_graphs())
def test_relational_conv(case):
    graph, etypes, edges = case
    layer, x = nn.RelationalConv(DIM, N_ETYPES).double(), features(graph.num_src_nodes(), DIM)
    plain = gather(graph, edges, lambda e, t, h, r: layer.relations[r] * x[t], mean=True)
    assert_same(layer(graph, x, etypes), plain, [x, layer.relations])


@ON_BOTH_KERNELS
@given(typed_graphs())
def test_intent_conv(case):
    graph, _, edges = case
    layer, relations = nn.IntentConv(DIM, N_ETYPES, 3).double(), features(N_ETYPES, DIM)
    items, users = features(graph.num_src_nodes(), DIM), features(graph.num_dst_nodes(), DIM)
    intents = [sum(map(torch.mul, logits.softmax(0), relations)) for logits in layer.logits]

    def message(e, item, user, r):
        shares = torch.stack([users[user] @ key for key in layer.keys]).softmax(0)
        return items[item] * (1 + sum(map(torch.mul, shares, intents)))

    assert_same(
        layer(graph, items, users, relations),
        gather(graph, edges, message, mean=True),
        [items, users, relations, *layer.parameters()],
    )


@given(typed_graphs())
def test_attention_is_a_softmax_across_relations(case):
    graph, etypes, edges = case
    layer, x = nn.KGATAttention(DIM, N_ETYPES, 3).double(), features(graph.num_src_nodes(), DIM)
    w, e = layer.projections, layer.relations
    scores = [((x[t] @ w[r]) @ torch.tanh(x[h] @ w[r] + e[r])).exp() for t, h, r in edges]
    totals = [sum(s for s, o in zip(scores, edges, strict=True) if o[1] == h) for _, h, _ in edges]
    plain = torch.stack([*map(torch.div, scores, totals)]) if edges else x.new_zeros(0)
    assert_same(layer(graph, x, etypes), plain, [x, w, e])


@ON_BOTH_KERNELS
@pytest.mark.parametrize("aggregator", ["gcn", "graphsage", "bi"])
@pytest.mark.parametrize("learned", [True, False], ids=["learned attention", "fixed attention"])
@given(typed_graphs())
def test_kgat_conv(aggregator, learned, case):
    graph, _, edges = case
    layer, x = nn.KGATConv(DIM, 3, aggregator).double(), features(graph.num_src_nodes(), DIM)
    alpha = features(len(edges)).requires_grad_(learned)
    own, m = x[: graph.num_dst_nodes()], gather(graph, edges, lambda e, t, h, r: alpha[e] * x[t])
    joined = torch.cat([own, m], 1) if aggregator == "graphsage" else own + m
    plain = F.leaky_relu(layer.linear(joined), 0.2)
    if aggregator == "bi":
        plain = plain + F.leaky_relu(layer.product_linear(own * m), 0.2)
    inputs = [x, *layer.parameters(), *[alpha] * learned]
    assert_same(layer(graph, x, alpha), plain, inputs)


@ON_BOTH_KERNELS
def test_transr_loss():
    layer, etypes = nn.KGATAttention(DIM, N_ETYPES, 3).double(), torch.tensor([3, 0, 3, 1, 0])
    x, (heads, tails, corrupt) = features(6, DIM), torch.randint(6, (3, 5))
    losses = []
    for *nodes, r in zip(heads, tails, corrupt, etypes, strict=True):
        (h, t, wrong), e = (x[node] @ layer.projections[r] for node in nodes), layer.relations[r]
        margin = (h + e - wrong).square().sum() - (h + e - t).square().sum()
        losses.append(-F.logsigmoid(margin) + 0.1 / 2 * torch.cat([h, t, wrong, e]).square().sum())
    assert_same(
        layer.transr_loss(x, heads, etypes, tails, corrupt, l2=0.1),
        torch.stack(losses).mean(),
        [x, *layer.parameters()],
    )


def distance_covariance(a, b):
    def centred(samples):
        gaps = ((samples[:, None] - samples).square() + 1e-8).sqrt()
        return gaps - gaps.mean(0) - gaps.mean(1)[:, None] + gaps.mean()

    return ((centred(a) * centred(b)).mean().clamp(min=0) + 1e-8).sqrt()


def plain_independence(rows, measure):
    cov, cos = distance_covariance, lambda a, b: F.cosine_similarity(a, b, dim=0)
    if measure == "distance":
        return sum(
            cov(a, b) / (cov(a, a) * cov(b, b) + 1e-8).sqrt() for a, b in combinations(rows, 2)
        )
    if measure == "cosine":
        return sum(cos(a, b) ** 2 for a, b in combinations(rows, 2))
    return -sum((math.exp(5) / sum((5 * cos(a, b)).exp() for b in rows)).log() for a in rows)


@pytest.mark.parametrize("measure", ["distance", "cosine", "mi"])
def test_independence_loss(measure):
    rows = features(4, 7)
    assert_same(nn.independence_loss(rows, measure), plain_independence(rows, measure), [rows])


@pytest.mark.parametrize("measure", ["distance", "cosine"])
def test_equal_intents_are_fully_dependent(measure):
    assert nn.independence_loss(torch.arange(6.0).repeat(2, 1), measure) == pytest.approx(1, 1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 5, 64])
def test_unit_rows_is_normalize_without_a_gradient_at_zero(dtype, width):
    x = torch.randn(6, width, dtype=dtype).index_fill(0, torch.tensor(2), 0).requires_grad_()
    assert_same(unit_rows(x), F.normalize(x, dim=1) * x.any(1, keepdim=True), [x])


def test_the_smaller_layers_run_on_a_flattened_ckg_and_leave_it_unchanged():
    typed = two_tastes().graph
    graph = dgl.to_homogeneous(typed)
    etypes, x = graph.edata[dgl.ETYPE], torch.randn(graph.num_nodes(), DIM)
    before = set(graph.ndata), set(graph.edata)
    attention = nn.KGATAttention(DIM, len(typed.canonical_etypes))(graph, x, etypes)
    x = nn.KGATConv(DIM, DIM)(graph, x, attention)
    x = nn.RelationalConv(DIM, len(typed.canonical_etypes))(graph, x, etypes)
    assert nn.LightConv()(graph, x).isfinite().all()
    assert (set(graph.ndata), set(graph.edata)) == before


@ON_BOTH_KERNELS
def test_a_layer_follows_changes_to_its_graph_and_weights():
    graph, x, weights = dgl.graph(([0], [1]), num_nodes=3), torch.eye(3), torch.ones(2)
    assert nn.LightConv()(graph, x)[2].sum() == 0
    graph.add_edges([1], [2])
    assert nn.LightConv()(graph, x)[2].tolist() == [0, 1, 0]

    layer = nn.KGATConv(3, 3)
    layer(graph, x, weights)
    weights.data.mul_(5)  # which torch's own change counter does not see
    gathered = torch.tensor([[0.0, 0, 0], [5, 0, 0], [0, 5, 0]])
    torch.testing.assert_close(layer(graph, x, weights), layer.combine(x, gathered))

    layer, etypes = nn.RelationalConv(3, 2), torch.zeros(2).long()
    layer(graph, x, etypes)
    etypes.numpy()[0] = 1
    torch.testing.assert_close(layer(graph, x, etypes)[1], layer.relations[1] * x[0])


def test_layers_run_in_inference_mode():
    graph, layer = dgl.graph(([0, 1], [1, 0])), nn.RelationalConv(2, 1)
    with torch.inference_mode():
        outputs = [layer(graph, torch.ones(2, 2), torch.zeros(2).long()) for _ in range(2)]
    torch.testing.assert_close(outputs, [layer.relations.expand(2, 2)] * 2)

    layer(graph, torch.ones(2, 2), torch.zeros(2).long()).sum().backward()  # and train afterwards
    assert layer.relations.grad.tolist() == [[2, 2]]


def test_taken_rows_leave_a_gradient_that_is_shared_alone():
    x, y, rows = features(4, 3), features(4, 3), torch.tensor([2, 0, 2])
    table, taken, _ = take_rows(x * 1, rows, rows)
    assert_same(torch.cat([table + y * 1, taken]), torch.cat([x + y, x[rows]]), [x, y])
    assert_same(take_rows(x, rows)[1], x[rows], [x])
