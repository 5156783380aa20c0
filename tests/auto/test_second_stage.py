from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.auto import second_stage, selection
from kgrec_dpao.auto.contest import Contest
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.inference.content import item_content
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.scoring import signals
from kgrec_dpao.scoring.blend import of_histories
from kgrec_dpao.scoring.reranking import RerankingScorer
from kgrec_dpao.scoring.signals import Pairs, Signals
from kgrec_dpao.training.clock import Deadline

N_ITEMS = 120


def shop(**options):
    """Each customer's purchases come in twos: any item, and then its partner."""
    rng = np.random.default_rng(0)
    firsts = np.argsort(rng.random((300, N_ITEMS // 2)))[:, :4] * 2
    items = np.stack([firsts, firsts + 1], axis=2).reshape(300, 8)
    items = np.column_stack([items, rng.integers(N_ITEMS, size=300)])
    log = pd.DataFrame({"user": np.arange(300).repeat(9), "item": items.ravel()})
    log = ("u" + log[["user"]].astype(str)).assign(item="i" + log["item"].astype(str))
    log["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.tile(range(9), 300), unit="D")
    sheet = pd.DataFrame(
        [(f"i{n}", f"s{n % 5}") for n in range(N_ITEMS)], columns=["item", "shelf"]
    )
    return kg.build_ckg(log, sheet, split="leave-one-out", **options)


@pytest.fixture(scope="module")
def trained():
    """A run whose first stage ignores order, and the arguments of its second stage."""
    arguments, part = [], Plan.part

    def without_order(plan, name, settings, dpao=False):
        weak = {"ease": {"l2": 10**6}, "rp3beta": {}}
        fixed = weak[name] | {"weigh_history": False} if name in weak else {}
        return part(plan, name, {**settings, **fixed}, dpao)

    def recorded(*given):
        arguments.extend(given)
        return second_stage.fit_second_stage(*given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plan, "part", without_order)
        patch.setattr(selection, "fit_second_stage", recorded)
        patch.setattr(selection, "_CLOSED_FORM_TRIALS", 1)
        patch.setattr(second_stage, "_TREE_COUNTS", (10, 30))
        brief = {"epochs": 1, "temperature": 0.2, "depth": 2, "dim": 8, "sequential": False}
        yield kg.train(shop(repeats=True), "auto", generators="gfcf", **brief), arguments


def test_the_second_stage_learns_what_the_blend_misses(trained):
    run, (stages, contest, *_) = trained
    first, valid = stages.first_stage, contest.valid
    log = run.record["second_stage"]
    assert log["kept"]
    assert log["score"] > log["blend_score"] + 0.1
    assert log["blend_score"] == pytest.approx(valid.scores(first, "ndcg@20").mean())
    assert run.record["metrics"]["valid"]["ndcg@20"] == pytest.approx(log["score"])
    assert set(first.parts) >= {"random_walks", "trending", "buy_again", "gfcf"}
    assert len(first.known) == len(run.ckg.events.train)  # it never saw the trees' labels


def test_it_is_dropped_where_there_is_nothing_to_learn(trained):
    stages, contest, *_ = trained[1]
    valid, never = contest.valid, Deadline.after(None)
    best = np.column_stack([valid.users, valid.lists(stages.first_stage, 1)])
    unbeatable = replace(valid, relevant=pair_matrix(best, *valid.seen.shape))
    stage = second_stage.fit_second_stage(stages, Contest(unbeatable, contest.metric), never)
    assert (stage.trees, stage.log["kept"], stage.log["blend_score"]) == (None, False, 1)
    few = Contest(valid.sample(50), contest.metric)
    assert second_stage.fit_second_stage(stages, few, never) is None


def test_a_stored_run_gives_the_same_lists_in_any_batch(trained):
    run = trained[0]
    run.save("run")
    loaded, lists = kg.load_run("run"), run.recommend(k=5)
    assert loaded.recommend(k=5).equals(lists)
    for user in ("u7", "u8", "u9"):
        alone = loaded.recommend(user, k=5)
        assert alone["item"].tolist() == lists[lists["user"] == user]["item"].tolist()
    assert loaded.evaluate()["test"] == run.evaluate()["test"]


def test_other_items_follow_the_candidates_in_the_blends_order(trained):
    scorer, users = trained[0].scorer, np.array([3])
    (candidates, first), scores = scorer.candidates_of(users), scorer.score(users)[0]
    others = np.setdiff1d(np.arange(N_ITEMS), candidates.pairs.items)
    assert len(others)
    assert scores[others].max() < scores[candidates.pairs.items].min()
    assert np.ptp(scores[others] - first[0, others]) < 1e-5


def test_it_serves_histories_filters_and_new_items(trained):
    run = trained[0]
    assert "i41" in run.recommend(history=["i40"], k=2)["item"].tolist()
    whole = run.recommend("u7", k=N_ITEMS)["item"]
    on_shelf = whole[[int(item[1:]) % 5 == 2 for item in whole]].tolist()
    assert run.recommend("u7", k=N_ITEMS, where={"shelf": "s2"})["item"].tolist() == on_shelf
    grown = run.with_items(pd.DataFrame({"item": ["novel"], "shelf": ["s2"]}))
    grown.save("grown")
    assert "novel" in kg.load_run("grown").recommend("u7", k=200)["item"].tolist()


def test_the_signals_add_up_to_the_score(trained, kgrec):
    run = trained[0]
    best = run.recommend("u7", k=1).iloc[0]
    signals = run.explain("u7", best["item"])["signals"]
    history = run.ckg.unsplit().events.train.of_users(run.ckg.users.positions(["u7"]))
    scorer = run.state.recommender.inductive_scorer
    candidates, _ = scorer.candidates(history, of_histories(history))
    mean = scorer.score_histories(history)[candidates.pairs].mean()
    assert sum(row["weight"] for row in signals) == pytest.approx(best["score"] - mean, abs=1e-4)
    assert run.explain(None, "i41", history=["i40"])["signals"]
    run.save("run")
    shown = kgrec("explain", "run", "--user", "u7", "--item", best["item"], "--details").stdout
    assert "Signals" in shown


def test_seen_items_compete_with_the_candidates_on_request(trained):
    run = trained[0]
    scorer = replace(run.scorer, repeats=False)
    once = kg.Run(replace(run.state, ckg=replace(run.ckg, repeats=False), scorer=scorer))
    assert not once.recommend("u7")["item"].equals(run.recommend("u7")["item"])
    assert once.recommend("u7", include_seen=True).equals(run.recommend("u7"))


def test_the_features_follow_their_definitions():
    data = shop().training_graph()
    vectors = np.random.default_rng(0).normal(size=(N_ITEMS, 3)).astype(np.float32)
    content = item_content(replace(data, item_features=vectors))
    known = Events.of([0, 0, 0], [4, 5, 6], 1, N_ITEMS, times=np.arange(3).astype("M8[D]"))
    history = Events.of([0, 0, 0], [9, 9, 4], 1, N_ITEMS, times=np.array([2, 16, 30], "M8[D]"))
    items = np.array([5, 6, 9])
    features = dict(Signals(known, content).features(history, Pairs(0 * items, items)))

    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    shelves = dict(zip(data.triples[:, 0] - data.n_users, data.triples[:, 2], strict=True))
    expected = {
        "text.last": units[items] @ units[4],
        "text.all": units[items] @ units[[4, 9]].mean(0),
        "attributes.last": [shelves[item] == shelves[4] for item in items],
        "transitions.from_last": np.array([1, 0.5, 0]) / 11.5,
        "own_events.targets": [0, 0, 2],
        "own_events.decayed_14": [0, 0, 0.25 + 0.5],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(features[name], values, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("is_updated", [False, True])
def test_users_with_and_without_live_events_share_a_pass_and_keep_their_lists(
    trained, is_updated, monkeypatch
):
    later = pd.DataFrame({"user": ["u9"], "item": "i3", "time": "2024-02-01"})
    run = trained[0].update(later) if is_updated else kg.Run(replace(trained[0].state))
    own, users = run.state.recommender, ["u1", "u2", "nobody", "u3", "newcomer", "u4"]
    both = own.audiences.with_history({"u2": ["i8"], "newcomer": ["i40"]}, None)
    live = {user: both.events().of_users(np.array([row])) for row, user in enumerate(both.ids)}
    own.recent = lambda ids: {user: live[user] for user in ids if user in live}
    alone = pd.concat([run.recommend(user, 5, allow_unknown=True) for user in users])

    def counted(*arguments):
        passes.append(arguments)
        return candidates(*arguments)

    passes, candidates = [], RerankingScorer.candidates
    monkeypatch.setattr(RerankingScorer, "candidates", counted)
    together = run.recommend(users, 5, allow_unknown=True)
    assert (together["item"].tolist(), len(passes)) == (alone["item"].tolist(), 1)
    np.testing.assert_allclose(together["score"], alone["score"], rtol=1e-4)


def test_dense_and_sparse_tables_give_the_same_features(trained, monkeypatch):
    def features(dense_share, cells_per_search):
        monkeypatch.setattr(signals, "_DENSE_SHARE", dense_share)
        monkeypatch.setattr(signals, "_CELLS_PER_SEARCH", cells_per_search)
        return replace(trained[0].scorer).candidates_of(np.arange(9))[0].features

    dense, sparse = features(0, 10**9), features(1, 0)
    assert all(dense[name].any() for name in ("transitions.from_recent", "attributes.last"))
    for name, values in dense.items():
        np.testing.assert_allclose(values, sparse[name], atol=1e-6, err_msg=name)
