"""Filters and labels read today's catalogue, and never fail open."""

from pathlib import Path

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.data.attributes.catalogue import NO_VALUE, SOLD_OUT
from kgrec_dpao.errors import DataError, UnknownId
from tests.support import drifting_log

pytestmark = pytest.mark.slow
STORED = Path(__file__).parents[1] / "runs" / "stored"
LOG = drifting_log(n_users=30, n_items=24, per_user=8)
ITEMS = pd.DataFrame(
    {
        "sku": [f"item-{n}" for n in range(24)],
        "title": [f"Thing {n}" for n in range(24)],
        "aisle": ["Bakery", "Dairy", "Fruit"] * 8,
        "tags": ["fresh > local", "local", "fresh", "frozen"] * 6,
        "price": [f"${n + 1}.50" for n in range(24)],
        "is_adult": [0, 0, 0, 1] * 6,
        "cost": range(24),
    }
)
EVERY = set(ITEMS["sku"])


@pytest.fixture(scope="module")
def run():
    kinds = {"tags": "list: > ", "cost": "ignore"}
    return kg.train(kg.build_ckg(LOG, ITEMS, item_attrs=kinds), "itemknn")


def passing(run, *where):
    return set(run.recommend(run.ckg.users[0], 99, where=where, include_seen=True)["item"])


def test_an_update_of_items_alone_changes_filters_and_labels_but_not_the_model(run, answer):
    today = ITEMS.set_index("sku").assign(packs=[0, 7] * 12)
    today.loc["item-0", ["title", "price", "aisle"]] = "Renamed", "$499", "Wine, Beer"
    today.loc["item-1", ["price", "tags"]] = None, "glass > heavy"
    today.drop("item-2").to_csv("today.csv")
    run.save("run")
    assert answer("update", "run", "--items", "today.csv", "--out", "next")["warnings"] == []
    later = kg.load_run("next")
    assert passing(run, "price<4") == {"item-0", "item-1", "item-2"}
    assert passing(later, "price<4") == passing(later, "price=1 to 4") == {"item-2"}
    assert passing(later, "aisle=wine, beer") == passing(later, "price=499") == {"item-0"}
    assert "item-0" not in passing(later, "aisle=Bakery")
    assert passing(later, "tags!=glass") == EVERY - {"item-1"}
    assert passing(later, "packs>0") == set(ITEMS["sku"][1::2])
    listed = later.recommend("user-0", only="item-0", include_seen=True)
    assert listed["label"].tolist() == ["Renamed"]
    assert "cost" not in later.state.recommender.attributes.of_item(0)
    assert later.ckg.fingerprint == run.ckg.fingerprint
    assert later.evaluate() == run.evaluate()
    capped = later.recommend("user-0", 99, max_per="aisle=1", include_seen=True)
    assert len(capped) == 4


def test_an_exclusion_holds_for_new_values_and_for_items_of_which_nothing_is_known(run):
    events = pd.DataFrame({"user": "user-1", "item": ["gin", "vague", "bare", "pear"]})
    new = pd.DataFrame({"sku": ["gin", "pear"], "aisle": ["Alcohol", "fruit"], "is_adult": [1, 0]})
    later = run.update(events.assign(time=LOG["time"].max()), new)
    later = later.update(items=pd.DataFrame({"sku": ["vague"], "price": ["3"]}))
    assert passing(later, "aisle!=Alcohol") == EVERY | {"pear"}
    minors = {*ITEMS["sku"][ITEMS["is_adult"] == 0], "pear"}
    for condition in ("is_adult!=1", "is_adult!=true", "is_adult=0", "is_adult=no"):
        assert passing(later, condition) == minors
    with pytest.raises(UnknownId, match="alcohol"):
        passing(later, "aisle!=Alchohol")


