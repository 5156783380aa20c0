"""Plain reasons: that they are true, that the model supports them, and that they name nobody."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import UsageError
from kgrec_dpao.inference.explain import NO_REASON, Explainer, Reader
from kgrec_dpao.inference.stored_model import from_layers
from kgrec_dpao.inference.wording import in_common
from kgrec_dpao.testing.graphs import build, two_tastes
from tests.inference.support import blended
from tests.support import tastes_run


def explained(run, count=8, **options):
    best = run.recommend([f"user-{n}" for n in range(count)], 1)
    return [run.explain(row.user, row.item, **options) for row in best.itertuples()]


def test_the_share_and_the_lift_are_those_of_the_other_users():
    run = tastes_run("ease")
    [answer] = explained(run, 1)
    reason, had = answer["reasons"][0], pd.crosstab(*run.ckg.train.T).astype(bool)
    past, item = run.ckg.items.positions([reason["item"], answer["item"]])
    others = had.drop(run.ckg.users.positions(["user-0"]))
    share, overall = others[item][others[past]].mean(), others[item].mean()
    assert reason["cooccurrence"] == pytest.approx(
        {
            "users": (others[past] & others[item]).sum(),
            "share": share,
            "overall_share": overall,
            "lift": share / overall,
        }
    )
    assert reason["weight"] == pytest.approx(float(run.scorer.weights[past, item]))
    assert answer["sentence"] == (
        f"Because you chose {reason['item']}: {share:.0%} of the people who chose it also chose "
        f"this one, against {overall:.0%} of everyone."
    )


def test_a_share_of_a_few_users_is_not_quoted():
    pairs = [("u", "a"), ("v", "a"), ("v", "b"), *((f"w{n}", "c") for n in range(9))]
    ckg = kg.build_ckg(pd.DataFrame(pairs, columns=["user", "item"]), split="none")
    run = kg.train(ckg, "itemknn")
    assert run.explain("u", "b")["sentence"] == "Because you chose a."
    assert run.explain("w1", "b")["sentence"] == NO_REASON


@pytest.mark.parametrize("name", ["kgin", "auto", "ease", "lightgcn"])
def test_only_a_model_that_reads_triples_gives_a_reason_from_them(name):
    answers = explained(blended(tastes_run(name)), 16)
    shared = [(a["item"], r) for a in answers for r in a["reasons"] if "shared" in r]
    assert bool(shared) == (name in ("kgin", "auto"))
    for item, reason in shared:
        [shelf] = {f"shelf-{int(id_[5:]) % 4}" for id_ in (item, reason["item"])}
        assert f"which has the same shelf ({shelf})" in reason["text"]
    assert any("shelf" in path["relations"] for a in answers for path in a["paths"]) == bool(shared)


def test_no_reason_names_a_value_that_either_item_has_lost():
    run = tastes_run("kgin")
    answer, reason = next((a, r) for a in explained(run, 16) for r in a["reasons"] if "shared" in r)
    for moved in (answer["item"], reason["item"]):
        later = kg.Run(replace(run.state))
        later.state.recommender.refresh({"shelf": pd.Series({moved: "elsewhere"})})
        reasons = later.explain(answer["user"], answer["item"])["reasons"]
        assert not any("shared" in own for own in reasons if own.get("item") == reason["item"])


@pytest.mark.parametrize("name", ["ease", "lightgcn", "auto"])
def test_no_other_user_is_named_unless_asked(name):
    [hidden], [named] = (
        explained(tastes_run(name), 1, name_users=asked) for asked in (False, True)
    )
    assert "user-" not in json.dumps(hidden).replace('"user-0"', "")
    assert "user-" in json.dumps(named).replace('"user-0"', "")


def test_nor_in_the_picture_or_through_a_triple(kgrec):
    tastes_run("ease").save("run")
    ask = "explain", "run", "--user", "user-0", "--item", "item-2", "--details"
    assert "user-" not in kgrec(*ask, "--out", "why.svg").stdout + Path("why.svg").read_text()
    kgrec(*ask, "--name-users", "--out", "named.svg")
    assert "user-" in Path("named.svg").read_text()

    ckg = two_tastes()
    friends = np.array([[user, 0, (user + 2) % 80] for user in range(80)], dtype=np.int32)
    run = kg.train(replace(ckg, triples=np.vstack([friends, ckg.triples])), "kgat", epochs=1)
    answers, named = (explained(run, 8, k=50, name_users=asked) for asked in (False, True))
    assert any(path["types"][1] == "user" for answer in named for path in answer["paths"])
    assert not any(path["types"][1] == "user" for answer in answers for path in answer["paths"])
    assert not any("user-" in json.dumps(a).replace(f'"{a["user"]}"', "") for a in answers)


@pytest.mark.parametrize("name", ["kgin", "lightgcn", "auto"])
def test_numpy_explains_as_the_layers_in_torch_do(name):
    own = tastes_run(name).state.recommender
    if name == "kgin":  # as DPAO may choose them
        rng, depths = np.random.default_rng(0), own.arrays["depths"]
        weights = rng.uniform(0.2, 2, (len(depths), depths.max() + 1)).astype(np.float32)
        own = replace(own, arrays={**own.arrays, "layer_weights": weights})
    explainers = (
        own.explainer,
        Explainer(own.ids, from_layers(own.stored, own.layered_scorer)),
    )
    for fast, plain in zip(*(explainer.finder.edges for explainer in explainers), strict=True):
        np.testing.assert_allclose(fast, plain, rtol=1e-5)
    known = own.explainer.known_user(3)
    for query in (known, own.explainer.new_user(known.history)):
        for fast, plain in zip(*(each.attributions(query, 5) for each in explainers), strict=True):
            np.testing.assert_allclose(fast.values, plain.values, rtol=1e-2, atol=1e-5)
        reader = Reader("u", query.user, own.attributes)
        fast, plain = (each.explain(reader, query, 5, 3) for each in explainers)
        assert fast["depths"] == plain["depths"]
        tables = (
            pd.json_normalize(x.get("intents", []), "relations", "share") for x in (fast, plain)
        )
        pd.testing.assert_frame_equal(*tables, rtol=1e-4)


def test_lists_and_explanations_import_neither_torch_nor_dgl():
    for name in ("ease", "auto"):
        tastes_run(name).save(name)
    program = """
