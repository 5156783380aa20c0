"""Lists treat all of a user's events as their history, and evaluation keeps its own rule."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import UsageError
from kgrec_dpao.testing.graphs import two_tastes
from tests.support import drifting_log, tastes_run


def pairs_of(ckg, rows):
    return pd.DataFrame({"user": ckg.users.ids(rows[:, 0]), "item": ckg.items.ids(rows[:, 1])})


@pytest.mark.parametrize("name", ["ease", "kgin", "kgat", "auto"])
def test_no_list_holds_what_its_user_has(name, caplog):
    run = tastes_run(name)
    had = pairs_of(run.ckg, run.ckg.unsplit().train)
    caplog.clear()
    lists = run.recommend(k=40)
    assert len(lists) == 80 * 40 - len(had)
    assert lists.merge(had).empty
    own = set(had["item"][had["user"] == "user-1"])
    assert not own & {*run.similar("item-0", 40, user="user-1")["item"]}
    assert not own & {*run.recommend("user-1", 40, history=["item-0"])["item"]}
    assert own == {event["item"] for event in run.state.recommender.history("user-1", 40)}
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("name", ["ease", "als", "lightgcn", "bpr", "kgcn"])
def test_held_out_events_inform_the_scores_and_the_reasons(name):
    ckg = two_tastes()
    known = pairs_of(ckg, ckg.unsplit().train)
    odd = [f"item-{n}" for n in range(1, 25, 2)]
    later = pd.DataFrame({"user": ["user-0"] * 12 + ["latecomer"] * 12, "item": odd * 2})
    shelves = pd.DataFrame({"item": list(ckg.items)}).assign(shelf=[*"abcd"] * 10)
    options = {"ease": {}, "als": {"dim": 2, "l2": 1}}.get(name, {"epochs": 2, "dim": 8})
    run = kg.train(kg.build_ckg(known, shelves, test=later), name, **options)
    blind = kg.Run(replace(run.state, ckg=replace(run.ckg, test=run.ckg.test[:0])))
    rest = [f"item-{n}" for n in range(25, 40, 2)]

    def mean_rank(each, user):
        return each.recommend(user, 40, never=odd).set_index("item")["rank"][rest].mean()

    assert mean_rank(run, "user-0") < mean_rank(blind, "user-0")
    assert mean_rank(run, "latecomer") < 10  # of 28
    best = run.recommend("latecomer", 1).iloc[0]
    assert run.score([("latecomer", best["item"])])["score"][0] == pytest.approx(best["score"])
    assert run.explain("latecomer", best["item"])["reasons"][0]["item"] in odd
    assert run.explain("user-0", rest[0])["reasons"]


def test_a_known_user_gets_the_list_of_their_whole_history():
    log = drifting_log()
    run = kg.train(kg.build_ckg(log), "ease")
    as_new = run.recommend(history=log.assign(user="new " + log["user"]))
    assert as_new["item"].equals(run.recommend(log["user"].unique())["item"])


def test_a_held_out_dislike_is_not_offered():
    log = pd.DataFrame({"user": [*"aabbb"], "item": [*"wxxyw"], "rating": [5, 1, 5, 5, 5]})
    run = kg.train(kg.build_ckg(log.drop(1), test=log[1:2], min_rating=4), "pop")
    assert run.recommend("a")["item"].tolist() == ["y"]


def test_evaluate_writes_the_lists_that_it_scored(answer, kgrec):
    run = kg.train(kg.build_ckg(drifting_log()), "ease")
    run.save("run")
    scores = answer("evaluate", "run", "-k", 3, "-k", 5, "--lists", "lists.csv")["test"]
    lists, test = pd.read_csv("lists.csv"), pairs_of(run.ckg, run.ckg.test)
    assert list(lists) == ["user", "item", "rank", "score"]
    assert lists["item"].equals(run.scored_lists(5)["item"])
    hits = lists.merge(test).groupby("user").size().reindex(lists["user"].unique(), fill_value=0)
    assert np.mean(hits / test.groupby("user").size()) == pytest.approx(scores["recall@5"])
    assert scores["recall@5"] > 0
    assert kgrec("evaluate", "run", "--lists", "lists.csv").exit_code == 1
    with pytest.raises(UsageError, match="no test part"):
        kg.train(run.ckg, "pop", final=True).scored_lists()