def test_an_exclusion_holds_for_a_forgotten_cell_and_a_column_that_some_items_lack():
    items = ITEMS.drop(5).astype({"is_adult": object}).assign(note=["fragile"] + [None] * 22)
    items.loc[0, "aisle"] = items.loc[1, "is_adult"] = None
    run = kg.train(kg.build_ckg(LOG, items, item_attrs={"note": "category"}), "pop")
    described = EVERY - {"item-5"}
    assert passing(run, "aisle!=Fruit") == {*items["sku"][items["aisle"] != "Fruit"]} - {"item-0"}
    assert passing(run, "is_adult!=1") == {*items["sku"][items["is_adult"] == 0]}
    assert passing(run, "note!=fragile") == described - {"item-0"}  # most items have no note
    today = pd.DataFrame({"sku": ["item-1", "item-2"], "aisle": [None, "Fruit"], "law": ["a", "b"]})
    later = run.update(items=today, item_attrs={"law": "category"})
    assert "item-1" not in passing(later, "aisle!=Fruit")
    assert passing(later, "law!=a") == {"item-2"}


@pytest.mark.parametrize(
    ("column", "gone", "there"),
    [
        ("available", False, True),
        ("Available?", 0, 12),
        ("AVAILABLE", "Out_of_stock", "preorder"),
        ("In stock?", 0, "backorder"),
        ("stock_status", "outofstock", "onbackorder"),
        ("availability", "https://schema.org/SoldOut", "https://schema.org/InStock"),
        ("sold_out", "yes", "no"),
    ],
)
def test_what_is_sold_out_is_in_no_list_until_it_is_back(column, gone, there):
    stock = ITEMS.assign(**{column: [gone, gone, *[there] * 22]})
    kg.train(kg.build_ckg(LOG, stock), "itemknn").save("run")
    run = kg.load_run("run")
    assert passing(run) == EVERY - {"item-0", "item-1"}
    assert {"item-0", "item-1"}.isdisjoint(run.similar("item-2", 99, pin="item-0@1")["item"])
    later = run.update(items=pd.DataFrame({"sku": ["item-0", "item-9"], "available": [1, 0]}))
    assert passing(later) == EVERY - {"item-1", "item-9"}
    later.state.recommender.refresh({SOLD_OUT: pd.Series({"item-1": NO_VALUE, "item-3": "1"})})
    assert passing(later) == EVERY - {"item-3", "item-9"}


def test_an_item_is_back_once_its_tick_is_gone(run):
    def ticked(*cells):
        return pd.DataFrame({"sku": ["item-0", "item-1"], "Sold out": cells, "aisle": "Fruit"})

    assert passing(later := run.update(items=ticked("x", "x"))) == EVERY - {"item-0", "item-1"}
    assert passing(later.update(items=ticked("x", None))) == EVERY - {"item-0"}
    assert passing(later.update(items=ticked(None, None))) == EVERY


def test_a_condition_may_ask_for_what_is_sold_out_and_a_count_withholds_nothing(run):
    def with_column(**column):
        return run.update(items=pd.DataFrame({"sku": [*ITEMS["sku"]], **column}))

    later = with_column(in_stock=[0] + [1] * 23)
    later.state.recommender.refresh({SOLD_OUT: pd.Series({"item-1": "1"})})
    assert passing(later) == passing(later, "in_stock=1") == EVERY - {"item-0", "item-1"}
    assert passing(later, "in_stock=0") == {"item-0"}
    counted = with_column(stock=range(24))
    assert (passing(counted), passing(counted, "stock>0")) == (EVERY, EVERY - {"item-0"})


def test_triples_refresh_the_catalogue_too():
    facts = pd.DataFrame({"head": ITEMS["sku"], "relation": "aisle", "tail": ITEMS["aisle"]})
    run = kg.train(kg.build_ckg(LOG, triples=facts), "pop")
    later = run.update(triples=facts[:2].assign(head=["item-0", "gin"], tail="Alcohol"))
    assert passing(later, "aisle!=Alcohol") == EVERY - {"item-0"}


