"""Runs are compared on events that none of them has seen."""

import json

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError, UsageError
from tests.support import drifting_log

LOG = drifting_log(n_users=60, per_user=12)
CUT = pd.Timestamp("2024-02-10")
EARLY, LATER = LOG[LOG["time"] < CUT], LOG[LOG["time"] >= CUT]


def trained(log, backbone="ease", **options):
    return kg.train(kg.build_ckg(log, split="none", **options), backbone, half_life=1)


@pytest.mark.parametrize("repeats", [False, True])
def test_the_test_part_given_as_later_events_scores_as_it_does_itself(repeats):
    run = kg.train(kg.build_ckg(LOG, test_from=CUT, repeats=repeats), "ease")
    result = kg.evaluate(run, LOG, k=[5, 20])
    assert result["runs"][0]["test"] == pytest.approx(run.evaluate([5, 20])["test"])
    assert result["counts"]["skipped_seen_events"] == len(EARLY)


def test_what_any_run_has_seen_is_left_out_for_all():
    old = trained(EARLY)
    seen = LATER["time"] < "2024-02-14"
    both = kg.evaluate([old, old.update(LATER[seen])], LATER)
    assert both["runs"][0]["test"] == kg.evaluate(old, LATER[~seen])["runs"][0]["test"]
    with pytest.raises(DataError, match="None of these events is new"):
        kg.evaluate([old, trained(LOG)], LATER)
    with pytest.raises(UsageError, match="repeats=True"):
        kg.evaluate([old, trained(EARLY, repeats=True)], LATER)


def test_a_run_that_has_lost_users_is_refused():
    half = EARLY[EARLY["user"] < "user-4"]
    stranger = pd.DataFrame({"user": ["stranger"], "item": "item-1", "time": CUT})
    result = kg.evaluate([trained(EARLY), trained(half)], pd.concat([LATER, stranger]), k=5)
    assert result["refused"]
    assert result["counts"]["evaluated_users"] == 60
    assert result["counts"]["skipped_users_without_history"] == 1


def test_the_exit_status_refuses_a_worse_run(kgrec, answer):
    trained(EARLY).save("good")
    trained(EARLY, "trending").save("poor")
    LATER.to_csv("later.csv", index=False)
    later = "--interactions", "later.csv", "-k", 5
    refused = kgrec("evaluate", "good", "poor", *later, "--json")
    assert refused.exit_code == 3
    assert json.loads(refused.stdout)["runs"][1]["difference"]["outcome"] == "worse"
    assert "better. Not refused." in kgrec("evaluate", "poor", "good", *later).stdout
    assert answer("evaluate", "good", "good", *later)["refused"] is False
    assert answer("evaluate", "good", "poor", *later, "--tolerance", 1)["refused"] is False
    assert answer("evaluate", "good", *later, "--max-users", 9)["counts"]["evaluated_users"] == 9
    for flags in (["poor"], ["--user-col", "user"], [*later, "--tolerance", 1]):
        assert kgrec("evaluate", "good", *flags).exit_code == 2


@pytest.mark.parametrize(("n_users", "outcome"), [(29, "worse"), (8, "worse"), (3, "too few")])
def test_a_clearly_worse_run_is_refused_on_few_users(n_users, outcome):
    def run_that_offers(item):
        pairs = [(f"u{n}", "start") for n in range(n_users)] + [("v", "a"), ("v", "b"), ("w", item)]
        log = pd.DataFrame(pairs, columns=["user", "item"])
        return kg.train(kg.build_ckg(log, split="none"), "pop")

    later = pd.DataFrame({"user": [f"u{n}" for n in range(n_users)], "item": "a"})
    result = kg.evaluate([run_that_offers("a"), run_that_offers("b")], later, k=1)
    assert result["runs"][1]["difference"]["outcome"].startswith(outcome)
    assert result["refused"] == (outcome == "worse")


def test_enough_users_are_never_called_too_few():
    result = kg.evaluate([trained(EARLY)] * 2, LATER, k=1)
    assert result["runs"][1]["difference"]["outcome"] == "no clear difference"
