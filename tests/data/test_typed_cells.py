"""A cell means the same whichever type or spelling a program saved it in."""

from decimal import Decimal
from uuid import UUID

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kgrec_dpao as kg
from kgrec_dpao.data.io.dates import parse_dates
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.builders import read_attributes, write_recbole


def workbook(*rows, formats=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, number_format in formats:
        book.active[cell].number_format = number_format
    book.save("book.xlsx")
    return "book.xlsx"


@pytest.mark.parametrize("column", ["brand", "category", "store", "brand_code", "maker"])
def test_spellings_of_a_value_are_one_whatever_the_column_is_called(column):
    cells = ["Oak Lane", "OAK LANE", "Oak Lane", "oak lane.", "Oak_Lane", "Elm"]
    triples = read_attributes(pd.DataFrame({"sku": list("abcdef"), column: cells})).triples
    assert set(triples["tail"]) == {f"{column}=Oak Lane", f"{column}=Elm"}


def test_measures_are_not_taken_for_lists(read):
    assert not read(items="sku,pack\na,8 IN/22 OZ\nb,22 OZ\nc,8 IN\nd,1/2 GAL\n").warnings


def test_generated_ids_keep_their_case():
    items = pd.DataFrame({"sku": list("abc"), "maker_id": ["a0Xb", "a0xB", "a0Xb"]})
    assert read_attributes(items).triples["tail"].nunique() == 2


def test_parquet_s_decimals_bytes_and_infinities(read):
    ids = [UUID(int=2**127 + n) for n in range(2)]
    columns = {
        "user": pa.array([Decimal(0), Decimal(10**27 + 10)], pa.decimal128(38, 10)),
        "item": [one.bytes for one in ids],
        "expires": pa.array([2**63 - 1, 0], pa.timestamp("us")),
        "last": pa.array([2**31 - 1, 0], pa.date32()),
    }
    pq.write_table(pa.table(columns), "log.parquet")
    assert read("log.parquet").pairs == [["0", str(ids[0])], [str(10**27 + 10), str(ids[1])]]


def test_a_workbook_s_ids_are_read_as_shown(read):
    formats = [("B2", "00000"), ("B3", '"A-"000'), ("B4", "00\\-00"), ("B5", "0.00")]
    book = workbook(["user", "item"], ["u", 7], ["u", 7], ["u", 12345], ["u", 7], formats=formats)
    assert [item for _, item in read(book).pairs] == ["00007", "A-007", "123-45", "7"]


@pytest.mark.parametrize("first", [1234567890123456789, 1234567890123450])
def test_ids_that_a_workbook_rounded_are_bad_rows(read, first):
    book = workbook(["user", "item"], [first, "a"], [first, "b"], [5, "b"])
    with pytest.raises(DataError, match=r"row 2: the user id .* is a rounded number"):
        read(book)
    assert read(book, skip_bad_rows=True).pairs == [["5", "b"]]


def test_a_formula_without_a_value_stops_the_build_only_where_it_is_read(read):
    assert read(workbook(["user", "item", "order check"], ["u", "a", "=1+1"])).pairs == [["u", "a"]]
    with pytest.raises(DataError, match=r"row 3: 'price' holds a formula"):
        read(items=workbook(["sku", "price"], ["a", 4], ["b", "=B2*2"]))


def test_the_apostrophe_of_an_export_is_no_part_of_an_id(read):
    assert read("user,item\n'@ann,'-X1\n'tis,''=a\n").pairs == [["@ann", "-X1"], ["'tis", "'=a"]]


@pytest.mark.parametrize(
    ("zone", "hour"), [("Etc/GMT+5", 17), ("Etc/GMT-3", 9), ("America/Port-au-Prince", 17)]
)
def test_zones_with_signs_in_their_names(zone, hour):
    assert parse_dates(pd.Series([f"2024-01-02 12:00 {zone}"]), None)[0].hour == hour


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("CREATION_TIMESTAMP", [1704067200, 1706745600]),
        ("addedAt", [1704067200000, 1706745600000]),
        ("released", [45292, 45323]),
        ("launch date", [20240101, 20240201]),
    ],
)
def test_numbers_under_the_name_of_a_date_are_dates(column, cells):
    items = pd.DataFrame({"sku": ["a", "b"], column: cells, "views": [45292, 45323]})
    values = [tail.partition("=")[2] for tail in read_attributes(items).triples["tail"]]
    assert values == ["2024-01-01", "2024-02-01", "45292", "45323"]


def test_filters_read_rdf_s_literals(file):
    log = pd.DataFrame({"user": list("uvvv"), "item": list("aabc")})
    facts = file('<b> <price> 9.5; <colour> "red" . <c> <price> 30; <colour> "blue"@en .', "f.ttl")
    run = kg.train(kg.build_ckg(log, triples=facts, split="none"), "pop")
    assert run.recommend(["u"], where="price<10")["item"].tolist() == ["b"]
    assert run.recommend(["u"], where="colour=blue")["item"].tolist() == ["c"]


def test_recbole_can_read_every_exported_id():
    log = pd.DataFrame({"user": ["NA", "NA_", "null"], "item": ["a", "None", "a"]})
    write_recbole(kg.build_ckg(log, split="none"), "out")
    rows = pd.read_csv("out/out.train.inter", sep="\t", dtype=str).dropna()
    assert (len(rows), rows.iloc[:, 0].nunique()) == (3, 3)
