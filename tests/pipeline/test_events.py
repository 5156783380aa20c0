"""Times, repeats, event types and dislikes, from the log to the lists."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.evaluation.groups import new_users
from kgrec_dpao.graph.windows import in_window, rolling_windows
from kgrec_dpao.serving.app import make_app
from tests.support import drifting_log

pytestmark = pytest.mark.slow
CUTOFF = "2024-03-20"
SHELVES = pd.DataFrame({"item": [f"item-{n}" for n in range(40)], "shelf": [*"abcd"] * 10})


@cache
def drifting_run(backbone="ease", **settings):
    ckg = kg.build_ckg(drifting_log(n_items=80), split="leave-one-out")
    return kg.train(ckg, backbone, **settings)


def listed(run, *users, **query):
    return run.recommend(*users, **query)["item"].tolist()


def rich_log(seed):
    log, rng = drifting_log(seed=seed), np.random.default_rng(seed)
    kinds, amounts = rng.choice(["view", "buy"], len(log)), rng.integers(1, 5, len(log))
    return log.assign(event=kinds, quantity=amounts)


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        ("ease", {}),
        ("ease", {"core": 3}),
        ("ease", {"repeats": True}),
        ("trending", {}),
        ("buy-again", {"repeats": True}),
        ("bpr", {}),
        ("lightgcn", {"repeats": True}),
        ("kgin", {}),
    ],
)
def test_events_after_the_cutoff_change_neither_weights_nor_scored_lists(backbone, options):
    log, other = rich_log(0), rich_log(1)
    past, future = log[log["time"] < CUTOFF], other[other["time"] >= CUTOFF]
    future = future.assign(time=future["time"] + pd.Timedelta(days=50), quantity=9)
    future = future.replace({"user-1": "a newcomer", "item-1": "a novelty", "view": "add to cart"})
    found = []
    for rows in (log, pd.concat([past, future])):
        ckg = kg.build_ckg(rows, SHELVES, test_from=CUTOFF, **options)
        settings = {"epochs": 2} if backbone in ("bpr", "lightgcn", "kgin") else {}
        run = kg.train(ckg, backbone, refit=True, **settings)
        task = run.state.test.of_users(ckg.users.positions(past["user"].unique()))
        lists = [*ckg.items.ids(task.lists(run.scorer, 5).ravel())]
        found.append((dict(run.scorer.to_arrays()), dict(run.state.arrays), lists))
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("backbone", ["ease", "itemknn", "sparse-ease", "gfcf"])
def test_recency_is_chosen_where_it_helps(backbone):
    weighed, plain = drifting_run(backbone), drifting_run(backbone, weigh_history=False)
    assert weighed.record["chosen_settings"]["half_life"] <= 15
    assert plain.record["chosen_settings"] == {}
    assert weighed.evaluate(5)["test"]["ndcg@5"] > 1.2 * plain.evaluate(5)["test"]["ndcg@5"]


def test_scores_follow_the_formula():
    run = drifting_run(weigh_history=False, half_life=2, recency_floor=0.1, count_power=1)
    a, b, c = run.ckg.items.positions(["item-1", "item-2", "item-9"])
    matrix = drifting_run(weigh_history=False).scorer.weights
    expected = 2 * matrix[a, c] + (0.9 * 0.5**0.5 + 0.1) * matrix[b, c]
    found = run.recommend(history=["item-1", "item-2", "item-1"], only=["item-9"])
    assert found["score"][0] == pytest.approx(expected, rel=1e-5)


def test_a_setting_overrules_validation():
    run = drifting_run(half_life=40)
    assert "half_life" not in run.record["chosen_settings"]
    assert run.scorer.weighting.half_life == 40
    with pytest.raises(UsageError, match="event type 'veiw'"):
        kg.train(kg.build_ckg(rich_log(0)), "ease", event_weights="veiw:0.5")


def test_the_choice_survives_the_refit_and_storage():
    run = drifting_run(refit=True)
    assert run.scorer.weighting == drifting_run().scorer.weighting
    run.save("run")
    pd.testing.assert_frame_equal(kg.load_run("run").recommend(), run.recommend())


def test_a_known_user_is_scored_from_all_of_their_events_in_order():
    run, log = drifting_run(), drifting_log(n_items=80)
    past = log[log["user"] == "user-3"]
    own = run.recommend("user-3")
    for history in (past["item"].tolist(), past.assign(user="other")[::-1]):
        assert run.recommend(history=history)["score"].tolist() == own["score"].tolist()
    assert listed(run, history=past["item"].tolist()[::-1]) != own["item"].tolist()


def test_attributions_add_up_to_the_weighted_score():
    run = drifting_run()
    item, score = run.recommend("user-3", k=1).loc[0, ["item", "score"]]
    history = drifting_log(n_items=80).query("user == 'user-3'")["item"].tolist()
    own, as_new = run.explain("user-3", item), run.explain(None, item, history=history)
    assert own["paths"][0]["nodes"][1] in history[-3:]
    assert own["paths"][0]["nodes"][1] == as_new["paths"][0]["nodes"][1]
    explainer, position = run.state.recommender.explainer, run.ckg.users.positions(["user-3"])
    query = explainer.new_user(run.state.recommender.audiences.histories.of_users(position))
    [attribution] = explainer.attributions(query, run.ckg.items.positions([item])[0])
    assert attribution.values.sum() == pytest.approx(score, rel=1e-4)


@pytest.mark.parametrize(("backbone", "settings"), [("ease", {}), ("lightgcn", {"epochs": 5})])
def test_a_mapping_gives_weights(backbone, settings):
    ckg = kg.build_ckg(drifting_log(n_items=80, per_user=8).drop(columns="time"))
    run = kg.train(ckg, backbone, **settings)
    for heavy, light in ((10, 50), (50, 10)):
        weights = {f"item-{heavy}": 20, f"item-{light}": 1}
        best = listed(run, history={"a": weights}, k=1)[0]
        assert abs(int(best.removeprefix("item-")) - heavy) < 10
    assert best not in listed(run, history={"a": weights | {best: -1}}, k=80)
    with pytest.raises(UsageError, match="ordinary number"):
        run.recommend(history={"a": {"item-1": float("nan")}})


def test_a_known_users_new_events_follow_their_old_ones():
    run, log = drifting_run(), drifting_log(n_items=80)
    own = log[log["user"] == "user-3"]
    expected = listed(run, history=own["item"].tolist())
    for latest in ({"user-3": own["item"].tolist()[-1:]}, own[-1:], own):
        assert listed(run, history=latest) == expected


@pytest.mark.parametrize("split", ["none", "random", "temporal", "leave-one-out"])
def test_a_dislike_is_never_recommended(split, answer):
    rows = [(user, f"i{n}", 5, n) for user in "vwxy" for n in range(6)]
    rows += [("u", "i0", 5, 0), ("u", "i2", 5, 1), ("u", "i3", 5, 2), ("u", "i1", 1, 9)]
    log = pd.DataFrame(rows, columns=["user", "item", "rating", "time"])
    run = kg.train(kg.build_ckg(log, min_rating=4, split=split), "ease")
    run.save("run")
    as_table = log[log["user"] == "u"].assign(user="new")
    answers = [
        answer("recommend", "run", "--user", "u"),
        TestClient(make_app(run)).get("/recommend", params={"user": "u"}).json(),
    ]
    lists = [[row["item"] for row in found["recommendations"]] for found in answers]
    lists += [listed(run, "u"), listed(run, history=as_table), listed(run, history={"u": ["i0"]})]
    assert all("i4" in items and "i1" not in items for items in lists)


def test_a_view_is_evidence_and_its_item_stays_recommendable():
    log = drifting_log(per_user=12)
    views = log.assign(event="view", time=log["time"] - pd.Timedelta(days=20))
    browser = pd.DataFrame(
        [("browser", "item-7", log["time"].min(), "view")], columns=views.columns
    )
    rows = pd.concat([views, browser, log.assign(event="purchase")])
    run = kg.train(kg.build_ckg(rows, valid_from="2024-02-01", test_from="2024-02-10"), "ease")
    assert run.record["chosen_settings"]["self_weight"] > 0
    assert listed(run, "browser", k=1) == ["item-7"]


def test_viewed_items_rank_last_where_validation_hides_the_views_of_its_pairs():
    log = rich_log(0).drop_duplicates(["user", "item"])
    run = kg.train(kg.build_ckg(log), "ease")
    viewed = set(log.query("user == 'user-0' and event == 'view'")["item"])
    assert run.record["chosen_settings"]["demote_viewed"]
    assert set(listed(run, "user-0", k=40)[-len(viewed) :]) == viewed


def dated(*rows):
    log = pd.DataFrame([row.split() for row in rows], columns=["user", "item", "day"])
    return log.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(log.pop("day") + "D"))


def test_buy_again_halves_each_purchase_per_half_life():
    log = dated("u a 0", "u a 10", "u b 20", "v c 20", "w c 20", "w d 20")
    run = kg.train(kg.build_ckg(log, split="none", repeats=True), "buy-again", half_life=10)
    found = run.recommend("u")
    assert found["item"].tolist() == [*"bacd"]
    assert found["score"][:2].tolist() == [1 + 1, 1 + 0.5 + 0.25]


def test_trending_halves_each_buyer_per_half_life():
    log = dated("u a 0", "u a 10", "v a 0", "w b 20", "x c 20")
    run = kg.train(kg.build_ckg(log, split="none"), "trending", half_life=10)
    assert run.recommend("x")[["item", "score"]].to_numpy().tolist() == [["b", 1], ["a", 0.75]]


def test_repeats_and_new_items_are_reported_apart():
    log = drifting_log(n_items=30)
    with_repeats, without = (
        kg.train(kg.build_ckg(log, test_from=CUTOFF, repeats=repeats), "pop").evaluate(10)
        for repeats in (True, False)
    )
    groups = with_repeats["groups"]
    assert groups["new_items"] == without["test"] | {"users": groups["new_items"]["users"]}
    assert groups["repeats"]["recall@10"] > 0
    assert "groups" not in without


def test_new_users_are_scored_from_their_earlier_events():
    log = dated("u a 0", "u b 0", "t c 1", "v a 1", "v b 2", "w a 2", "w b 3", "x c 2", "y c 3")
    log = pd.concat([log, dated("z b 3", "z a 4", "z new 4")])
    ckg = kg.build_ckg(log, valid_from="2024-01-03", test_from="2024-01-04")
    part = new_users(ckg)
    assert list(ckg.users.ids(part.users)) == ["w", "z"]
    assert [ckg.items[item] for item in part.histories.of_users(part.users).items] == ["a", "b"]
    group = kg.train(ckg, "ease").evaluate(1)["groups"]["new_users"]
    assert (group["users"], group["recall@1"]) == (2, (1 + 0.5) / 2)


def test_a_trained_model_folds_new_users_in(kgrec):
    log = drifting_log()
    late = log["user"].isin(["user-1", "user-2"]) & (log["time"] < CUTOFF)
    kg.build_ckg(log[~late], test_from=CUTOFF).save("graph")
    text = kgrec("train", "--dataset", "graph", "--backbone", "lightgcn", "--epochs=1", "-v").stdout
    assert "test: new users" in text
    assert next(line for line in text.splitlines() if "evaluated" in line).split()[-1] == "2"


@pytest.mark.parametrize("backbone", ["ease", "lightgcn"])
def test_training_without_a_split_says_that_nothing_is_validated(backbone, kgrec):
    kg.build_ckg(drifting_log(10), split="none").save("graph")
    result = kgrec("train", "--dataset", "graph", "--backbone", backbone, "--epochs", 1)
    assert result.exit_code == 0
    assert "nothing is validated" in result.stderr
    assert "no scores" in result.stdout


def test_an_earlier_window_is_the_graph_that_was_built_then():
    log = drifting_log()
    ckg = kg.build_ckg(log, test_from=CUTOFF)
    own, earlier = rolling_windows(ckg, 2)
    assert in_window(ckg, own).fingerprint == ckg.fingerprint
    assert earlier.until == own.test_from
    then = kg.build_ckg(
        log[log["time"] < earlier.until], valid_from=earlier.valid_from, test_from=earlier.test_from
    )
    assert in_window(ckg, earlier).fingerprint == then.fingerprint
    for unfit in (kg.build_ckg(log, split="random"), replace(ckg, events=None)):
        with pytest.raises(DataError, match="windows= needs"):
            rolling_windows(unfit, 2)


def test_compare_back_tests_in_rolling_windows(answer, kgrec):
    ckg = kg.build_ckg(drifting_log(n_items=20), test_from=CUTOFF, repeats=True)
    ckg.save("graph")
    ask = "compare", "--dataset", "graph", "--models", "buy-again", "--windows"
    earlier, own = answer(*ask, 2)["windows"]
    for found, window in zip((own, earlier), rolling_windows(ckg, 2), strict=True):
        expected = kg.train(in_window(ckg, window), "buy-again").evaluate()["test"]["ndcg@20"]
        assert found["scores"] == {"buy-again": pytest.approx(expected)}
    assert "Over 2 windows" in kgrec(*ask, 2).stdout
    assert "at most" in kgrec(*ask, 30).stderr


def test_compare_adds_the_rules_where_they_apply():
    from kgrec_dpao.studies.comparing import usual_models

    log = drifting_log(5)
    rules = {"trending", "buy-again"}
    assert rules <= set(usual_models(kg.build_ckg(log, repeats=True)))
    assert not rules & set(usual_models(kg.build_ckg(log.drop(columns="time"))))
