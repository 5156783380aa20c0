"""The command and the library are one way to a run."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.errors import UsageError
from kgrec_dpao.runs.migrations import migrated_request
from kgrec_dpao.storage import json_array, write_arrays
from kgrec_dpao.testing.graphs import two_tastes
from kgrec_dpao.training.checkpoints import Checkpoints
from kgrec_dpao.training.trainer import Trainer
from tests.pipeline.test_resume import assert_same_run, failing_at

pytestmark = pytest.mark.slow
STORED = Path(__file__).with_name("stored")
COMMAND = ["train", "--dataset", "tastes", "--threads", 1]


@pytest.fixture(autouse=True)
def tastes():
    two_tastes().save("tastes")


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--backbone ease --refit --set l2=10", {"backbone": "ease", "refit": True, "l2": 10}),
        ("--epochs 2 --seed 3", {"epochs": 2, "seed": 3}),
        (
            "--backbone auto --final --epochs 1 --set temperature=0.2",
            {"backbone": "auto", "final": True, "epochs": 1, "temperature": 0.2},
        ),
    ],
)
def test_both_store_the_same_run_with_its_scores(flags, keywords, answer):
    shown = answer(*COMMAND, *flags.split(), "--out", "command")
    run = kg.train("tastes", threads=1, **keywords)
    run.save("python")
    assert_same_run("python", "command")
    assert run.record["metrics"]["test"]["recall@20"] == shown["test"]["recall@20"] > 0.5
    assert {key: shown[key] for key in ("valid", "test", "counts")}.items() <= run.evaluate(
        [10, 20]
    ).items()


def test_a_run_from_python_keeps_its_scores_in_an_update():
    run = kg.train("tastes", "ease")
    updated = run.update(pd.DataFrame({"user": ["newcomer"], "item": ["item-2"]}))
    assert updated.evaluate()["test"] == run.evaluate()["test"] != {}


def test_each_resumes_what_the_other_began(kgrec, answer, monkeypatch):
    command = [*COMMAND, "--epochs", 4, "--set", "dim=8"]
    keywords = {"threads": 1, "epochs": 4, "dim": 8}
    kg.train("tastes", out="whole", **keywords)
    failing_at(monkeypatch, Trainer, "step", 8, KeyboardInterrupt)
    assert kgrec(*command, "--out", "one").exit_code == 130
    kg.train("tastes", out="one", **keywords)
    failing_at(monkeypatch, Trainer, "step", 8, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        kg.train("tastes", out="other", **keywords)
    assert "differs in its settings" in kgrec(*command, "--depth", 1, "--out", "other").stderr
    answer(*command, "--out", "other")
    for folder in ("one", "other"):
        assert_same_run(folder, "whole")


def test_a_stray_rank_in_the_environment_changes_nothing(answer, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert kg.load_run(answer(*COMMAND, "--backbone", "pop")["run"])


def test_a_setting_cannot_stand_in_for_a_flag(kgrec):
    result = kgrec(*COMMAND, "--set", "seed=3")
    assert (result.exit_code, "seed is no setting" in result.stderr) == (2, True)


def test_an_old_name_is_no_input_but_for_a_studys_best_settings(answer):
    with pytest.raises(UsageError, match="averaging"):
        kg.train("tastes", averaging=0.5)
    Path("best.json").write_text('{"averaging": 0.5, "epochs": 1}')
    run = kg.load_run(answer(*COMMAND, "--config", "best.json")["run"])
    assert run.record["settings"]["ema_decay"] == 0.5


def test_a_study_with_old_names_goes_on(answer):
    tune = ["tune", "--dataset", "tastes", "--backbone", "bpr", "--trials", 1, "--out", "study"]
    tune += ["--set", "epochs=1", "--set", "ema_decay=0.5"]
    first, manifest = answer(*tune), Path("study/study.json")
    manifest.write_text(manifest.read_text().replace("ema_decay", "averaging"))
    assert "averaging" in manifest.read_text()
    assert answer(*tune)["trials"] == first["trials"]


def test_an_old_request_and_an_old_checkpoint_get_todays_names(tmp_path):
    request = json.loads((STORED / "training-1/unfinished/training.json").read_text())["request"]
    request |= {"backbone": "AUTO", "dpao": False, "settings": {"check_users": "9"}}
    migrated = migrated_request(request, has_rounds=True)
    assert (migrated["dpao"], migrated["settings"]) == (True, {"selection_users": "9"})

    weights = dict.fromkeys(["relational.relations", "intent.keys", "intent.logits"], 0)
    state = {"trainer": {"weights": weights}, "random": {"$tensor": "0"}, "cuda_random": []}
    write_arrays(
        tmp_path / "epochs.npz", {"json": json_array(state), "0": torch.get_rng_state().numpy()}
    )
    loaded = Checkpoints(tmp_path).load("epochs")["trainer"]["weights"]
    assert list(loaded) == [f"conv.{name}" for name in weights]


@pytest.mark.parametrize("name", ["format-2-auto", "format-3-auto"])
def test_an_old_auto_run_has_named_parts_and_can_be_updated(name):
    run = kg.load_run(STORED / name)
    assert run.record["parts"].keys() == run.scorer.parts.keys() >= {"closed_form", "graph"}
    assert "Validation chose" in run.report().html()
    assert len(run.forget(run.ckg.users[0]).recommend(run.ckg.users[1], k=2)) == 2