import sys, kgrec_dpao as kg
for run in map(kg.load_run, ["ease", "auto"]):
    controls = {"max_per": "shelf=2", "diversity": 0.3, "where": "shelf!=shelf-0"}
    item = run.recommend("user-1", history=["item-1"], **controls)["item"][0]
    run.similar(item, **controls), run.score([("user-1", item)])
    assert run.explain("user-1", item)["paths"]
assert not {"torch", "dgl"} & {*sys.modules}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_visit_is_among_the_reasons():
    run = tastes_run("ease")
    visit = ["item-1", "item-3", "item-5"]  # user-0's own items are even
    answer = run.explain("user-0", "item-7", history=visit)
    assert answer["user"] == "user-0"
    assert answer["reasons"][0]["item"] in visit
    assert run.explain("user-0", "item-7", history=[]) == run.explain("user-0", "item-7")


@pytest.mark.parametrize(
    ("columns", "options", "start"),
    [
        ({}, {}, "Because you chose a:"),
        ({"rating": 2}, {"min_rating": 0}, "Because you rated a:"),
        ({"rating": 5}, {"min_rating": 4}, "Because you liked a:"),
        ({"quantity": 3}, {}, "Because you bought a:"),
        (
            {"event": ["add_to_cart"] + ["add_to_cart", "purchase"] * 6 + ["purchase"] * 9},
            {},
            "Because you added a to the cart: 100% of the people who added it to the cart also",
        ),
    ],
)
def test_the_verb_follows_the_log(columns, options, start):
    pairs = [("u", "a"), *((f"v{n}", item) for n in range(6) for item in "ab")]
    log = pd.DataFrame([*pairs, *((f"w{n}", "c") for n in range(9))], columns=["user", "item"])
    run = kg.train(kg.build_ckg(log.assign(**columns), split="none", **options), "itemknn")
    assert run.explain("u", "b")["sentence"].startswith(start)
    assert "also {0} this one" in run.explain("u", "b", verb="{0}")["sentence"]
    with pytest.raises(UsageError, match="past tense"):
        run.explain("u", "b", verb=" ")


def test_repeats_and_popularity_are_reasons_where_the_model_counts_them():
    rows = [("u", "a", day) for day in (1, 1, 20, 25)] + [
        (f"v{n}", "b", 5 * n + 1) for n in range(6)
    ]
    log = pd.DataFrame(rows, columns=["user", "item", "date"])
    log["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(log["date"], "D")
    ckg = kg.build_ckg(log, split="none", repeats=True)
    again, popular = kg.train(ckg, "buy-again"), kg.train(ckg, "pop")
    assert again.explain("u", "a")["sentence"] == "Because you chose this one 3 times before."
    assert popular.explain("u", "a")["reasons"] == []
    assert popular.explain("u", "b")["sentence"] == "A popular choice: 6 people chose this one."


def test_a_user_without_a_history_is_told_what_is_popular():
    pairs = [(f"v{n}", "b") for n in range(30)]
    run = kg.train(build([*pairs, ("v1", "a")], test=[("late", "a")]), "itemknn")
    assert run.explain("late", "b")["reasons"][0]["kind"] == "popular"


@pytest.mark.parametrize(
    ("relation", "value", "phrase"),
    [
        ("film.film.directed_by", "Ann Oak", "also directed by Ann Oak"),
        ("film.director.film", "m.02h40", "which has a director in common with this one"),
        ("http://example.org/ontology/madeIn", "Peru", "also made in Peru"),
        ("broadcaster", "North", "which has the same broadcaster (North)"),
        ("year", "1999", "which has the same year (1999)"),
        ("vegan", "1", "also marked as vegan"),
        ("7", "31877", "a closely related item"),
    ],
)
def test_what_two_items_share_is_said_in_words(relation, value, phrase):
    assert in_common(relation, value) == phrase
