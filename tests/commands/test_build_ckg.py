import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kgrec_dpao import build_ckg, load_ckg

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = (
    *("--interactions", ROOT / "datasets/example/orders.csv"),
    *("--items", ROOT / "datasets/example/products.csv"),
)


def test_build_and_info_agree_and_leave_own_files_alone(kgrec, data_dir):
    own = data_dir / "example" / "mine.txt"
    own.parent.mkdir(parents=True)
    own.write_text("mine")
    built = kgrec(
        "build-ckg",
        "--dataset",
        "example",
        *EXAMPLE,
        "--item-attr",
        "price=bins:2",
        "--force",
        "--json",
    )
    report = json.loads(built.stdout)
    assert report == json.loads(kgrec("info", "--dataset", "Example", "--json").stdout)
    assert (report["users"], report["items"], report["relations"]) == (40, 24, 4)
    assert "'price' is in 2 bins" in built.stderr
    assert "Triples per relation" in kgrec("info", "--dataset", "example").stdout
    assert json.loads(kgrec("info", "--json").stdout)["built"] == ["example"]
    assert own.read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("--dataset", "demmo"), 2, "Did you mean 'demo'"),
        (("--dataset", "../out", *EXAMPLE), 2, "cannot name a data set"),
        (("--dataset", "x", "--interactions", "gone.csv"), 1, "gone.csv does not exist"),
        (("--dataset", "x", "--source", "gone"), 1, "gone does not exist"),
        (("--dataset", "x", *EXAMPLE, "--item-attr", "price"), 2, "COLUMN=KIND"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(kgrec, data_dir, arguments, status, message):
    result = kgrec("build-ckg", *arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert message in result.stderr
    assert not data_dir.exists()


@pytest.mark.slow
def test_building_needs_no_torch_and_ignores_the_hash_seed():
    command = [sys.executable, "-X", "importtime", ROOT / "cli.py", "build-ckg", "--dataset", "x"]
    result = subprocess.run(
        [*command, *EXAMPLE, "--json"],
        env=os.environ | {"PYTHONHASHSEED": "123"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert json.loads(result.stdout)["fingerprint"] == build_ckg(*EXAMPLE[1::2]).fingerprint
    assert " torch\n" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["kgat", "RecBole"])
def test_an_export_builds_the_same_graph(kgrec, layout):
    first = kgrec("build-ckg", "--dataset", "a", *EXAMPLE, "--export", layout, "out", "--json")
    again = kgrec("build-ckg", "--dataset", "b", "--source", "out", "--json")
    for key in ("users", "items", "triples_per_relation", "interactions", "degrees"):
        assert json.loads(first.stdout)[key] == json.loads(again.stdout)[key]


def test_the_encoding_holds_for_every_table(kgrec):
    tables = {
        "interactions": "user;sku\nZoë;thé\n",
        "items": "sku;kind\nthé;Café\n",
        "users": "user;town\nZoë;Köln\n",
        "triples": "Qé;from;Perú\n",
        "links": "thé;Qé\n",
    }
    for flag, text in tables.items():
        Path(flag).write_text(text, encoding="cp1252")
    flags = [f"--{flag}={flag}" for flag in tables]
    assert "--encoding" in kgrec("build-ckg", "--dataset", "a", *flags).stderr
    assert kgrec("build-ckg", "--dataset", "a", *flags, "--encoding", "cp1252").exit_code == 0
    assert list(load_ckg("a").entities) == ["Perú", "kind=Café", "town=Köln"]