def test_a_log_that_is_the_catalogue_gives_its_latest_values():
    log = LOG.merge(ITEMS[["sku", "title"]], left_on="item", right_on="sku").drop(columns="sku")
    log = log.assign(price=log["item"].str[5:].astype(int) + 1, quantity=1)
    end = log["time"].max()

    def sale(days, price, **others):
        row = log[log["item"] == "item-0"][:1]
        return row.assign(time=end + pd.Timedelta(days=days), price=price, **others)

    log = pd.concat([log, sale(1, 90, title="Dearer"), sale(2, 1, quantity=-1)])
    run = kg.train(kg.build_ckg(log), "pop")
    assert passing(run, "price>50") == {"item-0"}
    assert run.ckg.item_labels[0] == "Dearer"
    assert passing(run.update(sale(-9, 2, user="late export")), "price>50") == {"item-0"}
    assert passing(run.update(sale(3, 2)), "price=2") == {"item-0", "item-1"}


def test_another_currency_is_not_compared(run, caplog):
    mixed = ITEMS.assign(price=["KWD 9", "9 USD", *ITEMS["price"][2:]])
    by_column = ITEMS.assign(price=[9, 9, *range(3, 25)], currency=["KWD"] + ["USD"] * 23)
    runs = [kg.train(kg.build_ckg(LOG, items), "pop") for items in (mixed, by_column)]
    for each in (*runs, run.update(items=mixed[:1])):
        assert passing(each, "price<100") == EVERY - {"item-0"}
    assert caplog.text.count("is in KWD") == 3


@pytest.mark.parametrize("name", ["format-1", "format-3-text"])
def test_a_stored_run_takes_a_catalogue(name):
    run = kg.load_run(STORED / name)
    items = list(run.ckg.items)[:2]
    run.update(items=pd.DataFrame({"item": items, "weight_kg": [2, 30]})).save("run")
    assert passing(kg.load_run("run"), "weight_kg<10") == {items[0]}


@pytest.mark.parametrize(
    ("flag", "column", "cells", "stops"),
    [
        ("--only-from", "in_stock", "0 0 1", True),
        ("--only-from", "Qty", "0 0 0", True),
        ("--only-from", "status", "live draft live", True),
        ("--never-from", "ok", "yes no no", True),
        ("--only-from", "stock", "3 1 12", False),
        ("--only-from", "name", "a b c", False),
        ("--never-from", "stock", "0 0 0", False),
    ],
)
def test_a_column_that_seems_to_decide_stops_a_filter(run, kgrec, flag, column, cells, stops):
    run.save("run")
    ITEMS[["sku"]][:3].assign(**{column: cells.split()}).to_csv("items.csv", index=False)
    result = kgrec("recommend", "run", "--user", "user-0", flag, "items.csv")
    assert result.exit_code == stops
    assert (f"{column!r} seems to say" in result.stderr) == stops


def test_a_misspelt_exclusion_does_not_fail_open(run):
    best = run.recommend("user-0")["item"][0]
    assert best not in set(run.recommend("user-0", never=[best.upper()])["item"])
    with pytest.raises(DataError, match="spelled much like"):
        run.recommend("user-0", never={"USER-0": [best]})


def test_our_readers_take_our_exports(answer):
    ids = ["-Xa1", "@home", "=1+1", "-2+3", "'=x", "+cmd|' /C calc'!A0"]
    log = pd.DataFrame([(ids[n], ids[(n + m) % 6]) for n in range(6) for m in (0, 1)])
    run = kg.train(kg.build_ckg(log.set_axis(["user", "item"], axis=1), split="none"), "itemknn")
    run.save("run")
    answer("recommend", "run", "--all", "--out", "lists.csv")
    assert set(pd.read_csv("lists.csv")["item"]) == {*ids[:2], *(f"'{id_}" for id_ in ids[2:])}
    scored = pd.DataFrame(answer("score", "run", "--pairs", "lists.csv")["scores"])
    assert scored.values.tolist() == run.recommend()[["user", "item", "score"]].values.tolist()
    assert answer("recommend", "run", "--all", "--never-from", "lists.csv")["recommendations"] == []
