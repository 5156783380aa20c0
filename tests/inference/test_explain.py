from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.graph.builders import demo_ckg
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import build
from tests.inference.support import blended
from tests.support import tastes_run, with_markup

pytestmark = pytest.mark.slow


def trained(pairs, facts, name="kgin"):
    items = sorted({head for head, _, _ in facts})
    ckg = build(
        [*pairs, *(("w", item) for item in items if item not in {i for _, i in pairs})],
        facts,
        test=[("late user", "late item")],
    )
    everything = np.unique(np.concatenate([ckg.train, ckg.valid]), axis=0)
    return kg.train(replace(ckg, train=everything, valid=ckg.valid[:0]), name, epochs=3)


@pytest.mark.parametrize("name", ["kgin", "kgat", "lightgcn", "ease"])
def test_the_one_path_is_found_or_said_to_be_missing(name):
    run = trained([("u", "a"), ("v", "c")], [("a", "by", "d"), ("b", "by", "d")], name)
    [path] = run.explain("u", "b")["paths"]
    assert path["nodes"] == ["u", "a", "d", "b"]
    assert path["relations"] == ["interacts", "by", "by_inverse"]
    assert path["text"] == "You chose a, which has d (by) in common with b."
    assert ("does not follow" in run.explain("u", "b")["summary"]) == (name in ("lightgcn", "ease"))
    for user, item in (("u", "c"), ("late user", "a"), ("u", "late item")):
        assert run.explain(user, item)["paths"] == []
        assert "no path" in run.explain(user, item)["summary"]


@pytest.mark.parametrize("name", ["kgin", "kgat", "lightgcn", "bpr", "auto"])
def test_paths_run_from_the_users_events_over_training_edges_alone(name):
    run = blended(tastes_run(name))
    ckg = run.ckg
    known = replace(ckg, train=np.concatenate([ckg.train, ckg.valid])) if name == "auto" else ckg
    graph, whole = (each.to_networkx().to_undirected() for each in (known, ckg.unsplit()))
    for user, item in ckg.test[::20]:
        paths = run.explain(ckg.users[user], ckg.items[item], k=20, name_users=True)["paths"]
        assert paths
        assert paths == sorted(paths, key=lambda path: -path["weight"])
        assert len({(*path["nodes"], *path["relations"]) for path in paths}) == len(paths)
        for path in paths:
            nodes = list(zip(path["types"], path["nodes"], strict=True))
            assert len(set(nodes)) == len(nodes)
            assert whole.has_edge(*nodes[:2])
            assert all(graph.has_edge(*edge) for edge in pairwise(nodes[1:]))


def test_eases_paths_carry_its_item_weights():
    run = kg.train(demo_ckg(), "ease")
    best = run.recommend("alice", 1).iloc[0]
    path = run.explain("alice", best["item"])["paths"][0]
    start, end = run.ckg.items.positions(path["nodes"][1::2])
    assert path["weight"] == pytest.approx(float(run.scorer.weights[start, end]), rel=1e-4)


@pytest.mark.parametrize("name", ["kgin", "kgat"])
def test_a_hub_does_not_crowd_out_a_specific_reason(name):
    facts = [
        (f"i{item}", hub, f"the {hub}") for item in range(400) for hub in ("land", "era", "age")
    ]
    facts += [(f"i{item}", "director", f"d{item // 5}") for item in range(400)]
    fans = [(f"fan-{item // 5}", f"i{item}") for item in range(400)]
    run = trained([*fans, *(("u", f"i{item}") for item in range(0, 50, 5))], facts, name)
    bridges = [path["nodes"][2] for path in run.explain("u", "i1", 10)["paths"]]
    assert not any(hub.startswith("the ") for hub in bridges[: bridges.index("d0")])
    assert bridges.count("the land") <= 2


def test_the_command_shows_depths_intents_and_a_picture(kgrec, answer):
    run = kg.train(with_markup(), "kgin", dpao=True, epochs=2, **QUICK_DPAO)
    run.save("run")
    user, item = run.ckg.users[0], run.ckg.items[0]
    assert answer("explain", "run", "--user", user, "--item", item) == run.explain(user, item)
    ask = "explain", "run", "--user", user, "--item", item
    plain, text = kgrec(*ask).stdout, kgrec(*ask, "--details", "--out", "why.svg").stdout
    assert run.explain(user, item)["sentence"] in plain
    assert not any(word in plain for word in ("depth", "intent", "weight"))
    assert f"to depth {run.depths()['depth'][0]} for this user" in text
    assert text.count("attention is on intent") == 4
    assert "<img" not in Path("why.svg").read_text()


def test_no_path_describes_one_other_person():
    pairs = [("u", "a"), ("v", "a"), ("v", "b"), *((w, item) for w in "wxy" for item in "ac")]
    log = pd.DataFrame(pairs, columns=["user", "item"])
    ages = pd.DataFrame({"user": [*"uvwxy"], "age": ["young"] * 3 + ["old"] * 2})
    run = kg.train(kg.build_ckg(log, users=ages, split="none"), "kgat", epochs=1, dim=8)
    assert run.explain("u", "b")["paths"] == []
    [path] = run.explain("u", "c")["paths"]
    assert "3 other people" in path["text"]
    named = run.explain("u", "b", name_users=True)["paths"]
    assert {path["nodes"][1] for path in named} == {"a", "age=young"}
