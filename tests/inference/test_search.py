import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import UnknownId
from kgrec_dpao.inference.search import Search

TITLES = [  # the most popular first
    "Supper Club (1980)",
    "Dressing Up (1999)",
    "Upper Deck (2001)",
    "Up (2009)",
    "Lantern Returns, The (2003)",
    "Lantern, The (1999)",
    "Étrangers, Les (1998)",
    "Nine (a.k.a. Ni9e) (1995)",
    "Cook's Tour & Back (2000)",
    "東京の夜",
]


@pytest.fixture(scope="module")
def ckg():
    pairs = [(f"u{user}", f"m{item}") for item in range(10) for user in range(12 - item)]
    items = pd.DataFrame({"item": [f"m{n}" for n in range(10)], "title": TITLES})
    return kg.build_ckg(pd.DataFrame(pairs, columns=["user", "item"]), items, split="none")


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("Up", [3, 1, 2, 0]),
        ("The Lantern", [5, 4]),
        ("lantern 2003", [4]),
        ("the lantren", [5, 4]),
        ("les etrangers", [6]),
        ("ni9e", [7]),
        ("cooks tour and back", [8]),
        ("京の", [9]),
        ("M7", [7]),
        ("", [0, 1, 2, 3]),
        (".*(", []),
        ("z" * 10_000, []),
    ],
    ids=lambda value: str(value)[:20],
)
def test_titles_are_found_as_people_type_them(ckg, typed, found):
    assert [ckg.items[item] for item in Search(ckg).items(typed, 4)] == [f"m{n}" for n in found]


def test_the_command_and_an_unknown_id_lead_to_ids(ckg, answer):
    run = kg.train(ckg, "itemknn")
    run.save("run")
    assert answer("search", "run", "up")["items"][0] == {"item": "m3", "label": "Up (2009)"}
    assert [row["user"] for row in answer("search", "run", "U1", "--users")["users"]] == [
        "u1",
        "u10",
        "u11",
    ]
    with pytest.raises(UnknownId, match="'m5' for Lantern, The"):
        run.similar("The Lantern")


def test_well_known_films(shared_data):
    ckg = kg.build_ckg(source=shared_data / "ml-latest-small", titles_as_text=False)
    search = Search(ckg)
    for typed, title in [
        ("The Matrix", "Matrix, The (1999)"),
        ("Les Miserables", "Misérables, Les"),
        ("Up", "Up (2009)"),
    ]:
        assert ckg.item_labels[search.items(typed, 1)[0]].startswith(title)
