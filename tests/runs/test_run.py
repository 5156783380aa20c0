import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import build, two_tastes

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def run():
    return kg.train(two_tastes(), "kgin", dpao=True, epochs=2, **QUICK_DPAO)


@pytest.fixture
def folder(run, tmp_path):
    run.save(tmp_path / "run")
    return tmp_path / "run"


def test_a_moved_run_keeps_its_record_and_depths(run, folder, tmp_path):
    loaded = kg.load_run(shutil.move(folder, tmp_path / "elsewhere"))
    assert loaded.record == run.record
    assert loaded.depths().equals(run.depths())
    assert loaded.evaluate() == run.evaluate()


@pytest.mark.parametrize("stored", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_runs_of_every_released_format_open(stored):
    run = kg.load_run(stored)
    recorded = dict(run.record["metrics"]["test"])
    assert run.evaluate([10, 20])["test"] == pytest.approx(recorded)
    assert len(run.depths()) == len(run.ckg.users) + len(run.ckg.items)
    if run.record["backbone"] != "kgcn":
        assert len(run.recommend(history=[run.ckg.items[0]], k=3)) == 3
    assert run.explain(run.ckg.users[0], run.ckg.items[0])["paths"]


def test_an_old_run_has_the_present_names_and_is_saved_in_the_present_format():
    assert "side_rate" in (STORED / "format-2/run.json").read_text()
    old = kg.load_run(STORED / "format-2")
    assert {"side_rate", "auxiliary_lr_scale"} & set(old.record["settings"]) == {
        "auxiliary_lr_scale"
    }
    old.save("again")
    assert json.loads(Path("again/run.json").read_text())["format_version"] == 4
    assert kg.load_run("again").recommend().equals(old.recommend())


def test_an_old_run_shows_no_validation_score_that_it_was_fitted_to(answer):
    folder = STORED / "format-3-layer-weights"
    stored = json.loads((folder / "run.json").read_text())
    held_out = {"ndcg@20": stored["readout_check"]["scores"]["per-node"]}
    assert stored["metrics"]["valid"]["ndcg@20"] > held_out["ndcg@20"] + 0.02
    run = kg.load_run(folder)
    run.forget(run.ckg.users[0]).save("forgot")
    run.update(pd.DataFrame({"user": ["new"], "item": [run.ckg.items[0]]})).save("updated")
    for path in (folder, "forgot", "updated"):
        assert answer("evaluate", path)["valid"] == held_out
        assert kg.load_run(path).record["metrics"]["valid"] == held_out


def test_unfinished_runs_and_studies_of_every_released_format_open(answer):
    for stored in STORED.glob("training-*"):
        assert answer("train", "--resume", shutil.copytree(stored, stored.name))["epochs"] == 9
    for stored in STORED.glob("study-*"):
        assert answer("report", stored, "--out", f"{stored.name}.html")["verdict"]
    assert Path("training-1/run.json").exists()
    assert Path("study-1.html").exists()


def test_another_run_is_replaced_only_by_force(folder):
    other = kg.train(two_tastes(), "pop")
    with pytest.raises(DataError, match="force=True"):
        other.save(folder)
    other.save(folder, force=True)
    assert kg.load_run(folder).record["backbone"] == "pop"


def test_a_folder_of_other_files_is_never_replaced(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(DataError, match="is not a run"):
        run.save(tmp_path, force=True)


@pytest.mark.parametrize("name", ["run.json", "scorer.npz", "model.npz"])
def test_a_cut_file_is_reported_as_damage(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(DataError, match="damaged"):
        kg.load_run(folder)


def test_pickled_arrays_are_refused(folder):
    np.savez(folder / "scorer.npz", users=np.array([{}]), items=np.array([{}]))
    with pytest.raises(DataError, match="damaged"):
        kg.load_run(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    manifest = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(DataError, match="upgrade"):
        kg.load_run(folder)


def test_the_recorded_settings_repeat_the_run(run):
    again = kg.train(run.ckg, "kgin", dpao=True, **run.record["settings"])
    assert again.recommend().equals(run.recommend())


def test_a_user_without_history_gets_popular_items_and_a_warning(caplog):
    ckg = build([("ann", "a"), ("ann", "b"), ("bo", "b")], test=[("new", "c")])
    assert kg.train(ckg, "ease").recommend("new")["item"].tolist() == ["b", "a"]
    assert "popular items" in caplog.text


@pytest.mark.parametrize("k", [0, -1, 2.5, "3"])
def test_k_is_a_positive_whole_number(run, k):
    with pytest.raises(UsageError, match="k must be"):
        run.recommend("user-1", k)


def test_a_sample_of_users_is_counted_as_such(run):
    assert run.evaluate(20, max_users=10)["counts"]["test"]["evaluated_users"] == 10
    assert run.evaluate(20, max_users=10**6) == run.evaluate(20)


def test_evaluating_leaves_the_record_as_it_was(run):
    before = json.dumps(run.record)
    run.evaluate(7)
    assert json.dumps(run.record) == before


def test_a_run_can_be_made_from_a_plain_dictionary(run):
    record = {"backbone": "mine", "dpao": False, "settings": {}, "refit": False, "metrics": {}}
    kg.Run(RunState(run.ckg, run.scorer, record | {"note": "kept"})).save("mine")
    assert kg.load_run("mine").scored_lists().equals(run.scored_lists())
    assert len(kg.load_run("mine").recommend()) == len(run.recommend())
    assert kg.load_run("mine").record["note"] == "kept"


def test_a_field_of_the_wrong_type_is_reported_as_damage(folder):
    manifest = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(manifest | {"refit": "no"}))
    with pytest.raises(DataError, match=r"damaged.*refit"):
        kg.load_run(folder)
