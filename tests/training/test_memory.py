import re

import numpy as np
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import TrainingError
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.kg.kgin import KGIN
from kgrec_dpao.pipeline import plan
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import two_tastes
from tests.support import clear_tastes


def graph(n_pairs):
    pairs, triples = np.broadcast_to(0, (n_pairs, 2)), np.broadcast_to(0, (n_pairs // 5, 3))
    return TrainingGraph(n_pairs // 20, n_pairs // 100, n_pairs // 20, 5, pairs, triples)


def sized(monkeypatch, free, n_pairs=10**7, **settings):
    monkeypatch.setattr("kgrec_dpao.training.memory.available_memory", lambda: free)
    return plan.make_plan("kgat", False, settings).sized_for(graph(n_pairs)).training


def test_an_epoch_has_as_many_passes_at_any_size(monkeypatch):
    for n_pairs in (10**6, 10**8):
        training = sized(monkeypatch, 1e12, n_pairs)
        assert (training.execution, n_pairs / training.batch_size) == ("full", 16)


def test_with_less_memory_come_smaller_batches_then_blocks_then_a_refusal(monkeypatch):
    stages = []
    for free in np.geomspace(2e10, 1e9, 200):
        try:
            training = sized(monkeypatch, free)
            stages.append((training.execution, training.batch_size == 10**7 // 16))
        except TrainingError:
            stages.append("refused")
    assert list(dict.fromkeys(stages)) == [
        ("full", True),
        ("full", False),
        ("sampled", False),
        "refused",
    ]


@pytest.mark.parametrize("settings", [{}, {"execution": "full", "batch_size": 10**7}])
def test_a_refusal_names_flags_that_fit(monkeypatch, settings):
    with pytest.raises(TrainingError, match=r"needs about .* 3.0 GB is free") as refusal:
        sized(monkeypatch, 3e9, **settings)
    flags = dict(re.findall(r"(\w+)='?(\w+)", str(refusal.value)))
    assert sized(monkeypatch, 3e9, **flags).batch_size == int(flags["batch_size"])


def test_kgin_with_dpao_is_given_full_passes_for_fifty_million_interactions(monkeypatch):
    # It was measured to add 12.4e9.
    monkeypatch.setattr("kgrec_dpao.training.memory.available_memory", lambda: 14e9)
    pairs, triples = np.broadcast_to(0, (4 * 10**7, 2)), np.broadcast_to(0, (10**7, 3))
    data = TrainingGraph(2_500_000, 500_000, 510_000, 20, pairs, triples)
    kgin = plan.make_plan("kgin", True, {"sequential": False})
    assert kgin.sized_for(data).training.execution == "full"
    monkeypatch.setattr("kgrec_dpao.training.memory.available_memory", lambda: 11e9)
    with pytest.raises(TrainingError, match="needs about"):
        kgin.sized_for(data)


@pytest.mark.slow
def test_blocks_with_sparse_updates_learn():
    run = kg.train(clear_tastes(), "kgin", execution="sampled", fanout=3, epochs=10)
    assert run.evaluate(10)["test"]["recall@10"] > 0.7


def test_kgats_matrices_for_many_relations_are_counted(monkeypatch):
    monkeypatch.setattr("kgrec_dpao.training.memory.available_memory", lambda: 4e9)
    triples = np.column_stack([np.full(20_000, 2), np.arange(20_000), np.full(20_000, 4)])
    data = TrainingGraph(2, 2, 1, 20_000, np.array([[0, 0], [1, 1]]), triples)
    with pytest.raises(TrainingError, match="it would fit with dim="):
        plan.make_plan("kgat", False, {}).sized_for(data)


@pytest.mark.slow
def test_a_large_graph_is_read_on_demand_and_held_once_with_the_same_result(monkeypatch):
    def trained():
        settings = QUICK_DPAO | {"epochs": 2, "cold_start": True}
        return kg.train(two_tastes(), "kgin", dpao=True, **settings).scorer.score(np.arange(80))

    expected, reads = trained(), []
    on_demand = KGIN._layers_on_demand
    monkeypatch.setattr(
        KGIN, "_layers_on_demand", lambda *args: reads.append(1) or on_demand(*args)
    )
    monkeypatch.setattr("kgrec_dpao.training.steps.MOST_USERS_IN_MEMORY", 0)
    monkeypatch.setattr("kgrec_dpao.dpao.blocks._MOST_EDGES", 0)
    monkeypatch.setattr("kgrec_dpao.graph.training_graph._EDGES_HELD_TWICE", 0)
    assert trained() == pytest.approx(expected, abs=1e-4)
    assert reads
    message_graph(data := two_tastes().training_graph())
    assert "graph" not in vars(data)


@pytest.mark.parametrize("name", ["cke", "ripplenet"])
def test_a_pairwise_models_relations_are_counted(name, monkeypatch):
    monkeypatch.setattr("kgrec_dpao.training.memory.available_memory", lambda: 5e7)

    def trainer(n_relations):
        triples = np.array([[2, relation, 4] for relation in range(n_relations)])
        data = TrainingGraph(2, 2, 1, n_relations, np.array([[0, 0], [1, 1]]), triples)
        return plan.make_plan(name, False, {}).sized_for(data).trainer(data, "cpu")

    assert trainer(3)
    with pytest.raises(TrainingError, match="needs about"):
        trainer(2000)
