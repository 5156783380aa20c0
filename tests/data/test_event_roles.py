import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.health import health_report


def typed(*names, **options):
    log = pd.DataFrame({"user": "u", "item": range(len(names)), "event": names})
    return kg.build_ckg(log, split="none", **options)


def roles(ckg):
    return ckg.provenance["event_rules"]["roles"]


@pytest.mark.parametrize(
    "expected",
    [
        {"view": "evidence", "addtocart": "evidence", "transaction": "target"},
        {"pv": "evidence", "fav": "evidence", "Buy": "target", "Refund": "ignored"},
        {"page_view": "evidence", "like": "target", "share": "target", "Thumbs down": "negative"},
        {"view": "target", "click": "target"},
    ],
)
def test_roles_are_guessed_from_the_names_and_shown(expected):
    ckg = typed(*expected)
    assert roles(ckg) == expected
    shown = " ".join(ckg.provenance["choices"])
    assert all(f"{name!r} as {role}" in shown for name, role in expected.items())
    assert len(ckg.train) == list(expected.values()).count("target")


def test_the_flags_overrule_the_guesses(answer):
    names = ["view", "cart", "purchase", "skip", "ping"]
    pd.DataFrame({"user": "u", "item": [*"abcaa"], "what": names}).to_csv("log.csv", index=False)
    flags = "--event-col what --target-event CART,view --negative-event skip --ignored-event ping"
    report = answer("build-ckg", "--dataset", "d", "--interactions", "log.csv", *flags.split())
    found = {kind["name"]: kind["role"] for kind in report["event_types"]}
    assert found == {"view": "target", "cart": "target", "purchase": "evidence", "skip": "negative"}
    assert (report["events"], report["dropped"]) == (3, {"events of the type 'ping'": 1})


def test_flags_that_cannot_hold_are_refused():
    with pytest.raises(UsageError, match="Did you mean 'view'"):
        typed("view", "buy", target_events="veiw")
    with pytest.raises(UsageError, match="two roles"):
        typed("view", "buy", target_events="buy", negative_events="buy")
    with pytest.raises(UsageError, match="--event-col"):
        kg.build_ckg(pd.DataFrame({"user": ["u"], "item": ["a"]}), target_events="buy")
    with pytest.raises(DataError, match="--target-event"):
        typed("dislike", "return")


def test_a_return_is_no_purchase_and_is_counted():
    log = pd.DataFrame({"user": "u", "item": [*"abcd"], "quantity": [2, -1, 0, None]})
    ckg = kg.build_ckg(log, split="none")
    assert (list(ckg.items), ckg.events.train.weights.sum()) == (["a", "d"], 3)
    report = health_report(ckg)
    assert report["dropped"]["returns (a negative quantity or weight)"] == 1
    assert any("returns" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("column", "yes", "no", "options"),
    [
        ("label", 1, 0, {}),
        ("rating", 1, -1, {}),
        ("rating", 4, 3.5, {"min_rating": 4}),
        ("event", "like", "dislike", {}),
    ],
)
def test_what_marks_a_negative(column, yes, no, options):
    log = pd.DataFrame({"user": [*"uuv"], "item": [*"abb"], column: [yes, no, yes]})
    ckg = kg.build_ckg(log, split="none", **options)
    assert ckg.train.tolist() == [[0, 0], [1, 1]]
    assert ckg.events.train.with_role("negative").pairs().tolist() == [[0, 1]]
