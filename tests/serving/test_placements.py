"""Each placement is the same from the command, Python and a server without torch."""

import pytest

from tests.inference.support import grocer_run

CONTROLS = {"k": 4, "offset": 1, "reasons": True}
RULES = {"pin": ["soap-1@3"], "boost": ["brand=Brand B:2"], "reserve": ["category=Tea@4"]}
USER, CART = {"user": "user-1"}, {"cart": ["pasta-0", "milk-0"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    grocer_run("itemknn").save(folder := tmp_path_factory.mktemp("placements") / "run")
    return folder


@pytest.fixture(scope="module")
def server(serving, folder):
    with serving(folder) as client:
        yield client


def flags_of(asked):
    for name, values in asked.items():
        for value in values if isinstance(values, list) else [values]:
            flag = "-k" if name == "k" else f"--{name.replace('_', '-')}"
            yield from [flag, value][: 1 if value is True else 2]


@pytest.mark.parametrize(
    ("name", "key", "asked"),
    [
        ("recommend", "recommendations", USER | RULES),
        ("recommend", "recommendations", USER | {"placement": "buy-again"}),
        ("recommend", "recommendations", CART | RULES),
        ("recommend", "recommendations", USER | CART | {"placement": "new-for-you"}),
        ("similar", "similar", {"item": "tea-0"} | RULES),
        ("together", "together", {"item": "tea-0"} | USER | RULES),
        ("audience", "users", {"item": "tea-0", "include_buyers": True, "never": ["user-0"]}),
    ],
)
def test_all_three_agree(server, folder, answer, name, key, asked):
    asked = asked | CONTROLS
    rows = server.get(f"/{name}", params=asked).json()[key]
    assert [row["rank"] for row in rows] == [2, 3, 4, 5]
    assert rows == server.post(f"/{name}", json=asked).json()[key]
    assert rows == answer(name, folder, *flags_of(asked))[key]
    if name == "recommend":
        asked["users"] = asked.pop("user", None)
    assert rows == getattr(grocer_run("itemknn"), name)(**asked).to_dict("records")


def test_an_unknown_user_gets_a_marked_list_only_where_that_is_asked_for(
    server, folder, kgrec, answer
):
    rows = server.get("/recommend?user=who").json()["recommendations"]
    assert {(row["user"], row["source"]) for row in rows} == {("who", "popular")}
    assert (
        rows == answer("recommend", folder, "--user", "who", "--allow-unknown")["recommendations"]
    )
    assert kgrec("recommend", folder, "--user", "who").exit_code == 1
    guests = answer("recommend", folder, "--cart", "tea-0", "soap-0")["recommendations"]
    own = server.get("/recommend?user=who&cart=tea-0&cart=soap-0").json()["recommendations"]
    assert [row | {"user": "who"} for row in guests] == own
