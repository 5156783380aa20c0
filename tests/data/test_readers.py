import bz2
import gzip
import io
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.ids import as_ids
from kgrec_dpao.data.io import delimited
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.builders import read_interactions, read_links, read_triples

CLEAN = "user,item,rating\nann,007,4.5\nZoë,NA,3\nbo,7.0,1\n"
ROWS = [["ann", "007", 4.5], ["Zoë", "NA", 3.0], ["bo", "7.0", 1.0]]


def saved(content, name="orders.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def rows(table):
    return table.to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "::"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        CLEAN.replace("ë", "e\u0308"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("4.5", "4,5"),
        "Orders, by user\nCustomer,All\n\n" + CLEAN,
        CLEAN + "Total,,8.5\n",
        CLEAN + ",Total,$8.5\n",
        CLEAN + "\n(3 rows affected)\n",
        "# exported, today\n" + CLEAN + "# end\n",
        CLEAN.replace("rating\n", "rating\n----,----,----\n"),
        CLEAN.replace(",", " | ").replace("rating\n", "rating\n----+----+----\n") + "(3 rows)\n",
        "|user|item|rating|\n|---|---|---|\n|ann|007|4.5|\n|Zoë|NA|3|\n|bo|7.0|1|\n",
        CLEAN.replace(",", "\t").replace("ann", '"ann" '),
        CLEAN.replace("007", "007\0\0"),
        'user\titem\trating\tnote\nann\t007\t4.5\t"Al\nZoë\tNA\t3\t\nbo\t7.0\t1\t12" vinyl\n',
        'user\titem\trating\tnote\n"ann"\t007\t4.5\t"a\nb"\nZoë\tNA\t3\t\nbo\t7.0\t1\t\n',
        CLEAN.replace("bo,", "user,item,rating\nbo,"),
        'RATING,note,Product ID,Customer-ID\n4.5, "a, b",007,ann\n3,"c\nd",NA,Zoë\n1,,7.0,bo',
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(text):
    assert rows(read_interactions(saved(text), with_rating=True)) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac_roman", "UTF8"])
def test_a_named_encoding_reads_like_utf_8(encoding):
    text = CLEAN.replace(",", "\t").replace("\n", "\r\n").replace("ann", '"ann"')
    path = saved(gzip.compress(text.encode(encoding)), "orders.txt.gz")
    assert rows(read_interactions(path, with_rating=True, encoding=encoding)) == ROWS


def test_an_unknown_encoding_is_refused():
    with pytest.raises(UsageError, match="cp1252"):
        read_interactions(saved(CLEAN), encoding="windows")


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("2024-01-02", [pd.Timestamp("2024-01-02")]),
        ("4,2024-01-02", [4, pd.Timestamp("2024-01-02")]),
        ("2024-01-02,4", [4, pd.Timestamp("2024-01-02")]),
        ("1341100800", [1341100800]),
    ],
)
def test_without_a_header_times_are_told_from_ratings(rest, expected):
    path = saved(f"ann,hat,{rest}\nann,cap,{rest}\n")
    table = read_interactions(path, with_rating=None, with_time=True)
    assert rows(table)[0] == ["ann", "hat", *expected]


@pytest.mark.parametrize("header", ["Kunde,Artikel", "0,1"])
def test_a_header_of_unknown_names_is_no_interaction(header):
    path = saved(f"{header}\nu1,10\nu2,20\n")
    assert rows(read_interactions(path, user_col=1, item_col=2)) == [["u1", "10"], ["u2", "20"]]


def test_a_date_and_a_time_of_day_in_two_columns_are_one_moment():
    path = saved("user,item,Order Date,Order Time\nu,a,2024-01-02,1:30 PM\nu,b,2024-01-02,09:00\n")
    times = read_interactions(path, with_time=True)["time"].tolist()
    assert times == [pd.Timestamp("2024-01-02 13:30"), pd.Timestamp("2024-01-02 09:00")]


