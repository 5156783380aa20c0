"""List controls, pair scores and visits, each against a plain walk down the unfiltered list."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.data.attributes.catalogue import Catalogue
from kgrec_dpao.errors import DataError, UnknownId, UsageError
from kgrec_dpao.testing.graphs import build
from tests.support import drifting_log

N = 150  # more than the diversifier's pool
RNG = np.random.default_rng(0)
SHEET = pd.DataFrame(
    {
        "item": [f"item-{n}" for n in range(N)],
        "price": np.where(np.arange(N) % 25 == 3, np.nan, RNG.integers(100, 9000, N) / 100),
        "released": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(900, size=N), "D"),
        "brand": [f"Brand {n // 10}" for n in range(N)],
        "genres": ["|".join(RNG.choice(["War", "Horror", "Drama", "Noir"], 2)) for _ in range(N)],
    }
).set_index("item", drop=False)
LOG = drifting_log(n_items=N)
IS_HORROR = SHEET["genres"].str.contains("Horror")


@pytest.fixture(scope="module")
def run():
    return kg.train(kg.build_ckg(LOG, SHEET.reset_index(drop=True), split="temporal"), "itemknn")


@pytest.fixture(params=["user", "history", "similar"])
def ask(request, run):
    """The items of one kind of list."""

    def items(k=N, **controls):
        if request.param == "similar":
            return run.similar("item-7", k, **controls)["item"].tolist()
        who = {"users": "user-1"} if request.param == "user" else {"history": ["item-7"]}
        return run.recommend(k=k, **who, **controls)["item"].tolist()

    return items


def test_conditions_keep_the_order_and_compare_true_values(ask):
    price, edge = SHEET["price"], SHEET["price"].iloc[40]
    for where, passes in [
        (f"price<{edge}", price < edge),
        (f"Price <= {edge}", price <= edge),
        ([f"price>{edge}", "price<80"], (price > edge) & (price < 80)),
        (f"price={edge}", price == edge),
        (f"price!={edge}", (price != edge) & price.notna()),
        ("released>=2021-06-15", SHEET["released"] >= "2021-06-15"),
        ("genre!=horror", ~IS_HORROR),
        (
            ["genres=War", "genres=Noir", "genres!=Horror"],
            SHEET["genres"].str.contains("War|Noir") & ~IS_HORROR,
        ),
    ]:
        assert ask(where=where) == [item for item in ask() if passes[item]]


@pytest.mark.parametrize("caps", [{"brand": 1}, {"brand": 2}, {"brand": 2, "genres": 5}])
def test_a_cap_skips_only_the_items_that_would_break_it(ask, caps):
    taken, expected = Counter(), []
    for item in ask():
        values = {(name, value) for name in caps for value in SHEET[name][item].split("|")}
        if all(taken[value] < caps[value[0]] for value in values):
            taken.update(values)
            expected.append(item)
    assert ask(max_per=caps) == expected
    assert ask(5, max_per=caps) == expected[:5]


def test_diversity_is_maximal_marginal_relevance(ask, run):
    pool, chosen = ask(100), []
    cosines = run.state.recommender._similarity.among(run.ckg.items.positions(pool))

    def gain(place):
        return 0.3 * (1 - np.log(place + 1) / np.log(100)) - 0.7 * max(
            cosines[place, chosen], default=0
        )

    while len(chosen) < 10:
        chosen.append(max((place for place in range(100) if place not in chosen), key=gain))
    assert ask(10, diversity=0.7) == [pool[place] for place in chosen]
    assert SHEET["brand"][ask(10, diversity=0.7)].nunique() > SHEET["brand"][pool[:10]].nunique()
    together = ask(10, diversity=0.5, max_per="brand=1", where="price<60", never=pool[:1])
    assert SHEET["brand"][together].nunique() == 10
    assert (SHEET["price"][together] < 60).all()
    assert pool[0] not in together


def test_diversity_without_attributes_compares_the_items_users():
    run = kg.train(kg.build_ckg(LOG), "itemknn")
    plain, diverse = (run.similar("item-50", 5, diversity=x)["item"].tolist() for x in (0, 0.9))
    assert plain[0] == diverse[0]
    numbers = ([int(item[5:]) for item in items] for items in (plain, diverse))
    assert np.diff([*map(np.ptp, numbers)]) > 0


@pytest.mark.parametrize(
    ("controls", "error", "words"),
    [
        ({"where": "price"}, UsageError, "RELATION=VALUE"),
        ({"where": "price<cheap"}, UsageError, "plain number"),
        ({"where": "price<nan"}, UsageError, "plain number"),
        ({"where": "released<2021-02-30"}, UsageError, "a date"),
        ({"where": "genres<3"}, UsageError, "compares numbers"),
        ({"where": "prize<3"}, UsageError, "price"),
        ({"where": "genres=Horor"}, UnknownId, "'horror'"),
        ({"max_per": "brand"}, UsageError, "RELATION=COUNT"),
        ({"max_per": {"brand": 0}}, UsageError, "from 1 up"),
        ({"max_per": {"brnad": 1}}, UsageError, "brand"),
        ({"diversity": float("nan")}, UsageError, "from 0 to 1"),
        ({"include_seen": "no"}, UsageError, "True or False"),
    ],
)
def test_a_bad_control_is_named(run, controls, error, words):
    with pytest.raises(error, match=words):
        run.recommend("user-1", **controls)


def test_filters_that_do_nothing_or_everything_warn(run, caplog):
    assert run.recommend("user-1", where="brand!=Gone").equals(run.recommend("user-1"))
    assert "No item has the brand 'Gone'" in caplog.text
    assert run.recommend("user-1", where="price<0", diversity=0.5).empty
    assert "No item passes" in caplog.text


def test_numbers_are_stored_and_guard_against_overwriting(run):
    run.save("run")
    where = {"where": ["price<20", "released<2021-01-01"]}
    assert kg.load_run("run").recommend(**where).equals(run.recommend(**where))
    run.ckg.save("graph")
    run.ckg.save("graph")
    dearer = run.ckg.catalogue.refreshed({"price": pd.Series({"item-0": "99"})})
    with pytest.raises(DataError, match="force"):
        replace(run.ckg, catalogue=dearer).save("graph")
    with pytest.raises(DataError, match="only in bins"):
        kg.Run(replace(run.state, ckg=replace(run.ckg, catalogue=Catalogue()))).recommend(
            where="price<20"
        )


def test_a_new_item_has_its_true_price(run):
    new = pd.DataFrame({"item": ["x", "y"], "price": ["$1,000", "19.99"], "brand": "Brand 1"})
    grown = kg.train(run.ckg, "kgin", epochs=1, dim=8).with_items(new)
    assert grown.recommend("user-1", where="price>999")["item"].tolist() == ["x"]
    assert grown.recommend("user-1", where="price=19.99")["item"].tolist() == ["y"]


@pytest.mark.parametrize("repeats", [False, True])
def test_seen_items_are_listed_on_request_and_dislikes_never(repeats):
    log = pd.DataFrame({"user": [*"aabbb"], "item": [*"wxxyw"], "rating": [5, 1, 5, 5, 5]})
    run = kg.train(kg.build_ckg(log, min_rating=4, split="none", repeats=repeats), "itemknn")
    for asked in (None, True, False):
        expected = {"w", "y"} if (repeats if asked is None else asked) else {"y"}
        assert set(run.recommend("a", include_seen=asked)["item"]) == expected
        assert (
            set(run.recommend(history={"n": {"w": 1, "x": 0}}, include_seen=asked)["item"])
            == expected
        )
        assert set(run.similar("y", user="a", include_seen=asked)["item"]) == expected - {"y"}


def test_similar_takes_the_filters_of_the_user_who_sees_it(run, answer):
    run.save("run")
    first, second, *_ = run.similar("item-7", user="user-1")["item"]
    Path("own.csv").write_text(f"user,item\nuser-1,{first}\nuser-2,{second}\n")
    flags = "--user", "user-1", "--never-from", "own.csv", "--max-per", "brand=1"
    found = [row["item"] for row in answer("similar", "run", "--item", "item-7", *flags)["similar"]]
    assert found[0] == second
    assert SHEET["brand"][found].is_unique
    with pytest.raises(UsageError, match="name the user"):
        run.similar("item-7", never={"user-1": [first]})


def test_a_visit_joins_the_users_history(run, answer, caplog):
    past = [event["item"] for event in run.state.recommender.history("user-1", N)][::-1]
    assert past == LOG[LOG["user"] == "user-1"]["item"].tolist()[: len(past)]
    visit = run.recommend("user-1", 90)["item"][[0, 89]].tolist()
    run.save("run")
    found = answer("recommend", "run", "--user", "user-1", *(f"--history={x}" for x in visit))
    items = [row["item"] for row in found["recommendations"]]
    assert items == run.recommend(history=past + visit)["item"].tolist()
    assert not {*items} & {*past, *visit}
    assert run.recommend("user-1", history=[]).equals(run.recommend("user-1"))
    assert run.recommend("zoe", history=visit)["item"].equals(run.recommend(history=visit)["item"])
    assert "'zoe' is unknown" in caplog.text
    with pytest.raises(UsageError, match="one user"):
        run.recommend(["user-1", "user-2"], history=visit)


def test_a_pairs_score_is_the_one_in_the_list(run, monkeypatch):
    monkeypatch.setattr("kgrec_dpao.inference.lists.chunk_size", lambda _: 7)
    lists = run.recommend(k=20, include_seen=True).sample(300, replace=True, random_state=0)
    scored = run.score(lists[["user", "item"]])
    pd.testing.assert_frame_equal(scored, lists[["user", "item", "score"]])


def test_users_and_items_that_the_model_lacks_score_as_they_rank():
    pairs = [("a", "x"), ("b", "x"), ("b", "y")]
    run = kg.train(build(pairs, test=[("late", "y"), ("a", "new")]), "itemknn")
    late, new, *own = run.score([("late", "x"), ("a", "new"), ("a", "x"), ("a", "y")])["score"]
    assert late == run.recommend("late")["score"][0]
    assert new == min(own)
    assert run.score([]).empty


def test_score_keeps_every_row_of_a_file(run, answer, kgrec):
    run.save("run")
    rows = "item-1;user-2\nitem-1;nobody\nitem-3;\nitem-1;user-2\n"
    Path("pairs.csv").write_text(f"SKU;Customer\n{rows}")
    found = answer("score", "run", "--pairs", "pairs.csv")
    known = float(run.score([("user-2", "item-1")])["score"][0])
    assert [row["score"] for row in found["scores"]] == [known, None, None, known]
    assert "'nobody'" in found["warnings"][-1]
    assert answer("score", "run", "--pairs", "pairs.csv", "--out", "scores.csv")["rows"] == 4
    assert pd.read_csv("scores.csv")["score"].isna().tolist() == [False, True, True, False]
    assert "nan" not in kgrec("score", "run", "--pairs", "pairs.csv").stdout


def test_attributes_are_described_for_a_form(run):
    attributes = run.state.recommender.attributes
    described = {row["relation"]: row for row in attributes.describe()}
    assert described["price"]["max"] == SHEET["price"].max()
    assert sorted(described["genres"]["values"]) == ["Drama", "Horror", "Noir", "War"]
    own = attributes.of_item(run.ckg.items.positions(["item-0"])[0])
    assert float(own["price"][0]) == SHEET["price"].iloc[0]
