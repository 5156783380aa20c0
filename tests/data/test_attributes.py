from pathlib import Path

import pandas as pd
import pytest

from kgrec_dpao.data import notes
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.builders import read_attributes


def sheet(text, **options):
    Path("items.csv").write_text(text, encoding="utf-8")
    return read_attributes("items.csv", **options)


def facts(attributes):
    return sorted(zip(attributes.triples["head"], attributes.triples["tail"], strict=True))


def entities(cells, name="x", **options):
    frame = pd.DataFrame({"item": range(len(cells)), name: cells})
    return set(read_attributes(frame, **options).triples["tail"].str.removeprefix(f"{name}="))


def test_lists_repeated_rows_and_titles():
    with notes.recording() as noted:
        films = sheet("movieId,title,Genres\n1,Heat,Action|Comedy\n2,Up,action\n2,Up,Drama\n")
    assert facts(films) == [
        ("1", "genres=Action"),
        ("1", "genres=Comedy"),
        ("2", "genres=Action"),
        ("2", "genres=Drama"),
    ]
    assert films.labels == {"1": "Heat", "2": "Up"}
    assert "'title' is the label; 'Genres' has 3 values in lists" in noted.choices[0]


@pytest.mark.parametrize(
    "cells", [["a, b", "b, c"], ["a;b", "b"], ["['a', 'b']", "[]"], [["a", "b"], None]]
)
def test_other_ways_to_write_a_list(cells):
    assert {"a", "b"} <= entities(cells) <= {"a", "b", "c"}


def test_a_comma_inside_a_value_is_no_list():
    assert entities(["Portland, OR", "Salem, OR"]) == {"Portland, OR", "Salem, OR"}


def test_marks_for_no_value_and_index_columns_make_no_entities():
    text = ",Unnamed: 0,sku,shop\n0,0,NA,N/A\n1,1,b,-\n2,2,c,null\n3,3,d,#REF!\n4,4,e,x\n"
    shops = sheet(text)
    assert facts(shops) == [("e", "shop=x")]
    assert list(shops.ids) == ["NA", "b", "c", "d", "e"]


@pytest.mark.parametrize("spelling", ["{}.5", "{},5", "${}.50", "{},50 €"])
def test_numbers_go_in_bins_named_by_their_range(spelling):
    prices = [spelling.format(n) for n in range(16)]
    assert entities(prices) == {"0.5 to 3.5", "4.5 to 7.5", "8.5 to 11.5", "12.5 to 15.5"}


def test_dates_go_in_bins():
    days = pd.date_range("2024-01-10", periods=12)
    expected = {"2024-01-10 to 2024-01-15", "2024-01-16 to 2024-01-21"}
    for cells in (days, days.strftime("%d/%m/%Y"), days.strftime("%b %d, %Y")):
        assert entities(cells, kinds={"x": "bins:2"}) == expected


def test_few_numbers_and_codes_stay_as_they_are():
    assert entities([1995.0, 1996.0, None] * 9) == {"1995", "1996"}
    assert entities(list(range(15)) * 2, "brand_id") == set(map(str, range(15)))
    assert entities(["01", "1"] * 2) == {"01", "1"}


def test_a_word_among_numbers_is_kept_and_reported():
    with notes.recording() as noted:
        assert "on request" in entities([*map(str, range(20)), "on request"])
    assert "row 21: 'on request'" in noted.warnings[0]


def test_values_that_join_nothing_are_a_label_or_left_out():
    numbers = pd.Series(range(30)).astype(str)
    frame = pd.DataFrame({"sku": numbers, "Titel": "Das Buch " + numbers, "url": "x/" + numbers})
    books = read_attributes(frame)
    assert books.triples.empty
    assert books.labels["3"] == "Das Buch 3"


def test_every_choice_can_be_overridden():
    kinds = {"code": "id", "TITLE": "category", "sku": "label", "tags": "list:/", "size": "ignore"}
    items = sheet("sku,code,title,tags,size\ns,c,A|B,x/y,3\n", kinds=kinds)
    assert facts(items) == [("c", "tags=x"), ("c", "tags=y"), ("c", "title=A|B")]
    assert items.labels == {"c": "s"}
    with pytest.raises(UsageError, match="Unknown kind"):
        sheet("sku,size\na,3\n", kinds={"size": "bucket"})
    with pytest.raises(DataError, match="no 'sise'"):
        sheet("sku,size\na,3\n", kinds={"sise": "bins"})


@pytest.mark.parametrize(
    ("text", "relation"),
    [
        ("id,kind,sku\n1,book,a\n", "kind"),
        ("Art,Nummer\nbook,a\n", "art"),
        ("a,shoes\n", "column 2"),
    ],
)
def test_known_ids_find_their_column(text, relation):
    items = sheet(text, known_ids=["a"])
    assert list(items.ids) == ["a"]
    assert relation in set(items.triples["relation"])


@pytest.mark.parametrize("ids", [["x", "y"], [20, 10]])
def test_an_unnamed_index_may_hold_the_ids(ids):
    frame = pd.DataFrame({"title": ["Up", "It"], "genre": "Drama"}, index=ids)
    found = read_attributes(frame, known_ids=list(map(str, ids)))
    assert found.labels == {str(ids[0]): "Up", str(ids[1]): "It"}
    assert set(found.triples["tail"]) == {"genre=Drama"}


def test_row_numbers_and_titles_give_way_to_a_column_of_ids():
    text = "index,id,title,genre\n0,1,Up,Drama\n1,7,It,Drama\n"
    for known in ([], ["0", "1"]):
        assert sheet(text, known_ids=known).labels == {"1": "Up", "7": "It"}


@pytest.mark.parametrize(
    "cells",
    [
        ["Action;Comedy", "Drama"],
        ["[{'id': 1, 'name': 'Action'}, {'name': 'Comedy'}]", '[{"name": "Drama", "id": 3}]'],
        [[{"name": "Action"}, {"name": "Comedy"}], [{"name": "Drama"}]],
    ],
)
def test_short_lists_and_lists_of_records(cells):
    assert entities(cells) == {"Action", "Comedy", "Drama"}


def test_a_known_id_keeps_the_first_row_of_a_sheet_without_a_header():
    assert list(sheet("hat,red\ns1,blue\ns2,tan\n", known_ids=["hat"]).ids) == ["hat", "s1", "s2"]
