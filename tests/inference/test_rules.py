"""Bans, boosts, pins, reserved places, resting and paging, against the list without them."""

from pathlib import Path

import pandas as pd
import pytest

from kgrec_dpao.errors import DataError, UnknownId, UsageError
from tests.inference.support import GOODS, grocer_run

SHEET = GOODS.set_index("item")


@pytest.fixture(params=["user", "cart", "similar", "together"])
def table(request):
    run = grocer_run("itemknn")
    return {
        "user": lambda k=99, **x: run.recommend("user-1", k, **x),
        "cart": lambda k=99, **x: run.recommend("user-1", k, cart="tea-0", **x),
        "similar": lambda k=99, **x: run.similar("tea-0", k, **x),
        "together": lambda k=99, **x: run.together("tea-0", k, **x),
    }[request.param]


@pytest.fixture
def ask(table):
    return lambda k=99, **controls: table(k, **controls)["item"].tolist()


def promoted(table):
    return table["item"][table["promoted"]].tolist()


def test_a_pin_takes_its_rank_and_is_marked(ask, table):
    first, *rest, last = ask()
    pins = [f"{last}@2", f"{first}@2"]
    assert ask(pin=pins) == [rest[0], last, first, *rest[1:]]
    assert promoted(table(pin=pins)) == [last, first]
    assert ask(pin={first: 50}) == [*rest, last, first]
    assert "promoted" not in table()


@pytest.mark.parametrize("factor", [0.2, 3, 1000])
def test_a_boost_divides_the_rank(ask, table, factor):
    ranks = {item: rank for rank, item in enumerate(ask(), 1)}
    by = {item: factor if SHEET["brand"][item] == "Brand C" else 1 for item in ranks}
    expected = sorted(ranks, key=lambda item: (round(ranks[item] / by[item], 9), -by[item]))
    for k in (4, 99):
        boosted = table(k, boost=f"brand=Brand C:{factor}")
        assert boosted["item"].tolist() == expected[:k]
        assert promoted(boosted) == [item for item in expected[:k] if by[item] > 1]


def test_a_reserved_place_goes_to_the_best_item_that_fits(ask, table):
    plain = ask()
    kind = SHEET["category"][plain[-1]]
    best = next(item for item in plain[1:] if SHEET["category"][item] == kind)
    listed = table(reserve=f"category={kind}@2")
    assert listed["item"].tolist() == [plain[0], best, *(x for x in plain[1:] if x != best)]
    assert promoted(listed) == [best]


def test_no_promotion_defeats_a_filter_or_a_cap(ask):
    pushed = {"pin": "soap-1@1", "boost": "category=Soap:1000", "reserve": "category=Soap@2"}
    soaps = [f"soap-{n}" for n in range(4)]
    others = [*SHEET.index.drop(soaps)]
    for limit in ({"where": "category!=Soap"}, {"never": soaps}, {"only": others}):
        assert ask(**pushed, **limit) == ask(**limit)
    assert [x for x in ask(**pushed, max_per="category=1") if x in soaps] == ["soap-1"]


@pytest.mark.parametrize(
    "controls",
    [{}, {"pin": "soap-1@6", "reserve": "category=Tea@4", "boost": "soap-2:5"}, {"diversity": 0.6}],
)
def test_pages_add_up_to_the_list(table, controls):
    pages = [table(4, offset=offset, **controls) for offset in range(0, 32, 4)]
    pd.testing.assert_frame_equal(pd.concat(pages, ignore_index=True), table(**controls))


def test_a_file_holds_rules_between_their_dates(ask, table):
    first, second, third, *rest = ask()
    Path("rules.toml").write_text(f"""
        [[rule]]
        ban = ["{first}"]
        start = 2001-01-01
        end = 9999-12-31
        [[rule]]
        pin = ["{first}@1", "{rest[-1]}@1", "gone@2"]
        [[rule]]
        ban = "{second}"
        end = 2001-01-01T10:00:00Z
        [[rule]]
        ban = "{third}"
        start = "2999-01-01"
        [[rule]]
        ban = "{third}"
        placements = ["buy-again"]
    """)
    assert ask(rules="rules.toml", pin=f"{first}@1") == [rest[-1], second, third, *rest[:-1]]
    assert promoted(table(rules="rules.toml")) == [rest[-1]]


def test_a_rule_holds_through_its_last_day_and_no_request_widens_it():
    today = pd.Timestamp.now().date()
    Path("rules.toml").write_text(f'[[rule]]\nwhere = "category=Tea"\nend = {today}')
    where = ["category=Tea", "category=Soap"]
    listed = grocer_run("pop").recommend("user-1", rules="rules.toml", where=where)
    assert set(SHEET["category"][listed["item"]]) == {"Tea"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ban = 'tea-0'", r"\[\[rule\]\]"),
        ("[[rule]]\nbann = 'tea-0'", "Did you mean 'ban'"),
        ("[[rule]]\nname = 'sale'", "rule 'sale': It does nothing"),
        ("[[rule]]\nban = 'category=Tea'", "takes ids"),
        ("[[rule]]\nban = 'tea-0'\nend = '31/01/2024'", "2024-01-31"),
        ("[[rule]]\nban = 'tea-0'\nstart = 2024-02-01\nend = 2024-01-01", "before it starts"),
        ("[[rule]]\nwhere = 'category!=Pastq'\nstart = 2999-01-01", "rule 1: No item has"),
        ("[[rule]]\npin = 'tea-0'", "ID@RANK"),
        ("[[rule", "TOML"),
    ],
)
def test_a_faulty_file_stops_with_its_cause(text, words):
    Path("rules.toml").write_text(text)
    with pytest.raises(DataError, match=words):
        grocer_run("pop").recommend("user-1", rules="rules.toml")


@pytest.mark.parametrize(
    ("controls", "error"),
    [
        ({"pin": "typo@1"}, UnknownId),
        ({"pin": "tea-0@0"}, UsageError),
        ({"boost": "category=Tea:0"}, UsageError),
        ({"boost": {"category=Tea": float("nan")}}, UsageError),
        ({"offset": -1}, UsageError),
        ({"placement": "again"}, UsageError),
    ],
)
def test_a_faulty_request_is_refused(controls, error):
    with pytest.raises(error):
        grocer_run("pop").recommend("user-1", **controls)


def test_what_was_shown_often_and_never_taken_rests(answer):
    run = grocer_run("itemknn")
    run.save("run")
    often, once = run.recommend("user-1", 2, placement="new-for-you")["item"]
    rows = [("user-1", often), ("user-1", "milk-0")] * 3 + [("user-1", once), ("user-2", once)] * 2
    pd.DataFrame(rows, columns=["user", "item"]).to_csv("shown.csv", index=False)
    flags = "--user", "user-1", "-k", 99, "--shown", "shown.csv", "--rest-after", 3
    listed = [row["item"] for row in answer("recommend", "run", *flags)["recommendations"]]
    assert listed == [item for item in run.recommend("user-1", 99)["item"] if item != often]
