"""What every registered model promises, tested through the public interface."""

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao._dgl import dgl
from kgrec_dpao.models import LayeredBackbone, message_graph, sum_pool
from kgrec_dpao.models.registry import MODELS
from tests.support import BACKBONES, QUICK_DPAO, build, two_tastes

TASTES = two_tastes()
every_model = pytest.mark.parametrize("name", sorted(MODELS))


def quick(ckg, name, **settings):
    return kg.train(ckg, name, **({"epochs": 2} if name in BACKBONES else {}) | settings)


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"pop"}))
def test_defaults_find_planted_tastes(name):
    pop, own = (kg.train(TASTES, model).evaluate(10)["test"] for model in ("pop", name))
    assert own["recall@10"] > 1.5 * pop["recall@10"]


@every_model
def test_a_long_list_has_each_unseen_item_once_with_a_finite_score(name):
    pairs = [("u1", "7"), ("u1", "x"), ("u1", "y"), ("u2", "007"), ("u2", "x"), ("u3", "NA")]
    run = quick(build(pairs, [("7", "by", "d")], test=[("u3", "x")]), name)
    top = run.recommend(["u1"], k=20)
    assert sorted(top["item"]) == ["007", "NA"]
    assert top["rank"].tolist() == [1, 2]
    assert np.isfinite(top["score"]).all()


@every_model
def test_a_stored_run_gives_the_same_lists(name, tmp_path):
    run = quick(TASTES, name)
    run.save(tmp_path / "run")
    pd.testing.assert_frame_equal(kg.load_run(tmp_path / "run").recommend(), run.recommend())


@every_model
def test_the_test_part_has_no_say_in_the_model(name):
    pairs = [(f"u{u}", f"i{(u * 7 + i * i) % 23}") for u in range(30) for i in range(12)]
    facts = [(f"i{i}", "kind", f"k{i % 3}") for i in range(23)]
    tests = [("u1", "i2")], [("a newcomer", "i3"), ("u2", "a new item"), ("u3", "i1")]
    one, other = (quick(build(pairs, facts, test), name) for test in tests)
    pd.testing.assert_frame_equal(one.recommend(["u1", "u2"], 5), other.recommend(["u1", "u2"], 5))


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("execution", ["full", "sampled"])
def test_a_seed_fixes_the_result(name, execution):
    def lists(seed):
        settings = QUICK_DPAO | {"execution": execution, "fanout": 3}
        return quick(TASTES, name, dpao=True, seed=seed, **settings).recommend()

    assert lists(1).equals(lists(1))
    assert not lists(1).equals(lists(2))


@pytest.mark.parametrize("name", BACKBONES)
def test_the_papers_recipe_trains_with_dpao(name):
    settings = QUICK_DPAO | {"walk_length": 8, "warm_up": 2}
    record = quick(TASTES, name, dpao=True, recipe="paper", **settings).record
    assert (record["settings"]["loss"], record["settings"]["reward"]) == ("bpr", "paper")
    assert sum(record["depths"]["user"].values()) == len(TASTES.users)


def test_dpao_takes_a_backbone_from_outside_the_package():
    class MeanOfNeighbours(LayeredBackbone):
        def __init__(self, data, config):
            super().__init__(data, config, message_graph(data))

        def propagate(self, hop, graph, h):
            return dgl.ops.copy_u_mean(graph, h)

        def pool(self, layers, depths):
            return sum_pool(layers, depths)

    run = kg.train(TASTES, MeanOfNeighbours, dpao=True, epochs=10, **QUICK_DPAO)
    assert run.evaluate(10)["test"]["recall@10"] > 0.7
