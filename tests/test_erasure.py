"""One ``forget`` leaves no file with the user's id, and nothing brings them back."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError, UnknownId
from kgrec_dpao.storage.locks import occupied
from kgrec_dpao.studies import workers
from kgrec_dpao.training.trainer import Trainer
from tests.support import drifting_log, elsewhere

pytestmark = pytest.mark.slow
STORED = Path(__file__).parent / "runs" / "stored"
LOG = drifting_log(n_users=40, per_user=12)
LOG["user"] = LOG["user"].str.replace("user-", "zq") + "qz@a_b&c"  # which each format escapes
GONE, OTHER = "zq7qz@a_b&c", "zq8qz@a_b&c"
BUILD = "build-ckg", "--dataset", "shop", "--interactions", "orders.csv", "--force"
TRAIN = "train", "--dataset", "shop", "--backbone", "ease", "--force", "--out"


def files_with(user):
    """Every file but the source. The start of an id is the same however it is escaped."""
    files = (path for path in Path().rglob("*") if path.is_file() and path.name != "orders.csv")
    return {str(path) for path in files if user.partition("@")[0].encode() in path.read_bytes()}


def update(run, out="runs/live"):
    return "update", run, "--interactions", "orders.csv", "--out", out, "--force"


@pytest.fixture
def shop(answer):
    LOG.to_csv("orders.csv", index=False)
    answer(*BUILD, "--split", "user-temporal")
    answer(*TRAIN, "runs/live")


def test_no_file_keeps_the_id(shop, answer, kgrec, monkeypatch):
    monkeypatch.setattr(
        workers._Processes, "run", lambda self, task: workers._attempt(task, self._setup)
    )
    study = kg.compare("shop", ["pop", "ease"], out="far/study", trials=1, seeds=1)
    answer("report", "runs/live")
    answer("report", "runs/live", "--out", "far/a/page.html", "--tables", "far/b/tables")
    study.report("far/f/study.html")
    answer("report", "far/study", "--out", "far/g/study.html")
    layered = kg.train("shop", "lightgcn", epochs=1, depth=2)
    layered.save("far/c/layered")
    layered.report("far/d/layered.html")
    shutil.copytree("runs/live", "runs/old/monday")
    shutil.copytree("runs/live", "backups/week/live")
    shutil.copytree("runs/live/graph", "runs/live/.partial-kgrec-killed/run/graph")
    answer("recommend", "runs/live", "--all", "--out", "far/lists.csv")

    steps, step = iter(range(3)), Trainer.step
    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "step", lambda *args: [next(steps), step(*args)][1])
        with pytest.raises((StopIteration, RuntimeError)):
            kg.train("shop", "bpr", epochs=9, out="far/e/broken")
    assert [*Path("far/e/broken").rglob("epochs.npz")]

    pages = "".join(path.read_text() for path in Path().rglob("*.html"))
    shown = [user for user in LOG["user"].unique() if user.partition("@")[0] in pages]
    assert "The score of user zq" in pages
    assert any("study/jobs" in name for user in shown for name in files_with(user))
    result = answer("forget", "runs/live", "--user", *shown, "--search", "backups")

    assert set().union(*map(files_with, shown)) == {"far/lists.csv"} == set(result["left"])
    assert not [*Path("far/e/broken").rglob("epochs.npz")]
    assert answer("train", "--resume", "far/e/broken")["epochs"] >= 1
    assert answer("report", "far/study", "--force")["verdict"] == study.results["verdict"]
    assert len(kg.load_run("runs/old/monday").ckg.users) == 40 - len(shown)
    assert "Warning" not in kgrec("evaluate", "runs/live").stderr


@pytest.mark.parametrize(
    "how",
    [
        ["runs/live"],
        ["--dataset", "shop"],
        ["runs/live", "--out", "runs/live", "--force"],
        ["--dataset", "shop", "--out", "shop", "--force"],
        ["runs/live", "--out", "runs/next"],
        "run.forget",
        "ckg.forget",
    ],
    ids=str,
)
def test_the_nightly_job_keeps_them_out(shop, answer, kgrec, how):
    if how == "run.forget":
        kg.load_run("runs/live").forget(GONE).save("runs/next")
    elif how == "ckg.forget":
        kg.load_ckg("shop").forget(GONE).save("datasets/shop.ckg", force=True)
    else:
        answer("forget", *how, "--user", GONE)
    assert GONE not in kg.train("shop", "pop").ckg.users
    assert answer(*update("runs/live"))["users"] == 0
    assert "Warning" not in kgrec("evaluate", "runs/live").stderr
    shutil.rmtree("datasets/shop.ckg")
    answer(*BUILD)
    answer(*TRAIN, "runs/candidate")
    answer(*update("runs/candidate"))
    assert not files_with(GONE)
    assert OTHER in kg.load_run("runs/live").ckg.users


def test_a_run_keeps_them_out_by_itself_however_the_id_is_spelled():
    log = LOG.assign(user=pd.factorize(LOG["user"])[0] + 17_000)
    run = kg.train(kg.build_ckg(log), "pop")
    run.forget("17003").save("live")
    for rows in (log, log.assign(user=log["user"].astype(str) + ".0")):
        assert {"17003", "17003.0"}.isdisjoint(kg.load_run("live").update(rows).ckg.users)
    run.save("live", force=True)  # an older copy, or a new training
    assert "17003" not in kg.load_run("live").ckg.users


def test_lifting_lets_them_back_in_even_beside_an_older_list(shop, answer, kgrec):
    answer("forget", "shop", "--user", GONE, OTHER)
    older = kg.load_run("runs/live")
    assert kgrec("forget", "shop", "--user", "nobody", "--lift").exit_code == 1
    answer("forget", "shop", "--user", GONE, "--lift")
    older.save("runs/older")
    answer(*BUILD)
    answer(*update("runs/older"))
    for users in (kg.load_ckg("shop").users, kg.load_run("runs/live").ckg.users):
        assert (GONE in users, OTHER in users) == (True, False)


def test_another_graph_keeps_its_user_of_that_id(shop):
    other = kg.build_ckg(LOG[5:], name="films")
    other.save("datasets/films.ckg")
    kg.train(other, "pop").save("runs/films")
    kg.forget("shop", GONE)
    assert {Path(name).parts[1] for name in files_with(GONE)} == {"films.ckg", "films"}


def test_a_mistyped_id_changes_nothing_unless_forced(shop):
    with pytest.raises(UnknownId, match="'nobody'"):
        kg.forget("shop", [GONE, "nobody"])
    assert GONE in kg.load_ckg("shop").users
    kg.forget("shop", "nobody", force=True)
    rows = pd.DataFrame({"user": ["nobody", "somebody"], "item": "item-1", "time": "2024-03-01"})
    assert len(kg.load_run("runs/live").update(rows).ckg.users) == 41


def test_what_cannot_be_changed_fails_the_command_but_stops_nothing(shop, answer, kgrec):
    in_training = kg.train("shop", "pop")
    for name in ("busy", "damaged"):
        in_training.save(f"runs/{name}")
    Path("runs/damaged/scorer.npz").write_bytes(b"")
    with elsewhere(occupied(Path("runs/busy"))):
        result = kgrec("forget", "shop", "--user", GONE, "--json")
    assert result.exit_code == 1
    assert set(json.loads(result.stdout)["failed"]) == {"runs/busy", "runs/damaged"}
    in_training.save("runs/busy", force=True)
    assert files_with(GONE) == {"runs/damaged/graph/ids.json"}


def test_a_damaged_list_stops_a_build(shop):
    kg.forget("shop", GONE)
    Path("datasets/shop.forgotten").write_text("{")
    with pytest.raises(DataError, match="forgotten users, is damaged"):
        kg.build_ckg(LOG, name="shop")


def test_what_a_release_stored_is_found_and_changed():
    shutil.copytree(STORED / "format-3-auto", "runs/auto")
    ckg = kg.load_run("runs/auto").ckg
    replace(ckg, name=None).save("graph")
    assert len(kg.forget("graph", ckg.users[0]).changed) == 2
    assert len(kg.load_run("runs/auto").recommend(k=1)) == len(ckg.users) - 1
