from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kgrec_dpao._dgl import dgl
from kgrec_dpao.dpao.blocks import round_blocks
from kgrec_dpao.graph import blocks
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.testing.contracts import assert_same
from kgrec_dpao.testing.graphs import random_training_graph
from tests.support import SAMPLED

DATA = random_training_graph()
EVERYONE = torch.arange(DATA.n_users + DATA.n_items)


def backbone(name, data=DATA, **settings):
    torch.manual_seed(0)
    return (
        MODELS[name](data, MODELS[name].Config(**{"dim": 8, "depth": 3} | settings)).double().eval()
    )


def vectors(model, nodes=EVERYONE, depths=None, fanout=None):
    depths = model.constant_depths() if depths is None else depths
    return model.pool(model.layers(nodes, depths, fanout), depths[nodes])


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.parametrize("hops", [1, 3])
@pytest.mark.parametrize("user_triples", [False, True])
@pytest.mark.parametrize("is_large", [False, True])
def test_the_pruned_pass_equals_the_pass_over_all_rows(
    name, hops, user_triples, is_large, kernels, monkeypatch
):
    if is_large:
        monkeypatch.setattr(blocks, "_EDGES_WORTH_A_COPY", 0)
    model, nodes = backbone(name, random_training_graph(user_triples)), EVERYONE[::2]
    pruned = model(nodes, hops)
    model.is_local = False
    assert_same(torch.cat(pruned, 1), torch.cat(model(nodes, hops), 1), list(model.parameters()))


def test_a_batch_with_most_users_is_not_pruned_unless_users_send_nothing(monkeypatch):
    monkeypatch.setattr(blocks, "_EDGES_CUT_FOR_FREE", 0)
    light, kgin = (blocks.BlockPlan(backbone(x).graph, DATA.schema) for x in ("lightgcn", "kgin"))
    users = torch.arange(DATA.n_users)
    assert light.saves_work(users[:1])
    assert not light.saves_work(users[1:])
    assert kgin.saves_work(users)


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.parametrize("user_triples", [False, True])
def test_the_rounds_blocks_from_the_heterograph_equal_the_full_pass(name, user_triples):
    model = backbone(name, random_training_graph(user_triples), depth=4)
    sampled = round_blocks(model)
    model.refresh()  # the blocks must follow KGAT's attention
    layers = model.forward_blocks(EVERYONE, [block.with_data(model.graph) for block in sampled])
    torch.testing.assert_close(layers, model(EVERYONE, 4))


@pytest.mark.parametrize("name", SAMPLED)
def test_layer_by_layer_equals_the_full_pass(name, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_SIZE", 16)
    model = backbone(name, random_training_graph(user_triples=True))
    model.refresh()
    layers = [layer[EVERYONE] for layer in model.layer_by_layer(3)]
    torch.testing.assert_close(layers, model(EVERYONE, 3))


@pytest.mark.parametrize("name", SAMPLED)
def test_sparse_gradients_equal_dense_ones(name):
    def gradient(is_sparse):
        model = backbone(name)
        model.sparse_gradients = is_sparse
        vectors(model, EVERYONE[::5].clone(), fanout=-1).square().sum().backward()
        assert model.embeddings.grad.is_sparse == is_sparse
        return model.embeddings.grad.to_dense()

    torch.testing.assert_close(gradient(True), gradient(False))


def test_lightgcn_is_the_mean_of_powers_of_the_adjacency():
    model, x = backbone("lightgcn"), torch.from_numpy(DATA.interactions.toarray()).double()
    adjacency = torch.block_diag(x, x.T).roll(DATA.n_users, dims=1)
    scale = adjacency.sum(1).clamp(min=1).rsqrt()
    powers = sum((scale[:, None] * adjacency * scale).matrix_power(hop) for hop in range(4))
    assert_same(vectors(model), powers @ model.embeddings / 4, [model.embeddings])
    assert sum(p.numel() for p in model.parameters()) == len(EVERYONE) * 8


def test_a_kgin_head_gathers_its_tail_and_the_tail_has_the_inverse_relation():
    model = backbone("kgin", replace(DATA, triples=np.array([[12, 1, 13]])))
    e, relations = model.embeddings, model.conv.relational.relations
    expected = torch.stack([relations[1] * e[13], relations[DATA.n_relations + 1] * e[12]])
    torch.testing.assert_close(model(torch.tensor([12, 13]), 1)[1], F.normalize(expected))


def test_interactions_reach_only_kgins_users():
    before = vectors(backbone("kgin", cold_start=False))
    after = vectors(backbone("kgin", replace(DATA, pairs=DATA.pairs[::2]), cold_start=False))
    torch.testing.assert_close(before[DATA.n_users :], after[DATA.n_users :])
    assert not torch.allclose(before[: DATA.n_users], after[: DATA.n_users])


def test_kgats_attention_changes_only_at_a_refresh():
    model = backbone("kgat")
    model.refresh()
    totals = dgl.ops.copy_e_sum(model.graph, model.graph.edata["attention"])
    torch.testing.assert_close(totals, (model.graph.in_degrees() > 0).double())

    before = vectors(model)
    model.attention.projections.data[0] *= 50
    torch.testing.assert_close(vectors(model), before)
    model.refresh()
    assert not torch.allclose(vectors(model), before)


@pytest.mark.parametrize(
    ("name", "dropout"),
    [("kgin", "edge"), ("kgin", "message"), *(("kgat", d) for d in ("edge", "message", "node"))],
)
def test_dropout_acts_only_in_training(name, dropout):
    model, plain = backbone(name, **{f"{dropout}_dropout": 0.5}), vectors(backbone(name))
    assert not torch.allclose(vectors(model.train()), plain)
    torch.testing.assert_close(vectors(model.eval()), plain)
