"""A final run has learned every event, and keeps its earlier scores as estimates."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import two_tastes
from kgrec_dpao.training import checkpoints
from kgrec_dpao.training.trainer import Trainer
from tests.support import drifting_log

pytestmark = pytest.mark.slow
LOG = drifting_log(n_users=30, per_user=12)
# The last rows bring a user and an item that only the test part has.
LATE = pd.DataFrame({"user": ["late", "late"], "item": ["item-1", "novel"]}).assign(
    time=LOG["time"].max()
)
LOG = pd.concat([LOG, LATE], ignore_index=True)
SHELVES = pd.DataFrame({"item": [f"item-{n}" for n in range(40)], "shelf": list("abcd") * 10})


def offered_again(run, log):
    return len(run.recommend(k=100).merge(log, on=["user", "item"]))


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        ("ease", {"refit": True}),
        ("kgin", {"dpao": True, "epochs": 1, **QUICK_DPAO}),
        ("kgcn", {"epochs": 1, "time_budget": 60}),
    ],
)
def test_a_final_run_offers_nothing_that_a_user_has(backbone, options):
    ckg = kg.build_ckg(LOG, SHELVES, split="temporal")
    assert ckg.test_only_users == ckg.test_only_items == 1
    usual, final = (kg.train(ckg, backbone, final=flag, **options) for flag in (False, True))
    assert offered_again(usual, LOG) == 0
    final.save("final")
    final = kg.load_run("final")
    assert offered_again(final, LOG) == 0
    assert final.scorer.score(np.arange(31)).shape == (31, 41)
    assert final.evaluate([10, 20]) == usual.evaluate([10, 20]) | {"estimated": True}


def test_the_last_fit_uses_what_validation_chose():
    final = kg.train(kg.build_ckg(LOG, split="user-temporal"), "ease", final=True)
    chosen = final.record["chosen_settings"]
    assert "half_life" in chosen
    by_hand = kg.train(final.ckg, "ease", weigh_history=False, **chosen)
    pd.testing.assert_frame_equal(final.recommend(), by_hand.recommend())


@pytest.mark.parametrize(
    "log", [LOG, LOG.drop(columns="time"), LOG.assign(time=np.arange(len(LOG)))], ids=len
)
def test_auto_makes_its_own_validation_part_where_nothing_is_held_out(log):
    ckg = kg.build_ckg(log, split="none")
    run = kg.train(ckg, "auto", final=True, epochs=1, temperature=0.2, depth=2, **QUICK_DPAO)
    assert run.ckg.fingerprint == ckg.fingerprint
    assert offered_again(run, log) == 0
    results = run.evaluate(20)
    assert results["valid"]["ndcg@20"] > 0
    assert results["test"] == {}


def test_the_commands_call_the_scores_estimates(kgrec, answer):
    kg.build_ckg(LOG, name="shop").save("datasets/shop.ckg")
    trained = kgrec("train", "--backbone", "ease", "--final", "--out", "run")
    scored = kgrec("evaluate", "run", "-k", 5)
    assert "Estimates" in trained.stdout
    assert "Estimates" in scored.stdout
    assert "has changed" not in scored.stderr
    assert kgrec("recommend", "run", "--user", "late").stderr == ""
    assert answer("evaluate", "run")["estimated"] is True
    refused = kgrec("evaluate", "run", "-k", 7)
    assert refused.exit_code == 2
    assert "5, 10, 20, 50" in refused.stderr

    kg.build_ckg(LOG, split="none").save("whole")
    result = answer("train", "--dataset", "whole", "--backbone", "pop", "--final")
    assert (result["final"], result["test"]) == (True, {})


def test_a_final_fit_that_was_interrupted_resumes_to_the_same_run(kgrec, monkeypatch):
    monkeypatch.setattr(checkpoints, "_WORK_PER_WRITE", 0)
    ckg = two_tastes()
    ckg.save("tastes")
    slowly = "--epochs", 3, "--set", "learning_rate=0.002"
    command = "train", "--dataset", "tastes", *slowly, "--refit", "--final", "--out"
    assert kgrec(*command, "whole").exit_code == 0
    assert json.loads(Path("whole/run.json").read_text())["best_epoch"] > 1
    end_epoch = Trainer.end_epoch

    def interrupted(trainer, steps):
        if len(trainer.model.data.pairs) == len(ckg.unsplit().train) and trainer.model.epoch:
            raise KeyboardInterrupt
        return end_epoch(trainer, steps)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "end_epoch", interrupted)
        assert kgrec(*command, "broken").exit_code == 130
    assert kgrec("train", "--resume", "broken").exit_code == 0
    whole, resumed = map(kg.load_run, ("whole", "broken"))
    pd.testing.assert_frame_equal(resumed.recommend(), whole.recommend())
    assert resumed.evaluate() == whole.evaluate()
    assert not Path("broken/unfinished").exists()