def test_a_frame_with_any_index_and_types():
    columns = {"user": pd.Categorical([3, 1]), "item": pd.array([1, 2]), "rating": [True, False]}
    table = read_interactions(pd.DataFrame(columns, index=[7, 7]), with_rating=True)
    assert rows(table) == [["3", "1", 1], ["1", "2", 0]]


def test_every_format_reads_alike():
    frame = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
    frame.to_parquet("a.parquet")
    frame.to_excel("a.xlsx", startrow=2, startcol=1, index=False)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
        archive.writestr("__MACOSX/._a.csv", "")
    packed = (
        saved(gzip.compress(CLEAN.encode()), "a.DAT.GZ"),
        saved(bz2.compress(CLEAN.encode()), "a.bz2"),
    )
    for source in (frame, frame.set_index("user"), "a.parquet", "a.xlsx", "a.zip", *packed):
        assert rows(read_interactions(source, with_rating=True)) == ROWS


def test_a_workbook_gives_its_one_fitting_sheet_or_asks():
    with pd.ExcelWriter("shop.xlsx") as book:
        pd.DataFrame({"About": ["text"]}).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame({"user": [1], "item": [2]}).to_excel(book, sheet_name="May", index=False)
    assert rows(read_interactions("shop.xlsx")) == [["1", "2"]]
    with pd.ExcelWriter("shop.xlsx", mode="a") as book:
        pd.DataFrame({"user": [3], "item": [4]}).to_excel(book, sheet_name="June", index=False)
    with pytest.raises(DataError, match="choose one"):
        read_interactions("shop.xlsx")
    assert rows(read_interactions("shop.xlsx#june")) == [["3", "4"]]


def test_a_merged_cell_holds_for_each_of_its_rows():
    book = openpyxl.Workbook()
    for row in (["Orders"], ["user", "item"], ["ann", "hat"], [None, "cap"], ["bo", "hat"]):
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("A3:A4")
    book.save("a.xlsx")
    assert rows(read_interactions("a.xlsx")) == [["ann", "hat"], ["ann", "cap"], ["bo", "hat"]]


@pytest.mark.parametrize("first", ["null,country,nan", "hat,made_in,Peru"])
def test_a_first_triple_without_digits_is_no_header(first):
    assert rows(read_triples(saved(f"{first}\n007,by,d\n7,by,d\n")))[0] == first.split(",")


def test_typed_ids_read_as_a_person_would_write_them():
    frame = pd.DataFrame({"user": [2**62 + 1, 5, 5], "item": [7.0, 1e9, 7.5]})
    assert rows(read_interactions(frame)) == [
        [str(2**62 + 1), "7"],
        ["5", "1000000000"],
        ["5", "7.5"],
    ]


@pytest.mark.parametrize(
    "header", ["userId,movieId", "USER_ID,sku", "customer id,product_id", "Email,Lineitem sku"]
)
def test_headers_are_recognised_and_reported(header):
    with notes.recording() as noted:
        assert rows(read_interactions(saved(f"id,{header}\n1,u,i\n"))) == [["u", "i"]]
    assert all(repr(name) in noted.choices[0] for name in header.split(","))


def test_a_first_row_that_is_plainly_data_needs_no_header():
    assert rows(read_interactions(saved("ann,sku-1\nbo,sku-2\n")))[0] == ["ann", "sku-1"]
    assert rows(read_interactions(saved("ann x 4.5 99\n"), with_rating=True)) == [["ann", "x", 4.5]]
    with pytest.raises(DataError, match="user_col="):
        read_interactions(saved("col1,col2\nu1,i1\n"))


