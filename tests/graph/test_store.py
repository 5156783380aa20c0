import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from kgrec_dpao import build_ckg, load_ckg
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.store import default_ckg, store_ckg, stored_fingerprint

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = (
    *("--interactions", ROOT / "datasets/example/orders.csv"),
    *("--items", ROOT / "datasets/example/products.csv"),
)


def tiny(item="a"):
    items = pd.DataFrame({"item": [item], "title": ["=1+1"], "size": ["L"]})
    return build_ckg(pd.DataFrame({"user": ["007"], "item": [item]}), items)


def test_a_saved_graph_loads_whole():
    ckg = tiny()
    ckg.save("graph")
    loaded = load_ckg("graph")
    assert (loaded.fingerprint, loaded.item_labels) == (ckg.fingerprint, ("=1+1",))
    assert loaded.provenance == ckg.provenance


def test_only_a_different_graph_needs_force():
    tiny().save("graph")
    tiny().save("graph")
    for other in (tiny("b"), replace(tiny(), item_labels=("Other",))):
        with pytest.raises(DataError, match="--force"):
            other.save("graph")
    tiny("b").save("graph", force=True)
    assert list(load_ckg("graph").items) == ["b"]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("ids.json", b"007", b"008", "damaged"),
        ("arrays.npz", b"PK", b"XX", "damaged"),
        ("ckg.json", b'"format_version": 1', b'"format_version": 2', "upgrade"),
    ],
)
def test_a_changed_file_is_noticed(name, old, new, message):
    tiny().save("graph")
    path = Path("graph", name)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(DataError, match=message):
        load_ckg("graph")


def test_names():
    store_ckg(tiny(), "Shop")
    assert load_ckg("SHOP").fingerprint == stored_fingerprint("shop")
    assert stored_fingerprint("other") is stored_fingerprint("../shop") is None
    with pytest.raises(UsageError, match="Did you mean 'shop'"):
        load_ckg("shpo")
    with pytest.raises(DataError, match="build-ckg --dataset yelp2018"):
        load_ckg("yelp2018")


def test_the_default_is_the_demo_and_then_the_graph_built_last():
    assert default_ckg().fingerprint == stored_fingerprint("demo")
    for name in ("a", "b", "a"):
        store_ckg(tiny(name), name)
        assert list(default_ckg().items) == [name]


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
