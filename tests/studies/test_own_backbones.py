import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.models import LayeredBackbone
from kgrec_dpao.models.kg.kgcn import KGCN
from kgrec_dpao.models.lookup import named_by_user
from kgrec_dpao.models.own_code import PortableModel
from kgrec_dpao.testing.contracts import QUICK_DPAO

pytestmark = pytest.mark.slow
MINE = "--dataset", "tastes", "--threads", 1, "--backbone", "mine:Damped"
QUICK = "--set", "epochs=1", "--set", "depth=2"


def interrupt(step):
    raise KeyboardInterrupt


@pytest.fixture
def installed(monkeypatch):
    info = Path("site/plugin-1.0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    points = "[kgrec_dpao.backbones]\ndamped = mine:Damped\nkgin = mine:Damped\n"
    (info / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(info.parent.resolve())


@pytest.mark.parametrize("name", ["mine:Damped", "damped"])
def test_a_stored_run_imports_only_what_the_user_names(name, installed, answer, kgrec):
    answer("train", "--dataset", "tastes", "--backbone", name, *QUICK, "--out", "run")
    del sys.modules["mine"]
    assert answer("recommend", "run", "--user", "user-0")["recommendations"]
    assert answer("explain", "run", "--user", "user-0", "--item", "item-2")["paths"]
    assert "--backbone MODULE:CLASS" in kgrec("recommend", "run", "--history", "item-2").stderr
    Path("new.csv").write_text("user,item\nnewcomer,item-2\n")
    update = "update", "run", "--interactions", "new.csv", "--out", "later"
    assert "never imports code" in kgrec(*update).stderr
    with pytest.raises(kg.KgrecError, match="never imports code"):
        _ = kg.load_run("run").model
    assert "mine" not in sys.modules

    assert answer("recommend", "run", "--backbone", name, "--history", "item-2")["recommendations"]
    answer(*update, "--backbone", name)
    assert len(kg.load_run("later").recommend("newcomer", k=3)) == 3

    run = kg.load_run("run", backbone=name)
    assert type(run.model).__name__ == "Damped"
    assert len(run.recommend(history=["item-2"], k=3)) == 3
    with pytest.raises(kg.KgrecError, match=f"trained with {name}, not with kgin"):
        kg.load_run("run", backbone="kgin")


def test_entry_points_are_listed_unimported_and_cannot_take_our_names(installed, answer):
    assert answer("models")["installed"] == {"damped": "mine:Damped"}
    assert named_by_user("kgin") == "kgin"
    assert "mine" not in sys.modules


def test_resuming_needs_the_class_named_again(answer, kgrec):
    with pytest.raises(KeyboardInterrupt):
        kg.train("tastes", "mine:Damped", epochs=2, out="run", callbacks=[interrupt])
    del sys.modules["mine"]
    assert "never imports code" in kgrec("train", "--resume", "run").stderr
    assert "mine" not in sys.modules
    assert "not with ease" in kgrec("train", "--resume", "run", "--backbone", "ease").stderr
    assert answer("train", "--resume", "run", "--backbone", "mine:Damped")["epochs"] == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.py:Damped", "give my_models:MyNet"),
        ("mine:", "is not MODULE:CLASS"),
        ("nowhere:Net", "No module named 'nowhere'"),
        ("mine:Dampd", "has no attribute 'Dampd'"),
        ("mine:Scale", "not a subclass"),
        ("mine:LayeredBackbone", "does not define pool and propagate"),
    ],
)
def test_a_wrong_reference_is_explained(name, message, kgrec):
    result = kgrec("train", "--dataset", "tastes", "--backbone", name, "--out", "run")
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not Path("run").exists()


def test_a_class_that_is_called_like_one_of_ours_is_not_loaded_as_ours():
    model = type("KGCN", (KGCN,), {"__module__": "lab"})
    run = kg.train("tastes", model, epochs=1)
    run.save("run")
    with pytest.raises(kg.KgrecError, match="code of lab:KGCN"):
        kg.load_run("run")
    assert kg.load_run("run", backbone=model).evaluate() == run.evaluate()


def test_every_study_takes_a_class_from_the_command_line(answer):
    tuned = answer("tune", *MINE, *QUICK, "--trials", 2)
    assert list(tuned["trials"][1]["settings"]) == ["keep"]
    assert "--backbone mine:Damped" in " ".join(tuned["verdict"])
    assert answer("kg-test", *MINE, *QUICK, "--seeds", 1)["backbone"] == "mine:Damped"
    dpao = [f"--set={key}={value}" for key, value in QUICK_DPAO.items()]
    assert answer("depth-study", *MINE, *QUICK, *dpao, "--seeds", 1, "--arms", "dpao")["arms"]
    found = answer("compare", *MINE, "--models", "pop", "--trials", 1, "--seeds", 1)
    assert {row["name"] for row in found["models"] if row["test"]} == {"mine:Damped", "pop"}


def test_an_edited_class_is_trained_again(mine):
    def jobs():
        models = ["pop", {"backbone": "mine:Damped", "epochs": 1}]
        kg.compare("tastes", models, trials=1, seeds=1, out="study")
        return {path: path.stat().st_mtime_ns for path in Path("study/jobs").glob("*/seed-0.npz")}

    first = jobs()
    del sys.modules["mine"]
    assert jobs() == first
    mine.write_text(mine.read_text().replace("GAIN = 1.0", "GAIN = 2.0"))
    del sys.modules["mine"]
    assert len(jobs().items() - first.items()) == 1


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("GAIN * h", "GAIN + h", True),
        ("Field(0.5", "Field(0.6", True),
        ("LogRange(0.1", "LogRange(0.2", True),
        ("return mean_pool", "from kgrec_dpao.models import sum_pool; return sum_pool", True),
        ("GAIN = 1.0", "# a comment\nUNUSED = 3\nGAIN = 1.0", False),
    ],
)
def test_the_digest_follows_the_code_of_a_class_without_a_file(old, new, matters, mine):
    def digest(source):
        exec(source, names := {"__name__": "__main__"})
        return PortableModel(names["Damped"]).digest

    assert (digest(mine.read_text()) != digest(mine.read_text().replace(old, new))) == matters


def test_a_bad_search_space_is_refused_before_any_trial():
    model = type("Typo", (named_by_user("mine:Damped").model,), {"search": {"kep": [0.5]}})
    with pytest.raises(kg.KgrecError, match="Did you mean 'keep'"):
        kg.tune("tastes", model)


def test_the_model_is_the_trained_module_and_a_copy():
    run = kg.train("tastes", "mine:Damped", epochs=2, depth=2, popularity_prior=0)
    model, users = run.model, np.arange(5)
    assert isinstance(model, LayeredBackbone)
    assert not model.training
    nodes = torch.arange(model.data.item_nodes.stop)
    vectors = torch.nn.functional.normalize(model.pool(model(nodes, 2), model.constant_depths()))
    scores = (vectors[:5] @ vectors[model.data.n_users :].T).detach().numpy()
    assert scores == pytest.approx(run.scorer.score(users), abs=1e-5)

    before = run.recommend(history=["item-2"])
    model.embeddings.data.zero_()
    assert run.recommend(history=["item-2"]).equals(before)
    with pytest.raises(kg.KgrecError, match="closed form"):
        _ = kg.train("tastes", "ease").model