def test_columns_can_be_chosen_by_name_or_position():
    assert rows(read_interactions(saved("Who,What\nu,i\n"), user_col="who", item_col="WHAT")) == [
        ["u", "i"]
    ]
    assert rows(read_interactions(saved("i,x\nj,y\n"), user_col=2, item_col=1)) == [
        ["x", "i"],
        ["y", "j"],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("who,what\nu,i\n", "no recognisable user column.*'who', 'what'.*user_col="),
        ("user,sku,product_id\nu,a,b\n", "'sku' or 'product_id'.*item_col="),
        ('Title\n\nuser,item,note\nu,a,"x\ny"\n\nv,,z\n', "line 7: the item id is empty"),
        ("user,item\nu,a\nv\n", "line 3: the item id is empty"),
        ("user,item\nu,a,b\nv,c\n", "line 2: more cells"),
        ("user,item\n" + "u,a\n" * 200 + "v,a,b,c,d\n", "line 202: more cells"),
        ('user,item\nu,a\nv,"b\nw,c\n', "line 3: a quote opens"),
        ('user,item\nu,"a\nv,b"\n', "line 2: the item id holds a line break"),
        ("2024-01-02,7,12\n2024-01-03,8,13\n", "no recognisable user column"),
        ("user,item\n", "no rows"),
        ("\n", "is empty"),
        ("user,item\nZoë,a\n".encode("cp1252"), "line 2: not UTF-8.*encoding="),
        ("user,item\nann,a\n".encode("utf-16-le"), "line 1: not UTF-8.*utf-16"),
        ('user,item,note\nu,a,"Al\nv,b,\nw,c,12" vinyl\n', "line 2: a quote opens.*line 4"),
    ],
)
def test_a_bad_file_is_named_with_line_and_cause(content, message):
    with pytest.raises(DataError, match=f"orders.csv.*{message}"):
        read_interactions(saved(content))


@pytest.mark.parametrize("position", range(100, 104))
def test_a_long_row_is_caught_wherever_a_chunk_starts(monkeypatch, position):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 12)
    with pytest.raises(DataError, match=f"line {position + 2}: more cells"):
        read_interactions(saved("user,item\n" + "u,a\n" * position + "v,a,b,c\nw,a\n"))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.zip", "a.xls", "a.pkl"])
def test_a_file_that_is_not_what_its_name_says_is_refused(name):
    with pytest.raises(DataError, match=name):
        read_interactions(saved(CLEAN, name))


def test_a_url_is_only_a_missing_file():
    with pytest.raises(DataError, match="does not exist"):
        read_interactions("http://127.0.0.1:1/orders.csv")


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_FILE_BYTES"])
def test_input_past_a_limit_is_refused(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(DataError, match="past the limit of 2"):
        read_interactions(saved(CLEAN))


def timed(*cells, **options):
    text = "user;item;date\n" + "".join(f"u;i;{cell}\n" for cell in cells)
    return read_interactions(saved(text), with_time=True, **options)["time"].tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-02-01", "2024-01-31"),
        ("01/02/2024", "31/01/2024"),
        ("2/1/24", "1/31/24"),
        ("01.02.2024", "31.01.2024"),
        ("1 Feb 2024", "January 31, 2024"),
        ("2024/02/01", "1/31/2024 12:00 AM"),
        ("2024-02-01T01:00:00+01:00", "2024-01-31T00:00:00Z"),
    ],
)
def test_dates_in_any_spelling(cells):
    assert timed(*cells) == [pd.Timestamp("2024-02-01"), pd.Timestamp("2024-01-31")]


def test_the_month_follows_a_leading_year_whatever_the_order():
    times = timed("2024/01/02 1:00 PM", "01/02/2024", date_order="dmy")
    assert times == [pd.Timestamp("2024-01-02 13:00"), pd.Timestamp("2024-02-01")]


def test_an_ambiguous_date_is_not_guessed():
    with pytest.raises(DataError, match=r"line 3.*'01/02/2024'.*date_order="):
        timed("05/05/2024", "01/02/2024")
    assert timed("01/02/2024", date_order="dmy") == [pd.Timestamp("2024-02-01")]
    assert timed("01/02/2024", date_order="mdy") == [pd.Timestamp("2024-01-02")]


