from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao._dgl import dgl
from kgrec_dpao.dpao import readouts
from kgrec_dpao.dpao.likelihood import Likelihood
from kgrec_dpao.dpao.wording import describe_readout
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph, pair_matrix
from kgrec_dpao.models import LayeredBackbone, concat_pool, mean_pool, message_graph, sum_pool
from kgrec_dpao.scoring.layer_weights import weighted_pool
from tests.reports.checks import assert_legible
from tests.support import QUICK_DPAO

N_USERS, N_ITEMS, N_TASTES = 240, 120, 6
TASTE = np.arange(N_USERS + N_ITEMS) % N_TASTES


def shop(with_times=False):
    """Users have items of their own taste. The later half of the items has two more triples."""
    rng = np.random.default_rng(0)
    alike = TASTE[:N_USERS, None] == TASTE[N_USERS:]
    log = pd.DataFrame(
        np.argwhere(alike & (rng.random(alike.shape) < 0.6)), columns=["user", "item"]
    )
    log = log.map("{:03}".format)
    if with_times:
        log["time"] = rng.permutation(len(log))
    triples = [(f"{i:03}", "genre", f"genre-{i % N_TASTES}") for i in range(N_ITEMS)]
    triples += [(f"{i:03}", "tag", tag) for i in range(N_ITEMS // 2, N_ITEMS) for tag in "ab"]
    return kg.build_ckg(log, triples=pd.DataFrame(triples, columns=["head", "relation", "tail"]))


@pytest.mark.parametrize("pool", [sum_pool, mean_pool, concat_pool])
def test_weighted_pooling_is_pooling_the_scaled_layers(pool):
    layers, weights = [*torch.randn(4, 5, 3)], torch.rand(5, 4)
    pool = partial(pool, depths=torch.tensor([1, 3, 2, 1, 3]))
    scaled = [layer * weights[:, [hop]] for hop, layer in enumerate(layers)]
    torch.testing.assert_close(weighted_pool(pool, layers, weights), pool(scaled))


def test_the_likelihood_is_a_softmax_over_the_items_that_a_user_lacks():
    data = TrainingGraph(1, 4, 0, 0, np.array([[0, 0]]), np.empty((0, 3), dtype=int))
    valid = HeldOut(data.interactions, pair_matrix(np.array([[0, 2]]), 1, 4), np.arange(1))
    likelihood = Likelihood(data, valid, torch.device("cpu"))
    sample, vectors = likelihood.sample(valid.users, 1, np.random.default_rng(0)), torch.randn(5, 3)
    cosines = sample.cosines(vectors[sample.users], vectors[sample.items])
    logits = vectors[2:] @ vectors[0]
    expected = -torch.cat([logits[[1]], logits]).log_softmax(0)[0]
    torch.testing.assert_close(likelihood.loss(sample, cosines, torch.zeros(3)), expected)


class Planted(LayeredBackbone):
    """One layer shows a node's taste and the other misleads. For tagged items they swap."""

    def __init__(self, data, config):
        super().__init__(data, config, message_graph(data))
        true, false = torch.eye(config.dim)[TASTE], torch.randn(len(TASTE), config.dim)
        is_tagged = torch.arange(len(TASTE))[:, None] >= N_USERS + N_ITEMS // 2
        self.table = [torch.where(is_tagged, false, true), torch.where(is_tagged, true, false)]

    def forward(self, nodes, hops):
        return [layer[nodes] + 0 * self.embeddings[nodes] for layer in self.table]

    def forward_blocks(self, nodes, blocks):
        return self(nodes, len(blocks))

    def propagate(self, hop, graph, h):
        return dgl.ops.copy_u_mean(graph, h)

    def pool(self, layers, depths):
        return sum_pool(layers, depths)


def test_the_heads_find_the_layer_that_each_node_needs():
    run = kg.train(shop(), Planted, dpao=True, depth=1, dim=8, epochs=1, **QUICK_DPAO)
    check, table = run.record["readout_check"], run.depths()
    assert check["kept"] == "per-node"
    assert check["scores"]["per-node"] > check["scores"]["shared"] > check["scores"]["plain"]
    assert describe_readout(check).startswith("DPAO gives each user and item its own weights")
    in_sample = run.evaluate(20)["valid"]["ndcg@20"]
    assert in_sample - check["optimism"] == pytest.approx(check["scores"]["per-node"])
    prefers_hop = (table["hop_1_weight"] > table["own_weight"]).to_numpy()
    assert (prefers_hop == (table.index >= N_USERS + N_ITEMS // 2)).mean() > 0.95
    assert_legible(page := run.report())
    assert describe_readout(check) in page.verdict
    assert {"The choice of read-out", "Layer weights"} < {part.title for part in page.parts}


def test_weights_that_are_not_clearly_better_are_not_kept():
    run = kg.train(shop(), "kgin", dpao=True, depth=2, dim=16, epochs=8, **QUICK_DPAO)
    assert run.record["readout_check"]["kept"] == "plain"
    assert list(run.depths()) == ["type", "id", "depth"]


def weighted_run(monkeypatch, ckg, backbone, **settings):
    monkeypatch.setattr(readouts, "is_clear_gain", lambda *_: True)
    monkeypatch.setattr(readouts, "_FOLD_STEPS", 1)
    monkeypatch.setattr(readouts, "_FINAL_STEPS", 20)
    return kg.train(ckg, backbone, dpao=True, dim=16, epochs=1, **QUICK_DPAO, **settings)


@pytest.mark.parametrize(
    ("backbone", "settings"),
    [
        ("kgin", {"depth": 2, "refit": True}),
        ("kgin", {"depth": 2, "layer_weights": "shared"}),
        ("kgat", {"depth": 3, "hop_cost": 0.1}),
    ],
)
def test_a_stored_run_serves_old_and_new_nodes_with_its_weights(
    monkeypatch, tmp_path, backbone, settings
):
    weighted_run(monkeypatch, shop(), backbone, **settings).save(tmp_path / "run")
    run = kg.load_run(tmp_path / "run")
    recommender, weights = run.state.recommender, run.state.arrays["layer_weights"]
    encoder, nodes = recommender.stored.encoder, torch.arange(len(weights))
    vectors = np.vstack([run.scorer.users, run.scorer.items])
    np.testing.assert_allclose(encoder.vectors_of(nodes), vectors, atol=1e-5)
    assert weights.std() > 0.01

    histories = recommender.data.histories
    served, layered = recommender.inductive_scorer, recommender.layered_scorer
    assert np.corrcoef(served.fold_in(histories)[2].mean(0), weights[:N_USERS].mean(0))[0, 1] > 0.9
    np.testing.assert_allclose(
        served.score_histories(histories), layered.score_histories(histories), atol=1e-4
    )
    assert run.explain("000", run.recommend(["000"], k=1)["item"][0])["paths"]

    new = pd.DataFrame([("new", "genre", "genre-0")], columns=["head", "relation", "tail"])
    grown = run.with_items(triples=new)
    assert grown.depths()["own_weight"].notna().all()
    assert len(grown.depths()) == len(weights) + 1


def test_an_update_changes_the_weights_of_the_nodes_that_it_touches(monkeypatch):
    run = weighted_run(monkeypatch, shop(), "kgin", depth=2, final=True)
    later = pd.DataFrame({"user": ["a newcomer"], "item": ["000"]})
    updated = run.update(later)
    assert updated.depths()["own_weight"].notna().all()
    untouched = run.depths().query("type == 'item' and id != '000'")
    assert len(untouched.merge(updated.depths())) == N_ITEMS - 1
    assert np.median((updated.scorer.items * run.scorer.items).sum(1)) > 0.999


def test_a_sequential_run_encodes_histories_with_its_weights(monkeypatch, tmp_path):
    ckg = shop(with_times=True)
    weighted_run(monkeypatch, ckg, "kgin", depth=2, sequential=True).save(tmp_path / "run")
    scorer, users = kg.load_run(tmp_path / "run").scorer, np.arange(N_USERS)
    histories = replace(ckg.training_graph().histories, known_users=users)
    expected = scorer.score(users)
    np.testing.assert_allclose(scorer.score_histories(histories), expected, atol=1e-5)
    unweighted = replace(scorer, user_weights=None).score_histories(histories)
    assert np.abs(unweighted - expected).max() > 1e-3
