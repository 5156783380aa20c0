import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.data.datasets.demo_shop import CONSUMABLES, shop_tables
from kgrec_dpao.dpao.examples import _sampled
from kgrec_dpao.dpao.readouts import ReadoutSelection, read_with
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.item_links import item_links
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.runs.habits import Habit, describe_groups, user_groups
from kgrec_dpao.scoring.embeddings import hop_weights_of, out_of_fold
from kgrec_dpao.scoring.hop_weights import folds_of
from kgrec_dpao.scoring.paths import TERMS
from kgrec_dpao.testing.graphs import two_tastes
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.trained import Trained
from tests.reports.checks import assert_legible

pytestmark = pytest.mark.slow
ORDERS, PRODUCTS = shop_tables(300)
QUICK = {"dpao": True, "depth": 2, "dim": 16, "epochs": 2, "rounds": 1, "sequential": False}
FEW_STEPS = {"backbone_steps": 4, "q_updates": 5}


@pytest.fixture(scope="module")
def shop():
    return kg.build_ckg(ORDERS, PRODUCTS, repeats=True, titles_as_text=False)


@pytest.fixture(scope="module")
def run(shop):
    return kg.train(shop, "kgin", **QUICK)


def test_the_agents_tell_consumables_from_durables_and_regulars_from_explorers(run):
    check, table = run.record["readout_check"], run.depths().set_index("id")
    assert check["kept"] == "per-node"
    assert check["scores"]["per-node"] > 1.05 * check["scores"]["shared"]
    own = table["own_weight"]
    runs_out = PRODUCTS["category"].isin([*CONSUMABLES]).to_numpy()
    is_regular = np.arange(300) % 3 < 2
    for weights, is_high in (
        (own[PRODUCTS["item"]], runs_out),
        (own[ORDERS["user"].unique()], is_regular),
    ):
        weights = weights.to_numpy()
        assert (weights[is_high, None] > weights[~is_high]).mean() > 0.8


def test_scores_are_the_weighted_sum_of_paths_counted_one_by_one(run, shop):
    data, hops, user = shop.training_graph(), hop_weights_of(run.scorer), 3
    history = data.histories.of_users(np.array([user]))
    days = (history.times.max() - history.times) / np.timedelta64(1, "D")
    visits = np.array([len(set(history.times[history.times > t])) for t in history.times])

    def faded(ages, half_life):
        return np.log1p(np.bincount(history.items, 0.5 ** (ages / half_life), data.n_items))

    counts = np.bincount(history.items, minlength=data.n_items)
    terms = {"had": counts > 0, "count": np.log1p(counts), "prior": np.ones(data.n_items)}
    terms |= {"last_visit": faded(visits, 1), "recent_visits": faded(visits, 6)}
    terms |= {"last_days": faded(days, 3), "last_weeks": faded(days, 20)}
    terms |= {"last_months": faded(days, 120)}
    terms["layers"] = run.scorer.items @ run.scorer.users[user] / hops.temperature * (counts == 0)
    for name, edges in (("users", data.interactions.T), ("entities", item_links(data))):
        edges = edges.toarray()
        steps = edges / np.sqrt(np.outer(edges.sum(1), edges.sum(0)).clip(min=1))
        ends = (0.2 * (counts > 0) + terms["recent_visits"]) @ steps @ steps.T
        terms[name] = np.log1p(ends / ends.mean()) * (counts == 0)
    weights = hops.user(hops.paths.user_states[[user]]).mean(0) + hops.weights_of_items.mean(0)
    expected = sum(weights[:, TERMS.index(name)] * term for name, term in terms.items())
    found = run.scorer.score(np.array([user]))[0] / hops.temperature
    np.testing.assert_allclose(found - found.mean(), expected - expected.mean(), atol=1e-3)


