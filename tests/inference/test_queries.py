"""Ids and filters as users really give them."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import UsageError
from kgrec_dpao.testing.graphs import build, two_tastes


@pytest.fixture(scope="module")
def run():
    return kg.train(two_tastes(), "ease")


def lists(table):
    return pd.DataFrame(table).groupby("user")["item"].agg(list).to_dict()


@pytest.mark.parametrize("in_file", [float, int, "{}.0".format])
@pytest.mark.parametrize("asked", [float, np.float32, int, "{}.0".format, " {} ".format])
def test_a_number_names_its_id_however_it_is_written(in_file, asked):
    pairs = [(in_file(u), in_file(10 + (u + i) % 6)) for u in range(6) for i in range(3)]
    run = kg.train(build(pairs), "itemknn")
    everything = run.recommend(asked(1))["item"].astype(float).tolist()
    first = asked(int(everything[0]))
    assert run.recommend([asked(1)], never=[first])["item"].astype(float).tolist() == everything[1:]
    assert len(run.recommend(asked(1), only=first)) == 1
    assert len(run.recommend(asked(1), only={asked(1): [first]})) == 1
    assert set(run.recommend(history=[first])["source"]) == {"model"}
    assert len(run.similar(first)) > 0
    assert float(run.explain(asked(1), first)["user"]) == 1


def test_accents_are_composed_in_every_part_of_a_query():
    pairs = [("Zoé", "thé"), ("Al", "thé"), ("Al", "café"), ("Al", "eau"), ("Bo", "café")]
    run = kg.train(build(pairs, [("café", "qualité", "corsé")], test=[("Bo", "eau")]), "itemknn")
    user, item, relation, value = unicodedata.normalize("NFD", "Zoé café qualité corsé").split()
    assert run.recommend(user, where={relation: value})["item"].tolist() == ["café"]
    assert "café" not in run.recommend(user, never=item)["item"].tolist()
    assert len(run.similar(item)) > 0


def test_filters_by_user_equal_one_request_for_each(run, caplog):
    users = ["user-1", "user-3", "user-5"]
    plain = lists(run.recommend(users, 4))
    chosen = {user: plain[user][1:3] for user in users[:2]}
    for name in ("never", "only"):
        alone = [run.recommend(user, 4, **{name: chosen.get(user, [])}) for user in users]
        table = pd.DataFrame(chosen).melt(var_name="user", value_name="item")
        for given in (chosen, table):
            assert lists(run.recommend(users, 4, **{name: given})) == lists(pd.concat(alone))
    assert "such as 'user-5', have no items to keep" in caplog.text
    run.recommend(users, never={"usr-1": ["item-1"]})
    assert "such as 'usr-1', are unknown" in caplog.text


def test_filters_by_user_reach_new_users_and_items_that_the_model_lacks():
    run = kg.train(build([("a", "x"), ("b", "y"), ("b", "z")], test=[("a", "late")]), "pop")
    assert lists(run.recommend(never={"a": ["late"]})) == {"a": ["y", "z"], "b": ["x", "late"]}
    found = run.recommend(history={"p": ["x"], "q": []}, only={"p": ["late"], "q": ["z"]})
    assert lists(found) == {"p": ["late"], "q": ["z"]}


def test_a_mapping_is_never_read_as_its_keys(run):
    once, tenfold = (run.recommend(history={"a": {"item-1": w}})["score"] for w in (1, 10))
    assert tenfold.tolist() == pytest.approx((10 * once).tolist())
    for query in ({"users": {"user-1": 5}}, {"never": {"user-1": {"item-1": 1}}}):
        with pytest.raises(UsageError, match="not a dict"):
            run.recommend(**query)


def test_filter_files(run, answer):
    run.save("run")
    ask = "recommend", "run", "--user", "user-1", "--user", "user-3", "-k", 2
    plain = lists(answer(*ask)["recommendations"])
    one, three = plain["user-1"], plain["user-3"]

    Path("none.csv").write_text("sku\n")
    assert lists(answer(*ask, "--never-from", "none.csv")["recommendations"]) == plain

    Path("own.csv").write_text(f"user,item\nuser-1,{one[1]}\nuser-3,{three[0]}\n")
    kept = answer(*ask, "--only-from", "own.csv")
    assert lists(kept["recommendations"]) == {"user-1": one[1:], "user-3": three[:1]}
    assert not kept["warnings"]
    left = lists(answer(*ask, "--never-from", "own.csv", "--never", one[0])["recommendations"])
    assert not {*one} & {*left["user-1"]}
    assert not {one[0], three[0]} & {*left["user-3"]}


def test_a_known_users_past_is_merged_with_their_new_history(run, answer):
    run.save("run")
    ckg = run.ckg
    pairs = ckg.unsplit().train
    past = list(ckg.items.ids(pairs[pairs[:, 0] == ckg.users.positions(["user-1"]), 1]))
    Path("new.csv").write_text(f"user,item\nann,item-2\nuser-1,item-2\nuser-1,{past[0]}\n")
    found = lists(answer("recommend", "run", "--histories", "new.csv")["recommendations"])
    assert found["ann"] == run.recommend(history=["item-2"])["item"].tolist()
    assert found["user-1"] == run.recommend(history=[*past, "item-2"])["item"].tolist()


def test_a_merged_history_follows_the_past_and_keeps_dislikes_out():
    log = pd.DataFrame({"user": [*"aabbb"], "item": [*"wxxyz"], "rating": [5, 1, 5, 5, 5]})
    ckg = kg.build_ckg(log.assign(time=range(5)), min_rating=4, split="none")
    run = kg.train(ckg, "itemknn")
    events = run.state.recommender.audiences.with_history({"a": ["y"]}, None).events()
    assert list(ckg.items.ids(events.positive().items)) == ["w", "y"]
    assert events.positive().ages().tolist() == [1, 0]
    assert run.recommend(history={"a": ["y"]})["item"].tolist() == ["z"]
