"""train, evaluate and recommend, as a user types them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import build, two_tastes

CLI = Path(__file__).resolve().parents[2] / "cli.py"
QUICK = [
    "--epochs",
    2,
    "--set=dim=16",
    *(f"--set={key}={value}" for key, value in QUICK_DPAO.items()),
]


@pytest.fixture
def run():
    kg.train(two_tastes(), "ease").save("run")
    return "run"


def in_new_process(*args, **environment):
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_with_nothing_built_train_takes_the_demo_and_says_so(kgrec):
    result = kgrec("train", "--backbone", "KGIN", "--dpao", *QUICK)
    assert result.exit_code == 0, result.stderr
    assert "demo" in result.stderr
    assert re.search(r"\nDPAO (reads|gives each node)", result.stdout)
    assert result.stdout.count("\nndcg@20 ") == 1
    assert len(list(Path("runs").iterdir())) == 1


@pytest.mark.slow
def test_train_and_evaluate_report_the_same_figures(answer):
    trained = answer("train", "--model", "kgat", "--dpao", *QUICK)
    evaluated = answer("evaluate", trained["run"])
    assert evaluated == {key: trained[key] for key in ("run", "valid", "test", "counts")}
    assert trained["epochs"] == 2
    assert 0 < trained["seconds_per_epoch"] < trained["seconds"]
    assert list(trained["depths"]["item"]) == ["1", "2", "3", "4"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [("a.toml", "dim = 8\nepochs = 9"), ("a.yaml", "Dim: 8"), ("a.JSON", '\ufeff{"dim": 8}')],
)
def test_flags_win_over_a_settings_file(answer, name, text):
    Path(name).write_text(text, encoding="utf-8")
    settings = kg.load_run(answer("train", "--config", name, "--epochs", 1)["run"]).record[
        "settings"
    ]
    assert (settings["dim"], settings["epochs"]) == (8, 1)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_recall_recomputed_from_the_export_equals_evaluates(answer, run, suffix):
    answer("evaluate", run, "-k", 5, "--lists", f"lists.{suffix}")
    lists = getattr(pd, f"read_{suffix}")(f"lists.{suffix}")
    ckg = kg.load_run(run).ckg
    test = pd.DataFrame(
        {"user": ckg.users.ids(ckg.test[:, 0]), "item": ckg.items.ids(ckg.test[:, 1])}
    )
    found = test.merge(lists, how="left")["rank"].notna()
    recall = answer("evaluate", run, "-k", 5)["test"]["recall@5"]
    assert found.groupby(test["user"]).mean().mean() == pytest.approx(recall, abs=1e-12)


def test_a_formula_stays_text_in_csv_and_exact_elsewhere(answer):
    names = ["-5", "<b>x</b>", "=1+1", "@sum(A1)"]
    pairs = [("ann", "a"), *((name, name) for name in names)]
    kg.train(build(pairs, test=[("-5", "a")]), "pop").save("run")
    for out in ("lists.csv", "lists.parquet"):
        answer("recommend", "run", "--user", "ann", "--out", out)
    assert pd.read_csv("lists.csv")["item"].tolist() == ["-5", "<b>x</b>", "'=1+1", "'@sum(A1)"]
    assert pd.read_parquet("lists.parquet")["item"].tolist() == names
    listed = answer("recommend", "run", "--user", "ann")["recommendations"]
    assert [row["item"] for row in listed] == names


def test_an_export_replaces_another_file_only_by_force(kgrec, run):
    Path("lists.csv").write_text("mine")
    assert kgrec("recommend", run, "--all", "--out", "lists.csv").exit_code == 1
    assert Path("lists.csv").read_text() == "mine"
    assert kgrec("recommend", run, "--all", "--out", "lists.csv", "--force").exit_code == 0
    assert Path("lists.csv").read_text().startswith("user,item,rank,score\n")


def test_a_rebuilt_graph_is_reported_to_the_old_run(kgrec):
    for item in ("a", "renamed"):
        Path("log.csv").write_text(f"user,item\nann,{item}\nbo,b\n")
        kgrec("build-ckg", "--dataset", "shop", "--interactions", "log.csv", "--force")
        kgrec("train", "--backbone", "pop", "--out", item)
    assert "has changed" in kgrec("evaluate", "a").stderr
    assert "has changed" not in kgrec("evaluate", "renamed").stderr


@pytest.mark.slow
def test_lists_depend_on_neither_the_hash_seed_nor_the_data_folder(answer, data_dir):
    train = "train", "--dpao", *QUICK, "--depth=2", "--out"
    answer(*train, "here")
    shutil.rmtree(data_dir)
    in_new_process(CLI, *train, "there", PYTHONHASHSEED="7")
    shutil.rmtree(data_dir)
    assert answer("recommend", "there", "--all") == answer("recommend", "here", "--all")


@pytest.mark.parametrize(
    ("command", "status", "advice"),
    [
        ("train --backbone kgni", 2, "Did you mean 'kgin'"),
        ("train --dataset nowhere", 2, "build-ckg"),
        ("train --set lerning_rate=1", 2, "Did you mean 'learning_rate'"),
        ("train --set dim=wide", 2, "dim=wide"),
        ("train --set learning_rate=nan", 2, "finite"),
        ("train --set dim", 2, "KEY=VALUE"),
        ("train --set rounds=3", 2, "add --dpao"),
        ("train --backbone ease --dpao", 2, "leave out --dpao"),
        ("train --config absent.toml", 1, "check the path"),
        ("train --device tpu", 2, "use cpu"),
        ("train --out run", 1, "--force"),
        ("train --backbone dgcf --set execution=sampled", 2, "cannot run on sampled"),
        ("train --backbone auto --set closed_form=eas", 2, "Did you mean 'ease'"),
        ("train --resume absent", 1, "No unfinished run"),
        ("train --resume run --epochs 3", 2, "leave out --epochs"),
        ("tune --backbone auto", 2, "tunes itself"),
        ("compare --models ease,kgni", 2, "Did you mean 'kgin'"),
        ("compare --metric auc", 2, "METRIC@K"),
        ("depth-study --backbone ease", 2, "no layers"),
        ("depth-study --arms shufled", 2, "Did you mean 'shuffled'"),
        ("kg-test --backbone lightgcn", 2, "does not use the knowledge graph"),
        ("report absent", 1, "run.json"),
        ("similar run --item nothing", 1, "Unknown item 'nothing'"),
        ("explain run --item item-1", 2, "--user ID or --history"),
        ("export run --out vectors.csv", 2, "no embeddings"),
        ("add-items run --items new.csv --out more", 2, "cannot take new items"),
        ("recommend run --all --where shelf", 2, "RELATION=VALUE"),
        ("recommend run --all --where shelv=1", 2, "Did you mean 'shelf'"),
        ("recommend run --all --where shelf=shelf-9", 1, "nearest values"),
        ("evaluate absent", 1, "run.json"),
        ("evaluate run -k 0", 2, "--help"),
        ("recommend run", 2, "--user ID or --all"),
        ("recommend run --user nobody", 1, "Unknown user 'nobody'"),
        ("recommend run --all --out lists.doc", 2, ".csv"),
    ],
)
def test_a_mistake_gets_one_line_that_says_what_to_do(kgrec, run, command, status, advice):
    if command.startswith(("tune", "compare", "depth", "kg")):
        command += " --dataset run/graph"
    result = kgrec(*command.split())
    assert (result.exit_code, result.stdout) == (status, "")
    [line] = result.stderr.splitlines()
    assert not any(Path("runs").glob("*"))
    assert advice in line


def test_help_loads_no_heavy_library():
    done = in_new_process("-X", "importtime", CLI, "train", "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "dgl", "pandas", "numpy"}


def test_models_lists_every_model_with_what_it_supports(answer, kgrec):
    listed = {row.pop("name"): row for row in answer("models")["models"]}
    assert list(listed) == [*MODELS]
    assert listed["kgcn"] | {"paper": ""} == {
        "kg": "needs",
        "dpao": ["item"],
        "new_users": False,
        "new_items": False,
        "paper": "",
    }
    assert len(kgrec("models").stdout.splitlines()) == len(listed) + 1