def test_validation_scores_no_user_with_heads_that_were_fitted_to_them(run, shop):
    valid, check = held_out_part(shop, "valid"), run.record["readout_check"]
    assert run.evaluate(20)["valid"]["ndcg@20"] == pytest.approx(check["scores"]["per-node"])
    # Other validation items for the users of one fold must leave those users' scores as they were.
    folds, events = folds_of(shop.training_graph().histories), shop.events.valid
    moved = np.where(folds[events.users] == 0, (events.items + 1) % len(shop.items), events.items)
    relevant = replace(events, items=moved).binary

    data = shop.training_graph()
    plan = make_plan("kgin", False, {"dim": 16}).sized_for(data)
    trained = Trained(run.scorer, plan.trainer(data, torch.device("cpu")), {}, None, data, {})
    scores = []
    for part in (valid, replace(valid, relevant=relevant)):
        heads = ReadoutSelection(trained, part, Deadline.after(None)).heads("per-node")
        scores.append(out_of_fold(read_with(trained, heads).scorer).score(valid.users))
    is_same = np.isclose(*scores, atol=1e-4).all(axis=1)
    assert (is_same == (folds[valid.users] == 0)).all()


def test_a_sample_of_rivals_stands_for_all_of_them():
    rng = np.random.default_rng(0)
    chances = np.tile(rng.random(2000, dtype=np.float32) ** 4, (400, 1))
    chances[:, :500] = 0  # ruled out
    items, offsets, is_wanted = _sampled(chances, np.arange(400), np.full(400, 700), rng)
    assert (items[is_wanted] == 700).all()
    assert is_wanted.sum() == 400
    values = chances[0] ** 0.8
    assert (values[items] * np.exp(offsets)).sum(1).mean() == pytest.approx(values.sum(), rel=0.02)


def test_a_stored_run_scores_known_users_and_histories_as_before(run, tmp_path):
    run.save(tmp_path / "run")
    loaded = kg.load_run(tmp_path / "run")
    assert loaded.evaluate(10) == run.evaluate(10)
    days = pd.date_range("2024-05-01", periods=4, freq="14D").repeat(2)
    history = pd.DataFrame(
        {"user": "new", "item": ["acorn-milk", "acorn-kettle"] * 4, "order_date": days}
    ).drop([3, 5, 7])
    lists = [own.recommend(history=history, k=20) for own in (run, loaded)]
    pd.testing.assert_frame_equal(*lists)
    assert lists[0]["item"][0] == "acorn-milk"


def test_a_users_score_does_not_depend_on_who_is_scored_with_them(run):
    users = np.arange(300)
    alone = np.vstack([run.scorer.score(users[[user]]) for user in (0, 299)])
    np.testing.assert_allclose(run.scorer.score(users)[[0, 299]], alone, atol=1e-4)
    nobody = Events.single(np.zeros(0), len(PRODUCTS))
    assert np.isfinite(run.state.recommender.inductive_scorer.score_histories(nobody)).all()


def test_updates_new_items_and_erasure_reach_the_paths(run):
    days = pd.date_range("2024-06-01", periods=4, freq="7D")
    updated = run.update(pd.DataFrame({"user": "newcomer", "item": "fern-tea", "order_date": days}))
    assert updated.recommend(["newcomer"], k=1)["item"][0] == "fern-tea"
    forgotten = updated.forget("newcomer")
    assert len(hop_weights_of(forgotten.scorer).paths.known) == len(ORDERS)

    goods = pd.DataFrame({"item": ["new-milk", "new-saw"], "category": ["Dairy", "Tools"]})
    grown = run.with_items(goods)
    dairy = grown.recommend(history=["acorn-milk", "dune-butter"], k=400).set_index("item")["rank"]
    assert dairy["new-milk"] < dairy["new-saw"]


def test_an_explanation_says_how_often_a_staple_is_bought(run):
    staple = ORDERS.query("user == 'alice'")["item"].mode()[0]
    reason = run.explain("alice", staple)["reasons"][0]
    assert reason["kind"] == "repeat"
    assert re.search(
        r"times before, about every (ten days|two weeks|three weeks|month)\.", reason["text"]
    )


