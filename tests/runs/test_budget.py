"""A time budget covers scoring, and solves that cannot stop early."""

import time

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.models.linear import ease, sparse_ease
from kgrec_dpao.testing.graphs import two_tastes
from kgrec_dpao.training import clock, timed_scores


@pytest.fixture
def crowd(monkeypatch):
    """A graph of 400 users, and a clock on which scoring each of them takes a second."""
    scored, per_user = [0.0], HeldOut.per_user

    def slowly(task, *arguments):
        scored[0] += len(task.users)
        return per_user(task, *arguments)

    monkeypatch.setattr(HeldOut, "per_user", slowly)
    monkeypatch.setattr(clock, "now", lambda: scored[0])
    monkeypatch.setattr(timed_scores, "USERS_AT_ONCE", 20)
    items = np.argsort(np.random.default_rng(0).random((400, 50)))[:, :10]
    log = pd.DataFrame({"user": np.arange(400).repeat(10), "item": items.ravel()})
    kg.build_ckg(log, split="leave-one-out").save("crowd")


@pytest.mark.usefixtures("crowd")
@pytest.mark.parametrize("flags", [[], ["--refit"]])
def test_a_short_budget_scores_a_sample_and_says_so(flags, kgrec):
    model = "--dataset", "crowd", "--backbone", "pop", "--out", "run"
    result = kgrec("train", *model, "--time-budget", 300, *flags)
    assert clock.now() <= 300
    run = kg.load_run("run")
    sample = run.record["evaluation"]["sample"]
    assert 100 <= sample["users"] < sample["of"] == 400
    assert f"{sample['users']} of 400 users: ndcg@20 is within ± " in result.stdout
    assert run.evaluate([10, 20], sample["users"])["test"] == run.record["metrics"]["test"]
    whole = run.evaluate()
    assert "sample" not in whole
    gap = whole["test"]["ndcg@20"] - run.record["metrics"]["test"]["ndcg@20"]
    assert 0 < abs(gap) < sample["margins"]["ndcg@20"]


@pytest.mark.usefixtures("crowd")
def test_a_long_budget_scores_everyone():
    assert "sample" not in kg.train("crowd", "pop", time_budget=1500).record["evaluation"]


@pytest.mark.parametrize("backbone", ["ease", "sparse-ease"])
def test_a_solve_takes_as_many_items_as_the_budget_allows(backbone, monkeypatch, caplog):
    monkeypatch.setattr(ease, "_SMALL_CATALOGUE", 38)
    monkeypatch.setattr(ease, "_TIMED_SIZE", 1)
    monkeypatch.setattr(sparse_ease, "_FEWEST_ITEMS", 19)
    monkeypatch.setattr(sparse_ease, "_TIMED_ITEMS", 1)
    monkeypatch.setattr(time, "monotonic", iter(range(10**9)).__next__)
    ckg = two_tastes()
    assert kg.train(ckg, backbone, time_budget=10**6).record["settings"]["max_items"] is None
    assert "most popular" not in caplog.text
    run = kg.train(ckg, backbone, time_budget=20, final=True, out="run")
    assert "the 19 most popular of 40 items" in caplog.text
    assert np.count_nonzero(abs(run.scorer.score(np.arange(80))).sum(axis=0)) == 19
    assert kg.load_run("run").recommend(k=3).equals(run.recommend(k=3))
