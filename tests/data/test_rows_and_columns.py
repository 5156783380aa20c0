"""Exports whose rows or columns are not what a first glance suggests."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from kgrec_dpao import build_ckg
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.builders import read_interactions, read_triples

PAIRS = [["u", "a"], ["u", "b"], ["v", "b"]]


def test_guests_are_counted_whether_refused_or_skipped(read):
    text = "customer,sku,qty\n7,a,1\n,b,2\n8,,1\n,c,1\n9,a,3,oops\n8,b,4\n"
    with pytest.raises(DataError, match=r"line 3.*Rows without a user: 2 of 6.*skip_bad_rows=True"):
        read(text.replace(",oops", ""))
    result = read(text, skip_bad_rows=True)
    assert result.log.to_numpy().tolist() == [["7", "a", 1], ["8", "b", 4]]
    assert list(result.log["item"].cat.categories) == ["a", "b"]
    assert result.noted.dropped == {
        "rows with too many cells": 1,
        "rows without a user": 2,
        "rows without an item": 1,
    }


def test_an_unreadable_time_is_a_bad_row(read):
    text = "user,item,ts\nu,a,1700000000000000001\nu,b,?\nu,c,1700000000000000002\n"
    with pytest.raises(DataError, match="line 3"):
        read(text)
    times = read(text, needs_time=True, skip_bad_rows=True).log["time"]
    assert times.astype("int64").tolist() == [1700000000000000001, 1700000000000000002]


@pytest.mark.parametrize(
    ("name", "cells"), [("Quantity", (2, -1)), ("label", (1, 0)), ("is_click", ("true", "false"))]
)
def test_a_return_or_a_zero_label_is_no_positive(file, name, cells):
    ckg = build_ckg(file(f"user,item,{name}\nu,a,{cells[0]}\nu,b,{cells[1]}\n"), split="none")
    assert list(ckg.items.ids(ckg.train[:, 1])) == ["a"]


def test_a_poor_join_is_counted_from_the_side_of_the_log(read):
    warnings = read(items="sku,kind\na,x\ny,x\nz,x\n").warnings
    assert "1 of the 3 items" in warnings
    assert "'sku'" in warnings
    assert "item_attrs={'COLUMN': 'id'}" in warnings


@pytest.mark.parametrize("key", ["legacy_id", "Artikel"])
def test_the_key_is_the_column_that_joins(read, key):
    result = read(items=f"item_id,{key},kind\na,b,x\np,c,y\nq,a,z\n")
    assert ("a", "kind", "kind=z") in result.triples


def test_the_items_table_settles_the_item_column_of_the_log(read):
    result = read("user,product_id,sku\nu,1,a\nv,2,b\n", items="code,kind\na,x\nb,x\n")
    assert result.pairs == [["u", "a"], ["v", "b"]]


@pytest.mark.parametrize(
    "cells", [("N1 N2 N3", "N2 N4"), ("[1, 2, 3]", "[2, 4]"), ("1|2|3", "2|4")]
)
def test_a_history_in_one_cell_is_several_items(read, cells):
    result = read("user;item\nu;{}\nv;{}\n".format(*cells))
    assert [(user, item[-1]) for user, item in result.pairs] == [
        *zip("uuuvv", "12324", strict=True)
    ]


def test_a_basket_of_words_asks_and_a_title_does_not(read):
    text = 'user,item\nu,"milk,tea"\nv,"tea,jam"\n'
    assert "item_sep=','" in read(text).warnings
    assert len(read(text, item_sep=",").pairs) == 4
    assert not read(text, item_sep="none").warnings
    assert not read("user,item\nu,Toy Story\nv,Love Story\nw,Story Time\n").warnings


def test_long_form_gives_a_relation_for_each_property(read):
    text = "ts,sku,attribute,value\n1,a,shelf,1\n1,a,fresh,1\n2,b,shelf,7\n2,b,fresh,0\n"
    assert read(items=text).tails == {"shelf=1", "shelf=7", "fresh=1", "fresh=0"}
    assert read(items=text, item_attrs={"fresh": "ignore"}).tails == {"shelf=1", "shelf=7"}
    named = {"k": "property", "v": "value"}
    assert read(items="sku,k,v\na,size,L\n", item_attrs=named).triples == {("a", "size", "size=L")}


def test_neo4j_id_spaces_keep_equal_numbers_apart(read):
    result = read("user,item\nu,1\nu,2\n", triples=":START_ID(Film),:END_ID(Tag),:TYPE\n1,2,HAS\n")
    assert result.triples == {("1", "HAS", "Tag:2")}


@pytest.mark.parametrize("index", [None, ["ann", "bo", "cy"], pd.Index([7, 8, 9], name="user")])
def test_a_matrix_is_refused(index):
    matrix = pd.DataFrame([[5, 0, 3], [4, 2, 0], [1, 1, 5]], index)
    with pytest.raises(DataError, match="matrix"):
        read_interactions(matrix)
    matrix.to_csv("matrix.csv")
    with pytest.raises(DataError, match="matrix"):
        read_interactions("matrix.csv")


def test_a_frame_without_names_is_still_a_log():
    for rows in ([[196, 242, 3], [186, 302, 3]], [[1, 2, 5], [1, 3, 4], [2, 2, 1]]):
        assert len(read_interactions(pd.DataFrame(rows))) == len(rows)


def test_a_frame_of_arrow_types(read):
    frame = pd.DataFrame({"user": [1], "item": [2], "time": pd.to_datetime(["2024-01-02"])})
    assert read(frame.convert_dtypes(dtype_backend="pyarrow")).log.equals(read(frame).log)


def test_columns_that_differ_in_case_both_count(read):
    assert read(items="sku,Tag,tag\na,x,y\n").tails == {"tag=x", "tag=y"}


def test_tables_without_headers_share_no_relation(read):
    result = read(items="a,jazz\nb,folk\n", users="u,31\nv,45\n")
    assert {relation for _, relation, _ in result.triples} == {"column 2", "user column 2"}


RECORDS = [{"user": {"id": user}, "sku": item, "note": None} for user, item in PAIRS]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("a.txt", "\n".join(map(repr, RECORDS))),
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.ndjson.gz", gzip.compress("\r\n".join(map(json.dumps, RECORDS)).encode(), mtime=0)),
    ],
    ids=["lines", "python", "array", "packed"],
)
def test_json(read, file, name, text):
    assert read(file(text, name)).pairs == PAIRS


def test_json_keeps_large_ids_and_lists_and_names_a_bad_line(read, file):
    log = file('{"user": 9007199254740993, "item": "a"}\n{"user": null, "item": "b"}', "a.jsonl")
    items = file('{"sku": "a", "tags": ["x|y", "z"]}\n{"sku": "b"}\n', "b.jsonl")
    result = read(log, items=items, skip_bad_rows=True)
    assert (result.pairs, result.tails) == ([["9007199254740993", "a"]], {"tags=x|y", "tags=z"})
    with pytest.raises(DataError, match="line 2: not valid JSON"):
        read(file('{"user": 1, "item": 2}\n{"user": \n', "c.jsonl"))


@pytest.mark.parametrize("separator", ";,\t")
def test_quotes_escaped_with_backslashes(read, separator):
    text = '"sku";"title"\n"a";"A \\"Red\\"; Hat"\n"b";"C:\\temp"\n'.replace(
        '";"', f'"{separator}"'
    )
    assert read(items=text).inputs.labels == {"a": 'A "Red"; Hat', "b": "C:\\temp"}


def test_a_backslash_before_a_closing_quote_is_text(read):
    assert read(items='sku,title\na,"C:\\"\nb,"x"\n').inputs.labels == {"a": "C:\\", "b": "x"}


@pytest.mark.parametrize(
    "closing",
    ["Total,3 items,60", "TOTAL (3),,$60", "Summe,,60\nAverage,,20", "Total,All of it,60"],
)
def test_a_row_of_totals_is_no_item(read, closing):
    clean = "sku,name,price\na,Cup,10\nb,Total Recall,20\nc,Jug,30\n"
    result = read(items=f"{clean}{closing}\n")
    assert result.triples == read(items=clean).triples
    assert "line 5" in result.warnings


@pytest.mark.parametrize("header", ["\ufeffuser,item", '\ufeff"user","item"', "USER,Item"])
def test_exports_that_were_joined(read, header):
    assert read(f"\ufeffuser,item\nu,a\nu,b\n{header}\nv,b\n").pairs == PAIRS


def test_exports_that_were_joined_with_their_columns_in_another_order(read):
    with pytest.raises(DataError, match=r"line 3.*another order"):
        read("user,item\nu,a\nitem,user\nb,v\n")


def test_a_repeated_name_gets_a_warning(read):
    assert "user_col=" in read("user,item,user\n1,a,u\n2,b,v\n").warnings


@pytest.mark.parametrize("cell", ["4E+12", "1.23e+11", "9,78E+12"])
def test_a_rounded_id_is_a_bad_row(read, cell):
    log = f"user;item\nu;{cell}\nu;a\n"
    with pytest.raises(DataError, match=r"line 2.*rounded"):
        read(log)
    assert read(log, skip_bad_rows=True).pairs == [["u", "a"]]


def test_float_ids_too_large_to_be_exact_are_bad_rows(read):
    with pytest.raises(DataError, match="rounded"):
        read(pd.DataFrame({"user": np.float32([2**24 + 2]), "item": 1}))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "utf-8"])
def test_a_file_that_declares_its_encoding_keeps_it(read, encoding):
    log, items = "user,item\nu,thé\n".encode("cp1252"), "sku,by\nthé,Jürgen\n".encode(encoding)
    assert read(log, items=items, encoding="cp1252").triples == {("thé", "by", "by=Jürgen")}


def test_each_table_may_have_its_own_encoding(read, kgrec, file):
    log = file("user,item\nu,thé\n".encode("cp1252"))
    items = file("sku,by\nthé,Jürgen\n".encode("mac_roman"))
    for key in ("items", items):
        flags = "--interactions", log, "--items", items, "--encoding", "cp1252"
        result = kgrec("build-ckg", "--dataset", "a", *flags, "--encoding", f"{key}=mac_roman")
        assert "to 'Jürgen'" in result.stderr
    with pytest.raises(UsageError, match="no table of this build"):
        read(encoding={"itemz": "cp1252"})


@pytest.mark.parametrize("line", range(3))
def test_thousands_of_trailing_commas_add_no_column(read, line):
    lines = ["user,item", "u,a", "u,b", "v,b"]
    lines[line] += "," * 20_000
    result = read("\n".join(lines))
    assert result.pairs == PAIRS
    assert result.inputs.spec.tables["interactions"][0].names == ["user", "item"]


def test_rdf_literals_stay_as_spelled_and_quiet(file, caplog):
    typed = "^^<http://www.w3.org/2001/XMLSchema#integer>"
    triples = read_triples(file(f'<a> <n> "007"{typed}, "many"{typed}, 010, 1.50 .', "a.ttl"))
    assert triples["tail"].tolist()[:2] == ['"007"', '"many"']
    assert not [record for record in caplog.records if record.name.startswith("rdflib")]


def test_several_files_for_one_flag(kgrec, file, answer):
    logs = file("user,item\nu,a\nu,b\n"), file("sku;customer\nb;v\nc;v\n")
    sheets = file("sku,price\na,1.50\nb,2.50\n"), file("sku;Price;by\nc;2,50;Al\n")
    repeated = [f"--interactions={logs[0]}", "--interactions", logs[1], "--items", *sheets]
    report = answer("build-ckg", "--dataset", "a", *repeated)
    assert [report[key] for key in ("users", "items", "entities", "triples")] == [2, 3, 3, 4]
    spread = answer("build-ckg", "--interactions", *logs, "--dataset", "b", "--items", *sheets)
    assert spread["fingerprint"] == report["fingerprint"] == build_ckg(logs, sheets).fingerprint


def test_logs_that_differ_in_their_columns(read):
    logs = ["user,item,qty,date\nu,a,2,2024-01-02\n", "user,item\nv,b\n"]
    with pytest.raises(DataError, match="times of one kind"):
        read(logs)
    assert read(logs, time_col="none").log["weight"].fillna(-1).tolist() == [2, -1]
    mixed = read([logs[0], "user,item,ts\nv,b,1704240000\n"], needs_time=True)
    assert mixed.log["time"].tolist() == list(pd.to_datetime(["2024-01-02", "2024-01-03"]))


def test_build_ckg_shows_what_it_read(kgrec, file):
    log = file("shop,user,item,date\n1,u,a,2024-01-02\n2,v,b,2024-03-04\n")
    flags = "--interactions", log, "--items", file("sku,colour\na,red\n")
    shown = kgrec("build-ckg", "--dataset", "a", *flags).stderr
    for part in (
        "Ignored: 'shop'",
        "from 2024-01-02",
        "1 of the 2 items",
        "'colour' has 1",
        "'red'",
    ):
        assert part in shown