def test_an_explanation_gives_each_path_once(run):
    for item in run.recommend(["alice"], k=20)["item"][::4]:
        texts = [path["text"] for path in run.explain("alice", item)["paths"]]
        assert 0 < len(set(texts)) == len(texts)


def test_the_page_says_what_is_bought_again_and_who_explores(run):
    assert_legible(page := run.report())
    tables = {part.title: part for part in page.parts}
    goods = set(PRODUCTS.loc[PRODUCTS["category"].isin([*CONSUMABLES]), "title"])
    assert {row[0] for row in tables["Bought again"].rows} <= goods
    assert not {row[0] for row in tables["Bought once"].rows} & goods
    past = {row[0]: int(row[3].rstrip("%")) for row in tables["Regulars and explorers"].rows}
    assert past["Regulars"] > past["Explorers"] + 20
    assert any("explorers" in line for line in page.verdict)


def test_regulars_are_those_who_repeat_and_equal_users_stay_together():
    n_items = np.array([0, 1, 5, 5, 5, 5, 5, 30, 30, 30, 30])
    groups = user_groups(n_items, np.array([0, 1, 0, 0, 0, 0, 0, 9, 9, 9, 9]))
    assert {name: members.tolist() for name, members in groups.items()} == {
        "Regulars": [7, 8, 9, 10],
        "In between": [1],
        "Explorers": [2, 3, 4, 5, 6],
    }
    assert [*user_groups(n_items, 0 * n_items)] == ["Explorers"]


def test_regulars_are_named_only_if_their_lists_have_more_past_items():
    explorers = Habit("Explorers", 30, 0.0, 0.2)
    assert "and 20% for explorers" in describe_groups([Habit("", 10, 0.3, 0.6), explorers])
    assert describe_groups([Habit("", 10, 0.3, 0.0), explorers]).startswith("Users' past items")
    assert describe_groups([explorers]) == "Users' past items fill 20% of their top 10."


def test_a_refit_and_a_sequential_model_keep_the_heads(shop):
    run = kg.train(shop, "lightgcn", refit=True, **QUICK | {"sequential": True})
    paths = hop_weights_of(run.scorer).paths
    assert len(paths.known) == len(shop.events.train) + len(shop.events.valid)
    assert paths.links.nnz == 0  # LightGCN reads no triples


def test_a_run_with_stored_layer_weights_scores_as_it_did_and_takes_updates():
    run = kg.load_run(Path(__file__).parents[1] / "runs/stored/format-3-layer-weights")
    found = run.recommend(history=["i1", "i3"], k=3)
    assert found["item"].tolist() == ["i11", "i15", "i9"]
    assert found["score"].tolist() == pytest.approx([0.892520, 0.890197, 0.880764], abs=1e-5)
    updated = run.update(pd.DataFrame({"user": ["newcomer"], "item": ["i0"]}))
    assert updated.depths()["hop_1_weight"].notna().all()
    assert np.median((updated.scorer.items * run.scorer.items).sum(1)) > 0.99


def test_auto_blends_the_paths_and_ships_the_mean_of_the_heads(shop):
    run = kg.train(shop, "auto", second_stage=False, temperature=0.2, closed_form="pop", **QUICK)
    assert not hop_weights_of(run.scorer).out_of_fold
    assert run.record["blend"]["valid"]["graph"] == pytest.approx(
        run.record["readout_check"]["scores"]["per-node"]
    )


def test_where_nothing_pays_the_rounds_end_early_and_the_model_stays_plain():
    run = kg.train(
        two_tastes(), "lightgcn", dpao=True, dim=8, epochs=1, rounds=12, depth=2, **FEW_STEPS
    )
    assert len(run.record["policy_history"]) < 12
    assert list(run.depths()) == ["type", "id", "depth"]
