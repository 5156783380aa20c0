import gzip
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from kgrec_dpao import build_ckg
from kgrec_dpao.data import limits
from kgrec_dpao.errors import DataError

KGAT = {
    "train.txt": "0 0 1\n1 1\n2\n",
    "test.txt": "1 0 0\n",
    "kg_final.txt": "0 0 2\n1 0 3\n1 0 4\n",
    "user_list.txt": "org_id remap_id\nzed 0\nann 1\nbo 2\n",
    "item_list.txt": "org_id remap_id freebase_id\nb 0 m.b\na 1 m.a\nc 5 m.c\n",
    "entity_list.txt": 'org_id remap_id\nm.b 0\nm.a 1\n"New York 2\n 3\nArea 51 4\nm.c 5\n',
    "relation_list.txt": "org_id remap_id\nin 0\n",
}


def folder(files, encoding="utf-8"):
    Path("raw").mkdir(exist_ok=True)
    for name, text in files.items():
        Path("raw", name).write_bytes(text.encode(encoding))
    return "raw"


def test_kgat_numbers_become_their_original_ids():
    ckg = build_ckg(source=folder(KGAT))
    assert (list(ckg.users), list(ckg.items)) == (["ann", "zed"], ["a", "b", "c"])
    assert list(ckg.entities) == ['"New York', "#3", "Area 51"]
    assert ckg.test.tolist() == [[0, 1]]
    assert ckg.triples.tolist() == [[2, 0, 6], [2, 0, 7], [3, 0, 5]]


def test_an_item_list_whose_last_columns_run_together():
    listing = "org_id remap_id freebase_id\nb 0b\n7a 17a\n"
    assert list(build_ckg(source=folder(KGAT | {"item_list.txt": listing})).items) == ["7a", "b"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_test_lines_without_items_are_counted(line_end):
    files = {"train.txt": "0 0\n1 1\n2 0\n", "test.txt": "0 1\n1 \n2\n\n".replace("\n", line_end)}
    ckg = build_ckg(source=folder(files))
    assert ckg.test.tolist() == [[0, 1]]
    assert ckg.provenance["dropped"] == {"users with no item in test.txt": 2}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("train.txt", "0 1\n\n1 x\n", "line 3: expected a user's number"),
        ("train.txt", "0 1\n1 9\n", "line 2: 9 is not in item_list.txt"),
        ("kg_final.txt", "0 0 2\n1 0\n", "line 2: expected three numbers"),
        ("user_list.txt", "org_id remap_id\nann 0\nbo 0\n", "line 3: expected a number that"),
        ("test.txt", "", "is empty"),
    ],
)
def test_a_malformed_line_is_named(name, text, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        build_ckg(source=folder(KGAT | {name: text}))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_builds_like_its_folder(kind):
    expected = build_ckg(source=folder(KGAT)).fingerprint
    assert build_ckg(source=shutil.make_archive("set", kind, ".", "raw")).fingerprint == expected


@pytest.mark.parametrize(
    ("files", "entities"),
    [
        (
            {
                "x.inter": "user_id:token\titem_id:token\n1\t2\n",
                "x.item": "item_id:token\tname:token_seq\tclass:token_seq\n2\tAmélie\tArt Comedy\n",
            },
            ["class=Art", "class=Comedy"],
        ),
        ({"ratings_final.txt": "1\t2\t1\n3\t2\t0\n", "kg_final.txt": "2\t0\t9\n"}, ["9"]),
        (
            {
                "user_artists.dat": "userID\tartistID\tweight\n1\t2\t30\n",
                "item_index2entity_id.txt": "2\t0\n",
                "kg.txt": "0\tmusic.origin\t2\n",
            },
            ["2"],
        ),
        (
            {"ratings.dat": "1::2::5::978300760\n", "movies.dat": "2::Amélie::Art|Comedy\n"},
            ["genres=Art", "genres=Comedy"],
        ),
        (
            {"u.data": "1\t2\t5\t8\n", "u.item": "2|Amélie|01-Jan-1995||x|0|1" + "|0" * 17 + "\n"},
            ["genres=Action", "released=1995-01-01"],
        ),
    ],
    ids=["recbole", "kgcn", "kgcn-raw", "ml-1m", "ml-100k"],
)
def test_other_layouts(files, entities):
    ckg = build_ckg(source=folder(files, "utf-8" if "x.item" in files else "latin-1"))
    assert (list(ckg.users), list(ckg.items), list(ckg.entities)) == (["1"], ["2"], entities)
    assert ckg.item_labels in (None, ("Amélie",))


def test_an_unknown_layout_says_what_is_needed():
    with pytest.raises(DataError, match=r"no known layout.*train\.txt.*interactions="):
        build_ckg(source=folder({"notes.txt": "x"}))


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    for name in ("../escaped.txt", str(tmp_path / "escaped.txt")):
        with zipfile.ZipFile("set.zip", "w") as archive:
            archive.writestr(name, "x")
        with pytest.raises(DataError, match="lies outside"):
            build_ckg(source="set.zip")
    assert not (tmp_path / "escaped.txt").exists()


def test_a_link_in_an_archive_is_not_followed(tmp_path):
    link = tarfile.TarInfo("train.txt")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / folder(KGAT) / "train.txt")
    with tarfile.open("set.tar", "w") as archive:
        archive.addfile(link)
    with pytest.raises(DataError, match="no known layout"):
        build_ckg(source="set.tar")


def test_expansion_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE_BYTES", 1000)
    Path("orders.csv.gz").write_bytes(gzip.compress(bytes(2**22)))
    with pytest.raises(DataError, match="bytes when unpacked"):
        build_ckg("orders.csv.gz")
