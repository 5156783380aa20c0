"""What every registered model promises, tested through the public interface."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao._dgl import dgl
from kgrec_dpao.models import LayeredBackbone, message_graph, pairwise, sum_pool
from kgrec_dpao.models.registry import MODELS
from tests.support import QUICK_DPAO, SAMPLED, TRAINED, build, two_tastes

TASTES = two_tastes()
every_model = pytest.mark.parametrize("name", sorted(MODELS))


def quick(ckg, name, **settings):
    brief = {"epochs": 2} if name in TRAINED else {}
    if "pretrain_epochs" in MODELS[name].Config.model_fields:
        brief["pretrain_epochs"] = 1
    return kg.train(ckg, name, **brief | settings)


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"pop", "trending", "buy-again"}))
def test_defaults_find_planted_tastes(name):
    slow = {"epochs": 30} if name in ("cgkr", "kgpolicy") else {}
    runs = kg.train(TASTES, "pop"), kg.train(TASTES, name, **slow)
    pop, own = (run.evaluate(10)["test"] for run in runs)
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


@every_model
def test_one_seed_gives_one_result(name):
    assert quick(TASTES, name, seed=1).recommend().equals(quick(TASTES, name, seed=1).recommend())


@every_model
def test_chunks_and_isolated_nodes_score_as_the_whole(name, monkeypatch):
    alone = replace(
        TASTES, train=TASTES.train[(TASTES.train != 0).all(1)], triples=TASTES.triples[1:]
    )
    scorer, users = quick(alone, name).scorer, np.arange(len(TASTES.users))
    whole = scorer.score(users)
    monkeypatch.setattr(pairwise, "_TILE_FLOATS", 3000)
    assert np.isfinite(whole).all()
    in_chunks = np.concatenate([scorer.score(part) for part in np.array_split(users, 7)])
    torch.testing.assert_close(in_chunks, whole)


@every_model
def test_dpao_trains_where_there_are_depths_and_is_refused_elsewhere(name):
    if sides := MODELS[name].depth_sides:
        assert tuple(quick(TASTES, name, dpao=True, **QUICK_DPAO).record["depths"]) == sides
    else:
        with pytest.raises(kg.KgrecError, match="no layers"):
            kg.train(TASTES, name, dpao=True)


@every_model
def test_without_a_graph_a_model_trains_or_says_that_it_needs_one(name):
    bare = replace(TASTES, triples=TASTES.triples[:0])
    if MODELS[name].needs_triples:
        with pytest.raises(kg.KgrecError, match="needs a knowledge graph"):
            kg.train(bare, name)
    else:
        assert len(quick(bare, name).recommend("user-1", 3)) == 3


@pytest.mark.parametrize(
    "name", [n for n, m in MODELS.items() if m.needs_triples or m.uses_triples]
)
def test_shuffled_triples_change_the_first_epochs_scores_or_there_is_a_warning(name, caplog):
    triples = TASTES.triples.copy()
    triples[:, -1] = np.random.default_rng(0).permutation(triples[:, -1])
    graphs, users = (TASTES, replace(TASTES, triples=triples)), np.arange(len(TASTES.users))
    settings = {"epochs": 1} if name in TRAINED else {}
    real, shuffled = (kg.train(ckg, name, **settings).scorer.score(users) for ckg in graphs)
    assert np.abs(real - shuffled).max() > 1e-4 or "has not used the triples" in caplog.text


@every_model
def test_a_model_does_what_it_claims_for_newcomers(name):
    run, model = quick(TASTES, name), MODELS[name]
    new_item = pd.DataFrame([["new", "shelf", "shelf-0"]], columns=["head", "relation", "tail"])
    tasks = (
        (model.takes_new_users, lambda: run.recommend(history=["item-0"], k=40)["item"], 39),
        (model.takes_new_items, lambda: run.with_items(triples=new_item).ckg.items, 41),
    )
    for is_claimed, task, size in tasks:
        if is_claimed:
            assert len(task()) == size
        else:
            with pytest.raises(kg.KgrecError, match="cannot take new"):
                task()
    assert run.explain("user-0", "item-0")["paths"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_model
def test_a_gpu_scores_as_the_cpu_does(name, tmp_path):
    options = QUICK_DPAO | {"dpao": True} if MODELS[name].depth_sides else {}
    run, users = quick(TASTES, name, device="cuda", **options), np.arange(len(TASTES.users))
    run.save(tmp_path / "run")
    on_cpu = kg.load_run(tmp_path / "run").scorer.score(users)
    torch.testing.assert_close(run.scorer.score(users), on_cpu, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.parametrize("execution", ["full", "sampled"])
def test_a_seed_fixes_the_result_of_dpao(name, execution):
    def lists(seed):
        settings = QUICK_DPAO | {"execution": execution, "fanout": 3}
        return quick(TASTES, name, dpao=True, seed=seed, **settings).recommend()

    assert lists(1).equals(lists(1))
    assert not lists(1).equals(lists(2))


@pytest.mark.parametrize("name", sorted(set(TRAINED) - set(SAMPLED)))
def test_the_papers_recipe_trains(name):
    assert quick(TASTES, name, recipe="paper").scorer.is_finite()


@pytest.mark.parametrize("name", SAMPLED)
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
