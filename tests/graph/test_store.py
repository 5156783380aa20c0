from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from kgrec_dpao import build_ckg, load_ckg
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.store import default_ckg, has_been_rebuilt, store_ckg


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
        with pytest.raises(DataError, match="force=True"):
            other.save("graph")
    tiny("b").save("graph", force=True)
    assert list(load_ckg("graph").items) == ["b"]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("ids.json", b"007", b"008", "damaged"),
        ("arrays.npz", b"PK", b"XX", "damaged"),
        ("ckg.json", b'"format_version": 3', b'"format_version": 4', "upgrade"),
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
    assert load_ckg("SHOP").fingerprint == tiny().fingerprint
    rebuilt = [has_been_rebuilt(replace(tiny("x"), name=n)) for n in ("shop", "other", "../shop")]
    assert rebuilt == [True, False, False]
    with pytest.raises(UsageError, match="Did you mean 'shop'"):
        load_ckg("shpo")
    with pytest.raises(DataError, match="build-ckg --dataset yelp2018"):
        load_ckg("yelp2018")


def test_the_default_is_the_demo_and_then_the_graph_built_last():
    assert default_ckg().fingerprint == load_ckg("demo").fingerprint
    for name in ("a", "b", "a"):
        store_ckg(tiny(name), name)
        assert list(default_ckg().items) == [name]


def test_a_stored_graph_of_format_2_opens_with_its_events():
    ckg = load_ckg(Path(__file__).parents[1] / "runs/stored/graph-2")
    train = ckg.events.train
    assert [kind.role for kind in train.event_types] == ["target", "evidence", "negative"]
    assert (ckg.repeats, train.is_dated, train.weights.tolist()) == (True, True, [1, 2, 1, 3])
