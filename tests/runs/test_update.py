"""A run takes in later events, users and items."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError
from kgrec_dpao.models.linear import ease
from kgrec_dpao.runs import carrying
from kgrec_dpao.testing.contracts import QUICK_DPAO
from tests.support import drifting_log

pytestmark = pytest.mark.slow
STORED = Path(__file__).parents[1] / "runs" / "stored"
LOG = drifting_log(n_users=30, per_user=12)
SHELVES = pd.DataFrame({"item": [f"item-{n}" for n in range(40)], "shelf": list("abcd") * 10})
CUT = pd.Timestamp("2024-02-10")
EARLY = LOG[LOG["time"] < CUT]
# The newcomer's id sorts first, and so does the new item's.
NEWCOMER = pd.DataFrame({"user": "a-newcomer", "item": ["item-3", "item-4", "a-novel"]})
LATER = pd.concat([LOG[LOG["time"] >= CUT][::2], NEWCOMER.assign(time=CUT)], ignore_index=True)
EVERYTHING = pd.concat([EARLY, LATER], ignore_index=True)
# One model for each way in which weights are laid out.
MODELS = {
    **{name: {} for name in ("trending", "itemknn", "ease", "gfcf", "chebycf", "als")},
    **{name: {"epochs": 1} for name in ("bpr", "fm", "cke", "kgcn", "ripplenet")},
    "lightgcn": {"epochs": 1, "sequential": False},
    "sasrec": {"epochs": 1},
    "kgin": {"epochs": 1, "sequential": True, "dpao": True, **QUICK_DPAO},
}


@pytest.fixture(scope="module")
def ckg():
    return kg.build_ckg(EARLY, SHELVES, split="user-temporal")


def scores(run):
    """User × item, by id."""
    users, items = list(run.ckg.users), list(run.ckg.items)
    table = pd.DataFrame(run.scorer.score(np.arange(len(users))), users, items)
    return table.sort_index().sort_index(axis=1)


@pytest.mark.parametrize("backbone", MODELS)
def test_every_kind_of_model_takes_events_users_and_items(ckg, backbone, monkeypatch):
    monkeypatch.setattr(carrying, "_SMALL_CATALOGUE", 0)  # so that no matrix is solved again
    run = kg.train(ckg, backbone, **MODELS[backbone])
    run = run.update(EARLY)  # which only takes in what was held out
    before = scores(run)
    pd.testing.assert_frame_equal(scores(run.update(EARLY)), before, atol=1e-5)

    updated = run.update(LATER, pd.DataFrame({"item": ["a-novel"], "shelf": ["a"]}))
    updated.save("updated")
    loaded = kg.load_run("updated")
    pd.testing.assert_frame_equal(scores(run), before)
    pd.testing.assert_frame_equal(scores(loaded), scores(updated), atol=1e-5)
    assert list(loaded.ckg.users) == [*ckg.users, "a-newcomer"]
    assert list(loaded.ckg.items) == [*ckg.items, "a-novel"]
    assert len(loaded.ckg.triples) == len(ckg.triples) + 1
    lists = loaded.recommend(k=41)
    assert len(lists) == 31 * 41 - len(EVERYTHING.drop_duplicates(["user", "item"]))
    assert lists.merge(EVERYTHING, on=["user", "item"]).empty
    assert scores(loaded).loc["a-newcomer"].std() > 0
    assert not np.allclose(scores(loaded).loc[before.index, before.columns], before)

    rest = loaded.forget(["user-0", "a-newcomer"])
    rest.save("rest")
    assert scores(kg.load_run("rest")).shape == (29, 41)


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        ("pop", {}),
        ("trending", {"half_life": 3}),
        ("buy-again", {"half_life": 3}),
        ("ease", {"trend_power": 1}),
    ],
)
def test_counts_trends_and_small_matrices_equal_those_of_a_retraining(backbone, options):
    early, whole = (kg.build_ckg(log, split="none", repeats=True) for log in (EARLY, EVERYTHING))
    updated = kg.train(early, backbone, **options).update(LATER)
    pd.testing.assert_frame_equal(
        scores(updated), scores(kg.train(whole, backbone, **options)), atol=1e-6
    )


def test_user_side_ease_stays_exact(monkeypatch):
    monkeypatch.setattr(ease, "_SMALL_CATALOGUE", 0)
    monkeypatch.setattr(carrying, "_SMALL_CATALOGUE", 0)
    run = kg.train(kg.build_ckg(EARLY, split="none"), "ease", l2=5).update(LATER).forget("user-7")
    assert run.scorer.kind == "user-side-ease"
    pd.testing.assert_frame_equal(scores(run), scores(kg.train(run.ckg, "ease", l2=5)), atol=1e-4)

    scaled = kg.train(kg.build_ckg(EARLY, split="none"), "ease", user_power=0.5, l2_power=0.5)
    scorer = scaled.update(LATER).scorer
    rows = scorer.histories.binary.toarray() * scorer.user_scales[:, None] * scorer.item_scales
    assert scorer.inverse @ (rows @ rows.T + 250 * np.eye(31)) == pytest.approx(
        np.eye(31), abs=1e-4
    )


@pytest.mark.parametrize("backbone", ["bpr", "kgin", "als"])
def test_a_new_user_gets_their_own_taste(backbone):
    log = pd.DataFrame(
        [(f"u{u}", f"i{2 * ((u // 2 + n) % 10) + u % 2}") for u in range(40) for n in range(6)],
        columns=["user", "item"],
    )
    shelves = pd.DataFrame({"item": [f"i{n}" for n in range(20)], "shelf": list("ab") * 10})
    options = {"l2": 1, "dim": 2} if backbone == "als" else {"epochs": 30, "dim": 8}
    run = kg.train(kg.build_ckg(log, shelves, split="none"), backbone, **options)
    later = pd.DataFrame({"user": ["odd", "odd", "even", "even"], "item": ["i1", "i9", "i2", "i8"]})
    lists = run.update(later).recommend(["odd", "even"], k=3)
    assert [int(item[1:]) % 2 for item in lists["item"]] == [1, 1, 1, 0, 0, 0]


def test_a_time_budget_trains_on_from_the_old_weights(ckg, monkeypatch):
    monkeypatch.setattr(carrying, "_SMALL_CATALOGUE", 0)
    run = kg.train(ckg, "kgin", epochs=3, final=True, sequential=False)
    plain, trained = run.update(LATER), run.update(LATER, time_budget=60)
    assert trained.record["updates"][-1]["epochs"] > plain.record["updates"][-1]["epochs"] == 0
    tables = [each.state.arrays["backbone.embeddings"].ravel() for each in (plain, trained)]
    assert 0.9 < np.corrcoef(*tables)[0, 1] < 1 - 1e-4
    assert trained.evaluate() == run.evaluate()

    linear = kg.train(ckg, "ease", weigh_history=False)
    solved = linear.update(LATER, time_budget=60)
    again = kg.train(kg.build_ckg(EVERYTHING, split="none"), "ease")
    pd.testing.assert_frame_equal(scores(solved), scores(again), atol=1e-6)


@pytest.mark.parametrize("backbone", ["ease", "sparse-ease", "itemknn", "rp3beta"])
def test_a_matrix_that_is_not_solved_again_lists_a_new_item(backbone, monkeypatch):
    monkeypatch.setattr(carrying, "_SMALL_CATALOGUE", 0)
    log = drifting_log(n_users=200, n_items=60, per_user=8)
    run = kg.train(kg.build_ckg(log, split="none"), backbone, weigh_history=False)
    twin = log[log["item"] == "item-7"].assign(item="twin")
    updated = run.update(twin)
    assert "twin" in set(updated.recommend(history=["item-7"], k=5)["item"])
    assert "item-7" in set(updated.recommend(history=["twin"], k=5)["item"])
    assert scores(updated)["twin"].max() < 3 * scores(updated)["item-7"].max()
    old = list(run.ckg.items)
    assert updated.similar("item-30", only=old).equals(run.similar("item-30"))


def test_events_that_the_run_has_are_not_counted_twice():
    run = kg.train(kg.build_ckg(EARLY, split="none", repeats=True), "buy-again")
    once = run.update(LATER)
    assert once.update(EVERYTHING).ckg.fingerprint == once.ckg.fingerprint
    assert run.update(EVERYTHING[::-1]).ckg.fingerprint == once.ckg.fingerprint
    assert once.update(pd.concat([LATER, LATER[:1]])).record["updates"][-1]["events"] == 1


def test_later_rows_follow_the_graphs_event_rules():
    views = EARLY.assign(event=np.resize(["purchase", "purchase", "view"], len(EARLY)))
    run = kg.train(kg.build_ckg(views, split="none"), "lightgcn", epochs=1, sequential=True)
    kinds = {"item-1": "Purchase", "item-2": "view", "item-3": "dislike", "item-4": "refund"}
    later = pd.DataFrame({"user": "ann", "item": [*kinds], "event": [*kinds.values()]})
    updated = run.update(later.assign(time=CUT))
    assert set(kinds) - set(updated.recommend("ann", k=40)["item"]) == {"item-1", "item-3"}
    assert updated.record["updates"][-1]["events"] == 3
    with pytest.raises(DataError, match="times are dates"):
        run.update(later.assign(time=7))


def test_a_days_file_is_read_as_the_graphs_log_was(kgrec, answer):
    def export(log, path):
        number = log["item"].str.removeprefix("item-")
        table = {"who": log["user"], "what": log["item"], "Title": "Thing " + number}
        pd.DataFrame(table | {"on": log["time"].dt.strftime("%d/%m/%Y")}).to_csv(path, index=False)

    export(pd.concat([EARLY, EARLY[:1].assign(user="")]), "log.csv")
    flags = "--user-col who --item-col what --time-col on --item-attr Title=label --skip-bad-rows"
    answer("build-ckg", "--dataset", "shop", "--interactions", "log.csv", *flags.split())
    trained = answer("train", "--backbone", "ease", "--out", "run")
    # By itself, 10/02/2024 could be in October.
    export(pd.DataFrame({"user": ["ann", ""], "item": "item-77", "time": CUT}), "day.csv")
    result = answer("update", "run", "--interactions", "day.csv", "--out", "next")
    assert (result["events"], result["users"], result["items"]) == (1, 1, 1)
    updated = kg.load_run("next")
    assert updated.ckg.events.train.times.max() == CUT
    assert updated.ckg.item_labels[-1] == "Thing 77"
    assert answer("evaluate", "next")["test"] == trained["test"]
    assert kgrec("recommend", "next", "--user", "user-1").stderr == ""

    Path("holiday.csv").write_text("who,what,Title,on\n")
    result = answer("update", "next", "--interactions", "holiday.csv", "--out", "next", "--force")
    assert result["events"] == 0
    assert "no rows" in result["warnings"][0]
    assert kgrec("update", "run", "--interactions", "day.csv", "--out", "next").exit_code == 1
    assert kgrec("update", "run", "--out", "other").exit_code == 2


def test_an_item_may_be_described_after_its_first_event(ckg):
    run = kg.train(ckg, "pop").update(LATER)
    catalogue = pd.concat(
        [SHELVES.assign(shelf="a"), pd.DataFrame([["a-novel", "b"]], columns=SHELVES.columns)]
    )
    described = run.update(items=catalogue).ckg
    assert described.items == run.ckg.items
    assert len(described.triples) == len(ckg.triples) + 1
    assert described.to_networkx().has_edge(("item", "a-novel"), ("entity", "shelf=b"))


@pytest.mark.parametrize(("core", "added"), [(None, ["a-novel", "unsold"]), (1, ["a-novel"])])
def test_a_catalogue_adds_items_as_it_did_in_the_build(core, added):
    run = kg.train(kg.build_ckg(EARLY, SHELVES, core=core), "pop")
    updated = run.update(LATER, pd.DataFrame({"item": ["a-novel", "unsold"], "shelf": "a"})).ckg
    assert list(updated.items)[40:] == added
    assert len(updated.triples) == 40 + len(added)


@pytest.mark.parametrize("folder", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_stored_runs_are_updated_and_forget(folder):
    run = kg.load_run(folder)
    first, item = run.ckg.users[0], run.recommend(run.ckg.users[0], k=1)["item"][0]
    others = [run.ckg.users[1], run.ckg.users[2]]
    rest = run.forget(first)
    assert len(rest.recommend(others, k=2)) == len(run.recommend(others, k=2))
    if folder.name in ("format-1", "format-2", "format-2-kgcn"):  # which have no counts to change
        assert rest.scorer.score(np.arange(2)) == pytest.approx(
            run.scorer.score(np.arange(1, 3)), abs=1e-5
        )
    updated = run.update(pd.DataFrame({"user": [first, "ann"], "item": item}))
    updated.save("updated")
    lists = kg.load_run("updated").recommend([first, "ann"], k=2)
    assert set(lists["user"]) == {first, "ann"}
    assert run.ckg.repeats or item not in set(lists["item"])
