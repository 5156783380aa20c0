"""Items and users without interactions, and the priors that let them compete."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.data.events.types import EventType
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.priors import Priors, PriorWeights

pytestmark = pytest.mark.slow
SOLD = pd.DataFrame({"item": [f"i{n}" for n in range(60)], "shelf": ["A", "B"] * 30})
UNSOLD = pd.DataFrame({"item": ["new-a", "new-b"], "shelf": ["A", "B"]})
QUICK = {"epochs": 6, "dim": 16, "depth": 2, "embedding_dropout": 0.3}


def orders(skew=0.0):
    """The a-users take items of shelf A, and the b-users of shelf B."""
    rng, chances = np.random.default_rng(0), np.arange(1, 31) ** -skew
    rows = [
        (f"{'ab'[user % 2]}{user}", f"i{2 * item + user % 2}")
        for user in range(120)
        for item in rng.choice(30, 8, replace=False, p=chances / chances.sum())
    ]
    return pd.DataFrame(rows, columns=["user", "item"])


def mean_ranks(run, item):
    """The item's mean rank in the a-users' lists, and in the b-users'."""
    lists = run.recommend(k=70).query("item == @item")
    return lists.groupby(lists["user"].str[0])["rank"].mean().tolist()


@pytest.mark.parametrize("name", ["kgin", "kgat"])
@pytest.mark.parametrize("arrives", ["in the catalogue", "later"])
def test_an_unsold_item_competes_on_its_own_shelf_only(name, arrives):
    items = SOLD if arrives == "later" else pd.concat([SOLD, UNSOLD])
    run = kg.train(kg.build_ckg(orders(), items), name, **QUICK)
    own, others = mean_ranks(run.with_items(UNSOLD) if arrives == "later" else run, "new-a")
    assert own < 15  # of the shelf's 24 items that a user has not had
    assert others > 26  # below all of their own shelf


@pytest.mark.parametrize("name", ["kgin", "kgat"])
def test_features_place_an_item_that_no_triple_describes(name):
    ckg = kg.build_ckg(orders(), pd.concat([SOLD, UNSOLD]))
    shelves = pd.concat([SOLD, UNSOLD]).set_index("item")["shelf"][list(ckg.items)]
    features = pd.get_dummies(shelves).to_numpy(np.float32) - 0.5
    ckg = replace(ckg, triples=ckg.triples[:1], item_features=features)
    own, others = mean_ranks(kg.train(ckg, name, **QUICK), "new-a")
    assert own < 24 < others


def test_a_user_with_only_attributes_gets_a_list_from_them():
    names = [*orders()["user"].unique(), "a-new", "b-new"]
    users = pd.DataFrame({"user": names, "club": [f"club {name[0]}" for name in names]})
    run = kg.train(kg.build_ckg(orders(), SOLD, users=users), "kgin", **QUICK)
    lists = run.recommend(["a-new", "b-new"], k=10).merge(SOLD)
    assert lists.groupby("user")["shelf"].agg(set).to_dict() == {"a-new": {"A"}, "b-new": {"B"}}


def test_priors_follow_their_definition():
    kinds = (("buy", "target"), ("view", "evidence"))
    kinds = tuple(EventType(*kind) for kind in kinds)
    events = Events.of([0, 0, 0, 1], [0, 0, 1, 0], 2, 3, types=[0, 0, 1, 0], event_types=kinds)
    weights = PriorWeights(popularity_prior=2, cold_item_prior=-1, viewed_prior=5, repeat_prior=3)
    scores = Priors.of(weights, events, temperature=0.5).add_to(np.zeros((2, 3)), events)
    popularity = np.log([3, 2]) - np.log([3, 2]).mean()
    personal = [[3 * np.log(3), 5, 0], [3 * np.log(2), 0, 0]]
    assert scores == pytest.approx(0.5 * (np.append(2 * popularity, -1) + personal))


def test_validation_chooses_a_popularity_prior_that_the_run_keeps(tmp_path):
    ckg = kg.build_ckg(orders(skew=1.5), SOLD)
    run = kg.train(ckg, "lightgcn", epochs=2, refit=True)
    without = kg.train(ckg, "lightgcn", epochs=2, refit=True, popularity_prior=0)
    assert run.record["chosen_settings"]["popularity_prior"] > 0
    assert without.record["chosen_settings"] == {}
    assert run.evaluate()["test"]["ndcg@20"] > without.evaluate()["test"]["ndcg@20"]

    run.save(tmp_path / "run")
    lists = kg.load_run(tmp_path / "run").recommend(["a0"], k=3)
    vectors = run.embeddings().set_index("id")["vector"]
    expected = [vectors["a0"] @ vectors[item] for item in lists["item"]]
    assert lists["score"].tolist() == pytest.approx(expected, abs=1e-5)


def test_a_large_graph_is_not_copied_to_choose_the_cold_item_prior(monkeypatch, caplog):
    ckg, copies = kg.build_ckg(orders(), SOLD), []
    without_items = TrainingGraph.without_items
    monkeypatch.setattr(
        TrainingGraph, "without_items", lambda *args: copies.append(1) or without_items(*args)
    )
    kg.train(ckg, "kgin", **QUICK)
    assert len(copies) == 1

    monkeypatch.setattr("kgrec_dpao.training.priors._MOST_PAIRS_TO_COPY", 0)
    with caplog.at_level("DEBUG", "kgrec_dpao"):
        run = kg.train(ckg, "kgin", **QUICK)
    assert len(copies) == 1
    assert "cold_item_prior" not in run.record["chosen_settings"]
    assert "cold_item_prior stays at 0" in caplog.text