def test_a_bad_time_or_rating_matters_only_when_it_is_used():
    name = saved("user,item,rating,time\nu,a,1,2024-01-01\nu,b,good,today\n")
    assert len(read_interactions(name)) == 2
    with pytest.raises(DataError, match="line 3: the rating 'good'"):
        read_interactions(name, with_rating=True)
    with pytest.raises(DataError, match="line 3: the time 'today'"):
        read_interactions(name, with_time=True)


@pytest.mark.parametrize(
    "text",
    [
        "a,by,d\nnull,country,nan\n",
        "a by d\nnull country nan\n",
        "Tail\tHead\tweight\tRelation\nd\ta\t1\tby\nnan\tnull\t1\tcountry\n",
        "subject,predicate,object\na,by,d\nnull,country,nan\n",
        ":START_ID,:END_ID,:TYPE\na,d,by\nnull,nan,country\n",
        "source,target,label\na,d,by\nnull,nan,country\n",
        "e1,e2,relation\na,d,by\nnull,nan,country\n",
        "0,1,2\na,by,d\nnull,country,nan\n",
        ",0,1,2\n0,a,by,d\n1,null,country,nan\n",
        "thing,relation,other\na,by,d\nnull,country,nan\n",
    ],
)
def test_triples_with_or_without_a_header(text):
    assert rows(read_triples(saved(text))) == [["a", "by", "d"], ["null", "country", "nan"]]


@pytest.mark.parametrize("text", ["a\tQ1\n", "entity_id,item_id\nQ1,a\n,b\n", "sku,code\na,Q1\n"])
def test_links_with_or_without_a_header(text):
    assert rows(read_links(saved(text))) == [["a", "Q1"]]


@pytest.mark.parametrize(
    "text",
    [
        "book\tQ1\nhat\tQ2\n",
        "ours,theirs\nbook,Q1\nhat,Q2\n",
        "id,title,qid\nbook,A,Q1\nhat,B,Q2\n",
    ],
)
def test_links_keep_every_row_and_no_header(text):
    assert rows(read_links(saved(text))) == [["book", "Q1"], ["hat", "Q2"]]


def test_turtle_and_n_triples_agree():
    turtle = '@prefix : <x:> .\n:a :by [ :born "1950" ] .'
    lines = '_:someone <x:born> "1950" .\n<x:a> <x:by> _:someone .\n'
    expected = [["_:0", "x:born", '"1950"'], ["x:a", "x:by", "_:0"]]
    assert sorted(rows(read_triples(saved(turtle, "kg.ttl")))) == expected
    assert sorted(rows(read_triples(saved(gzip.compress(lines.encode()), "kg.nt.gz")))) == expected
    with pytest.raises(DataError, match=r"kg\.nt, line 3"):
        read_triples(saved(lines + "<x:a> by <x:b> .\n", "kg.nt"))


_IDS = st.text("ab07 ,;|\t\"'é#", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(st.lists(st.tuples(_IDS, _IDS), min_size=1, max_size=8), st.sampled_from(",;\t|"))
def test_any_ids_survive_any_separator(tmp_path_factory, pairs, separator):
    text = io.StringIO()
    pd.DataFrame(pairs, columns=["user", "item"]).to_csv(text, sep=separator, index=False)
    path = saved(text.getvalue(), tmp_path_factory.mktemp("ids") / "orders.csv")
    assert rows(read_interactions(path)) == list(map(list, pairs))


@given(st.lists(st.sampled_from(["a", " a", "b", "é", "e\u0308", "", None])), st.integers(0, 3))
def test_categorical_ids_equal_those_of_plain_text(cells, n_dropped):
    text = pd.Series(cells, dtype="str")
    quick, plain = as_ids(text.astype("category")[n_dropped:]), as_ids(text[n_dropped:])
    pd.testing.assert_series_equal(quick, plain)
