"""A run or a graph keeps nothing of a forgotten user."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.testing.contracts import QUICK_DPAO
from tests.support import drifting_log

GONE = "user-11@example.org"  # sorts among the others
LOG = drifting_log(n_users=30, per_user=12).replace({"user": {"user-11": GONE}})
SHELVES = pd.DataFrame({"item": [f"item-{n}" for n in range(40)], "shelf": list("abcd") * 10})
TOWNS = pd.DataFrame({"user": LOG["user"].unique(), "town": ["Ash", "Elm"] * 15})
TOWNS.loc[TOWNS["user"] == GONE, "town"] = "Hermitage"


def build(log=LOG, towns=TOWNS, **options):
    kinds = {"town": "category"}
    return kg.build_ckg(
        log, SHELVES, users=towns, user_attrs=kinds, split="user-temporal", **options
    )


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_the_graph_equals_one_built_without_the_user():
    rebuilt = build(LOG[LOG["user"] != GONE], TOWNS[TOWNS["user"] != GONE])
    assert build().forget(GONE).fingerprint == rebuilt.fingerprint


def test_a_user_of_the_test_part_alone_is_forgotten():
    test = pd.DataFrame({"user": ["late", "later"], "item": "item-1"})
    ckg = kg.build_ckg(LOG, test=test)
    assert ckg.forget("late").fingerprint == kg.build_ckg(LOG, test=test[1:]).fingerprint


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        ("kgin", {"dpao": True, "popularity_prior": 0, "trend_prior": 0, **QUICK_DPAO}),
        ("kgcn", {}),
        ("ripplenet", {}),
    ],
)
def test_the_vectors_go_and_the_other_lists_stay(backbone, options):
    ckg = kg.build_ckg(LOG, SHELVES, split="user-temporal")
    run = kg.train(ckg, backbone, epochs=1, **options, **({"sequential": False} if options else {}))
    run.save("run")
    run.forget(GONE).save("rest")
    traces = [GONE.encode()]
    if backbone != "ripplenet":  # which has no vectors for users
        traces.append(
            run.state.arrays["backbone.embeddings"][ckg.users.positions([GONE])].tobytes()
        )
    assert all(trace in stored_bytes("run") for trace in traces)
    assert not any(trace in stored_bytes("rest") for trace in traces)
    others = np.flatnonzero(np.array(list(ckg.users)) != GONE)
    after = kg.load_run("rest").scorer.score(np.arange(29))
    assert after == pytest.approx(run.scorer.score(others), abs=1e-5)


def test_the_command_forgets_in_place(kgrec, answer, data_dir):
    ckg = build(name="shop")
    ckg.provenance["warnings"].append(f"If {GONE!r} should be there, spell them alike.")
    ckg.save(data_dir / "shop.ckg")
    answer("train", "--backbone", "kgat", "--epochs", 1, "--final", "--out", "run")
    users = "--user", GONE, "user-2"
    assert kgrec("forget", "run", *users, "--out", "run").exit_code == 1
    assert answer("forget", "run", *users, "--out", "run", "--force")["forgotten_users"] == 2
    answer("forget", "--dataset", "shop", *users, "--out", "shop", "--force")
    assert answer("forget", "shop", "--user", "user-3", "--out", "fewer")["graph"].endswith(
        "fewer.ckg"
    )
    for folder in ("run", data_dir):
        assert GONE.encode() not in stored_bytes(folder)
        assert b"Hermitage" not in stored_bytes(folder)
    assert len(kg.load_ckg("shop").users) == 28
    assert kgrec("recommend", "run", "--user", GONE).exit_code == 1
    assert kgrec("recommend", "run", "--user", "user-3").exit_code == 0

    unknown = kgrec("forget", "run", "--user", "user-3", "nobody", "--out", "other")
    assert (unknown.exit_code, "'nobody'" in unknown.stderr) == (1, True)
    assert not Path("other").exists()
