"""The ranker's examples from earlier dates, and the counts that it reads."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.auto import second_stage, selection
from kgrec_dpao.auto.earlier import count_earlier_dates, earlier_tasks
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.content import item_content
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.scoring.blend import of_histories
from kgrec_dpao.scoring.signals import Pairs, Signals

START, USERS, ITEMS, WEEKS = pd.Timestamp("2024-01-01"), 150, 60, 14


def grocer(**options):
    """Each customer buys each of their twelve items every third week."""
    rng = np.random.default_rng(0)
    own = np.argsort(rng.random((USERS, ITEMS)))[:, :12].reshape(USERS, 3, 4)
    items = own[:, np.arange(WEEKS) % 3]
    users, weeks, _ = np.indices(items.shape).reshape(3, -1)
    times = START + pd.to_timedelta(7 * weeks + users % 7, unit="D")
    log = pd.DataFrame({"user": users, "item": items.ravel(), "time": times})
    sheet = pd.DataFrame({"item": range(ITEMS), "shelf": [f"s{n % 6}" for n in range(ITEMS)]})
    return kg.build_ckg(log, sheet, repeats=True, **options)


def by_date():
    return grocer(valid_from="2024-03-25", test_from="2024-04-01")


@pytest.mark.parametrize("ckg", [by_date, lambda: grocer(split="leave-one-out")])
def test_each_earlier_task_is_the_validation_task_a_period_before(ckg):
    ckg = ckg()
    tasks = list(earlier_tasks(ckg.training_graph(), held_out_part(ckg, "valid")))
    assert len(tasks) == 7  # down to five of the twelve weeks
    assert count_earlier_dates(ckg.training_graph(), held_out_part(ckg, "valid")) == 7
    for weeks, (past, task) in zip(range(11, 0, -1), tasks, strict=False):
        assert (np.diff(past.histories.offsets) == 4 * weeks).all()
        assert (task.relevant.sum(axis=1) == 4).all()
        due = past.histories.where(past.histories.ages() == 8)
        assert (task.relevant != due.binary).nnz == 0


def test_a_random_split_has_no_earlier_dates():
    ckg = grocer(split="random")
    assert not list(earlier_tasks(ckg.training_graph(), held_out_part(ckg, "valid")))
    assert count_earlier_dates(ckg.training_graph(), held_out_part(ckg, "valid")) == 0


def features_by_date(ckg, monkeypatch):
    found = []

    def gather(stages, contest, deadline, earlier, is_rushed):
        for own, _ in earlier:
            histories = own.first_stage.known
            found.append(own.candidates(histories, of_histories(histories))[0])
        raise KeyboardInterrupt

    monkeypatch.setattr(selection, "fit_second_stage", gather)
    monkeypatch.setattr(selection._Selection, "add_graph_model", lambda _: None)
    monkeypatch.setattr(selection, "_CLOSED_FORM_TRIALS", 1)
    # Validation follows the changed events, so it must have no settings to choose.
    part = Plan.part
    fixed = {"trending": {"half_life": 7}, "buy-again": {"half_life": 60}}
    fixed |= {name: {"weigh_history": False} for name in ("ease", "rp3beta")}
    monkeypatch.setattr(
        Plan,
        "part",
        lambda plan, name, settings, dpao=False: part(
            plan, name, {**settings, **fixed.get(name, {})}, dpao
        ),
    )
    with pytest.raises(KeyboardInterrupt):
        kg.train(ckg, "auto")
    return found


def test_no_feature_sees_its_own_future(monkeypatch):
    """The last two weeks of training change, and so only the latest date's features may."""
    ckg = by_date()
    train = ckg.events.train
    is_late = train.times >= np.datetime64("2024-03-11")
    items = np.where(is_late & (train.users % 4 == 0), (train.items + 1) % ITEMS, train.items)
    train = replace(train, items=items.astype(np.int32))
    other = replace(ckg, train=train.pairs(), events=ckg.events._replace(train=train))
    dates = list(zip(*(features_by_date(x, monkeypatch) for x in (ckg, other)), strict=True))
    assert len(dates) == 7
    for number, (one, two) in enumerate(dates):
        assert len(one.features) > 50
        is_same = all(np.array_equal(x, two.features[name]) for name, x in one.features.items())
        assert is_same == (number > 0)


def test_the_ranker_learns_from_earlier_dates_what_is_due():
    run = kg.train(by_date(), "auto", graph_model="bpr", epochs=1, out="run")
    stage = run.record["second_stage"]
    assert stage["earlier_dates"] == 7
    assert stage["blend_score"] < 0.9
    assert kg.load_run("run").evaluate(4)["test"]["recall@4"] > 0.97
    assert run.explain("0", run.recommend("0")["item"][0])["signals"][0]["signal"] == "own_events"


@pytest.mark.parametrize(("needed", "has_both"), [(1, True), (10**5, False)])
def test_a_short_budget_goes_to_the_earlier_dates(needed, has_both, monkeypatch):
    """It has no graph model and no second forest, and still learns what is due."""
    monkeypatch.setattr(selection, "ranker_seconds", lambda dates, valid: needed)
    monkeypatch.setattr(selection, "_NEAR_A_RULE", 1)
    fit, seen = second_stage._of_validation, []
    monkeypatch.setattr(second_stage, "_of_validation", lambda *x: seen.append(x) or fit(*x))
    run = kg.train(by_date(), "auto", time_budget=10**4, epochs=1, out="run")
    assert ("graph" in run.record["parts"], bool(seen)) == (has_both, has_both)
    assert run.evaluate(4)["test"]["recall@4"] > 0.97


def test_the_rhythms_follow_their_definitions():
    content = item_content(by_date().training_graph())
    shelves = content.attributes.argmax(axis=1)
    item, mate = np.flatnonzero(shelves == shelves[0])[:2]
    stranger = np.flatnonzero(shelves != shelves[0])[0]
    days = np.array([0, 10, 10, 20, 27], "M8[D]")
    log = Events.of([0] * 5, [item, item, stranger, item, mate], 1, ITEMS, times=days)
    items = np.array([item, mate, 59 if 59 not in (item, mate, stranger) else 58])
    features = dict(Signals(log, content).features(log, Pairs(0 * items, items)))
    expected = {
        "own_events.lately_days": [1 / 8, 1, 0],
        "own_events.lately_visits": [1 / 2, 1, 0],
        "own_events.days_7": [2 ** (-27 / 7) + 2 ** (-17 / 7) + 1 / 2, 1, 0],
        "own_events.due_days": [8 * 2 / 21, 0, 0],
        "own_events.usually_due_days": [8 / 11, 1 / 11, 0],
        "own_events.rate_visits": [3 / 19, 1 / 16, 0],
        "activity.visits": [np.log(4)] * 3,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(features[name], values, atol=1e-5, err_msg=name)
    assert features["attributes.family_count"][:2].tolist() == [4, 4]
