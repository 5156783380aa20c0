"""Cells that hold lists, prices, codes, flags or text."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgrec_dpao import build_ckg
from kgrec_dpao.commands.items import add_items
from kgrec_dpao.commands.tables import spread_sources
from kgrec_dpao.data import notes
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.data.io.numbers import parse_numbers
from kgrec_dpao.graph.builders import read_attributes
from kgrec_dpao.graph.new_items import ItemTables, read_new_items


def attributes(columns, **options):
    frame = pd.DataFrame(columns)
    return read_attributes(frame.assign(sku=[f"s{n}" for n in range(len(frame))]), **options)


def values(cells, name="x"):
    return set(attributes({name: cells}).triples["tail"].str.removeprefix(f"{name.lower()}="))


@pytest.mark.parametrize(
    "cell",
    [
        '["Bed, Bath", "th\\u00e9"]',
        "['Bed, Bath', 'th\\xe9']",
        "['Bed, Bath'\n 'thé']",
        "('Bed, Bath', 'thé')",
        "{'Bed, Bath', 'thé'}",
        '{"Bed, Bath",thé}',
        'c("Bed, Bath", "thé")',
        '[["Bed, Bath"], ["thé", null]]',
        '[{"id": 1, "Label": "Bed, Bath", "at": [0]}, {"name": "th\\u00e9"}]',
        np.array(["Bed, Bath", "thé"]),
    ],
    ids=str,
)
def test_lists_as_programs_print_them(cell):
    assert values([cell, "[]", "thé"]) == {"Bed, Bath", "thé"}


def test_lists_in_parquet():
    pd.DataFrame({"sku": ["a", "b"], "x": [["p|q", "r"], None]}).to_parquet("a.parquet")
    assert set(read_attributes("a.parquet").triples["tail"]) == {"x=p|q", "x=r"}


def test_a_name_that_also_stands_alone_shows_a_list():
    assert values(["Al Ash", "Al Ash, Bea Box", "Cy Fir"]) == {"Al Ash", "Bea Box", "Cy Fir"}
    assert values(["Acme", "Acme, Inc."]) == {"Acme", "Acme, Inc."}


@pytest.mark.parametrize("cells", [["Ash, Al", "Box, Bea"], ["Al/Bea", "Bea/Cy"]])
def test_a_doubtful_list_gets_a_warning(cells):
    with notes.recording() as noted:
        assert values(cells) == set(cells)
    assert "item_attrs={'x': 'list:" in noted.warnings[0]


@pytest.mark.parametrize("cells", [["['s1', 'z9']", "['s0']"], ["s1|z9", "s0"], ["s1 z9", "s0"]])
def test_a_column_of_item_ids_joins_items(cells):
    triples = attributes({"goes_with": cells}).triples
    assert triples[["head", "tail_type", "tail"]].to_numpy().tolist() == [
        ["s0", "item", "s1"],
        ["s0", "entity", "goes_with=z9"],
        ["s1", "item", "s0"],
    ]


def test_numbers_that_match_ids_by_chance_join_no_items():
    frame = pd.DataFrame({"item": [1, 2, 3], "shelves": ["2|3", "1", "1|2"]})
    assert set(read_attributes(frame).triples["tail_type"]) == {"entity"}


@pytest.mark.parametrize(("yes", "no"), [(1, 0), (1.0, 0.0), (True, False), ("Yes", "no")])
def test_one_hot_columns_give_a_triple_for_each_one(yes, no):
    triples = attributes({"war": [yes, no, no], "epic": [yes, yes, no], "noir": [no] * 3}).triples
    assert sorted(zip(triples["head"], triples["tail"], strict=True)) == [
        ("s0", "epic=1"),
        ("s0", "war=1"),
        ("s1", "epic=1"),
    ]


@pytest.mark.parametrize("name", ["section_no", "AisleNumber", "ean13", "postcode", "department"])
def test_codes_are_not_put_in_bins(name):
    assert values([*range(100, 115)] * 2, name) == set(map(str, range(100, 115)))


@pytest.mark.parametrize(
    "spelling",
    ["{}.50 USD", "EUR {},50", "{},50 zł", "R$ {},50", "CHF {}.50", "{},50\xa0kr", "£{}.5"],
)
def test_prices_in_any_currency(spelling):
    assert values([spelling.format(n) for n in range(16)]) == values([n + 0.5 for n in range(16)])


def test_the_other_columns_settle_a_doubtful_decimal_mark(read):
    assert read("user;item;rating;qty\nu;a;4,5;1.200\n").log["weight"][0] == 1200
    assert "save_spec=" in read("user;item;qty\nu;a;1.200\n").warnings


def test_event_types_differ_by_more_than_their_case(read):
    log = read("user,item,action\nu,a,view\nu,b,View.\nu,c,view\nv,a,buy\n").log
    assert log["event"].tolist() == ["view", "view", "view", "buy"]


def test_what_is_a_number():
    cells = pd.Series(["1,234.5", "-$3", "(4.00)", "1,23,456", "1'000", "13,50", "Q1", "Model 3"])
    assert parse_numbers(cells, ".").fillna(0).tolist() == [1234.5, -3, -4, 123456, 1000, 0, 0, 0]


@pytest.mark.parametrize("name", ["Description", "blurb_en"])
def test_descriptions_are_text_and_never_categories(name):
    cells = ["A warm, soft hat for the winter.", "It keeps the rain off; it is blue.", None]
    found = attributes({name: cells, "title": ["Hat", "Cap", "Bag"]})
    assert found.triples.empty
    assert found.texts[name].to_dict() == {"s0": cells[0], "s1": cells[1]}
    assert attributes({"x": ["red"]}, kinds={"x": "text"}).texts["x"].to_dict() == {"s0": "red"}


def invoices():
    """Every customer buys every item. The price and the name follow the item; the town does not."""
    rows = [
        (f"c{user}", f"s{item}", f"2024-01-{user + 1:02}", f"ITEM {item}", item + 1, f"T{user % 2}")
        for user in range(5)
        for item in range(8)
    ]
    frame = pd.DataFrame(rows, columns=["customer", "sku", "date", "description", "price", "town"])
    return frame.assign(channel=np.random.RandomState(0).choice(["web", "shop"], len(frame)))


def test_a_log_gives_the_columns_that_depend_on_the_item(read):
    log = invoices()
    for result in (read(log), read(log, items=log), read([log[:20], log[20:]])):
        assert {relation for _, relation, _ in result.triples} == {"price"}
        assert result.inputs.texts["description"]["s3"] == result.inputs.labels["s3"] == "ITEM 3"
    assert not read(log, item_attrs={"price": "ignore"}).triples


def test_an_item_keeps_its_earliest_row_and_later_rows_have_no_say(read):
    log, cutoff = invoices(), "2024-01-05"
    later = log["date"] >= cutoff
    changed = log.assign(
        price=log["price"].mask(later, 99),
        description=log["description"].mask(later, "AAA"),
        sku=log["sku"].mask(later & (log.index % 2 == 0), "new"),
    ).sample(frac=1, random_state=0)
    before, after = read(log, test_from=cutoff), read(changed, test_from=cutoff)
    assert (after.triples, after.inputs.labels) == (before.triples, before.inputs.labels)
    assert read(changed).inputs.labels["s1"] == "ITEM 1"


def test_new_items_come_in_several_files_and_in_the_terms_of_the_first(file):
    sheet = "sku,war,epic,also_buy\na1,1,0,b2|c3\nb2,0,1,a1\nc3,1,1,\n"
    ckg = build_ckg(file("user,item\nu,a1\nu,b2\nv,c3\n"), file(sheet), split="none")
    tables = [file("sku,war,epic\nn1,yes,no\n"), file('sku,also_buy\nn2,"[""a1""]"\n')]
    with notes.recording() as noted:
        new = read_new_items(ckg, ItemTables(tables), "utf-8")
    assert new.triples[["head", "tail"]].to_numpy().tolist() == [["n1", "war=1"], ["n2", "a1"]]
    assert not noted.warnings


def test_a_run_may_follow_the_tables_of_a_flag(tmp_path):
    (tmp_path / "run.json").touch()
    arguments = ["--items", "a.csv", "b.csv", str(tmp_path), "--out", "new"]
    assert spread_sources(add_items, arguments) == ["--items", "a.csv", "--items", *arguments[2:]]


@given(st.lists(st.none() | st.text("ab \t\0\x1c\xa0\u0301", max_size=3), max_size=2))
def test_a_short_column_is_cleaned_as_a_long_one(cells):
    long = pd.Series([*cells, *["a"] * 2000], dtype="str", name="item")
    pd.testing.assert_series_equal(as_text(long[: len(cells)]), as_text(long)[: len(cells)])
