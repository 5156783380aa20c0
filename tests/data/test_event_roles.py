import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgrec_dpao as kg
from kgrec_dpao.data.events.roles import EventRules
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.health import health_report
from tests.data.logs import bought, log_of

pytestmark = pytest.mark.slow


def typed(*names, **options):
    log = pd.DataFrame({"user": "u", "item": range(len(names)), "event": names})
    return kg.build_ckg(log, split="none", **options)


def roles(ckg):
    return ckg.provenance["event_rules"]["roles"]


@pytest.mark.parametrize(
    "expected",
    [
        {"view": "evidence", "addtocart": "evidence", "transaction": "target"},
        {"pv": "evidence", "fav": "evidence", "Buy": "target", "Refund": "return"},
        {"page_view": "evidence", "like": "target", "share": "target", "Thumbs down": "negative"},
        {"view": "target", "click": "target"},
        {"play": "target", "skip": "negative", "unlike": "negative"},
        {"add_to_cart": "target", "remove_from_cart": "return", "view_item": "evidence"},
        {"purchase": "target", "frobnicate": "evidence", "payment_failed": "void"},
        {"wc-completed": "target", "shipped": "target", "wc-refunded": "void", "lost": "ignored"},
        {"kauf": "target"},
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
    pd.DataFrame({"user": "u", "item": [*"abcda"], "what": names}).to_csv("log.csv", index=False)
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
    with pytest.raises(UsageError, match="event_col="):
        kg.build_ckg(pd.DataFrame({"user": ["u"], "item": ["a"]}), target_events="buy")
    with pytest.raises(DataError, match="target_events="):
        typed("dislike", "return")
    with pytest.raises(DataError, match=r"None of the event types \('ansicht', 'kauf'\)"):
        typed("ansicht", "kauf")
    assert len(typed("ansicht", "kauf", event_col="none").train) == 2


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(-3, 3)), max_size=12))
def test_returns_equal_a_stack_of_units(lines):
    stacks = {"a": [], "b": []}
    for time, (item, quantity) in enumerate(lines):
        stacks[item] += [time] * quantity
        del stacks[item][max(0, len(stacks[item]) + min(quantity, 0)) :]
    rows = pd.DataFrame(lines, columns=["item", "weight"]).astype({"weight": float})
    standing = EventRules().apply(rows.assign(user="u", time=range(len(lines)))[::-1])
    units = standing["time"].repeat(standing["weight"].round().astype(int))
    assert sorted(units) == sorted(stacks["a"] + stacks["b"])


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("item day qty", "a,1,3 a,2,-1 b,1,1 b,2,-1 c,1,-1 c,2,1 d,1,0", {"a": 2, "c": 1}),
        ("item qty", "a,-1 a,1 b,1", {"b": 1}),
        ("item day amount", "a,1,9.5 a,2,-9.5 b,1,3", {"b": 1}),
        ("item day event", "a,1,buy a,2,buy a,3,refund b,1,buy b,2,refund", {"a": 1}),
        ("item day type", "a,1,Sale a,2,Return b,1,Sale", {"b": 1}),
        ("item day event", "a,1,buy a,2,add_to_cart a,3,remove_from_cart", {"a": 1}),
        ("item day event", "a,1,add_to_cart a,2,remove_from_cart b,1,add_to_cart", {"b": 1}),
        # A status is said of its own order, and undoes no other.
        ("item day status", "a,1,paid a,2,Refunded b,1,failed c,1,SHIPPED", {"a": 1, "c": 1}),
        ("item day event", "a,1,paid a,2,refunded b,1,refunded", {"a": 1}),
        ("item day order_id status", "a,1,7,paid a,2,8,paid a,3,7,refunded", {"a": 1}),
        ("item event status", "a,buy,cancelled b,buy,completed c,view,", {"b": 1}),
        ("item status", "a,\uff50\uff41\uff49\uff44 b,void", {"a": 1}),
        ("item is_returned", "a,yes b,no", {"b": 1}),
        ("item status", "a,active b,discontinued", {"a": 1, "b": 1}),
        ("item day rating", "a,2,1 a,1,5 b,1,1 b,2,5 c,1,4 c,2,", {"b": 1, "c": 2}),
        ("item rating", "a,5 a,1 b,1 b,5", {"b": 1}),
        ("item day event", "a,1,like a,2,unlike b,1,play b,2,skip c,1,skip", {"b": 1}),
    ],
)
def test_what_is_bought_in_the_end(header, rows, expected):
    ckg = kg.build_ckg(log_of(header, rows), split="none")
    assert bought(ckg) == expected
    negatives = ckg.known_events().with_role("negative")
    assert not set(ckg.items.ids(negatives.items)) & set(expected)
    assert health_report(ckg)["warnings"] == []


def test_a_refund_that_names_its_order_undoes_that_one():
    log = log_of("item day order_id event", "a,1,7,buy a,2,8,buy a,3,7,refund")
    assert kg.build_ckg(log, split="none").events.train.times.astype("M8[D]").item().day == 2


def test_statuses_in_unknown_words_are_asked_about():
    log = log_of("item order_status", "a,geliefert b,storniert")
    with pytest.raises(DataError, match="event_col='order_status'"):
        kg.build_ckg(log)
    assert bought(kg.build_ckg(log, event_col="order_status", target_events="geliefert")) == {
        "a": 1
    }


@pytest.mark.parametrize(
    ("ratings", "n_liked"),
    [
        ([0.5, 2.5, 3, 5], 2),
        ([4, 5], 2),
        ([1, 5, 6, 10], 2),
        ([-8, 0, 9], 2),
        ([0, 0, 0, 0, 2, 8, 9], 6),  # so many zeros mean "not rated"
        ([1, 1, 2, 3, 40], 5),  # counts
        ([2, 55, *[4] * 200], 201),
    ],
)
def test_the_lower_half_of_the_scale_is_dislikes(ratings, n_liked):
    log = pd.DataFrame({"user": "u", "item": range(len(ratings)), "rating": ratings})
    assert len(kg.build_ckg(log, split="none").train) == n_liked


def test_a_minimum_of_zero_and_a_given_split_keep_every_rating():
    log = log_of("item rating", "a,1 b,5 c,")
    assert len(kg.build_ckg(log, split="none", min_rating=0).train) == 3
    ckg = kg.build_ckg(log, test=log_of("item rating", "d,1"))
    assert (len(ckg.train) + len(ckg.valid), len(ckg.test)) == (3, 1)


@pytest.mark.parametrize(
    ("name", "good", "undoing", "bad"),
    [("qty", "2", "-1", "2 pcs"), ("label", "1", "0", "NULL"), ("rating", "5", "1", "great")],
)
def test_one_bad_cell_is_one_bad_row(name, good, undoing, bad):
    log = log_of(f"item {name}", "a,0 b,0 c,0").assign(**{name: [good, undoing, bad]})
    with pytest.raises(DataError, match=f"row 3.*{bad}"):
        kg.build_ckg(log)
    assert set(bought(kg.build_ckg(log, split="none", skip_bad_rows=True))) == {"a"}


@pytest.mark.parametrize(
    ("column", "ids", "n_bad"),
    [
        ("user", "17 NULL 18", 1),
        ("user", "17 NA -1 18", 2),
        ("user", "1045 0 0 1046", 2),
        ("user", "ann null bo", 0),
        ("user", "007 NA 1e3", 0),
        ("user", "0 0 1 2", 0),
        ("item", "hat #N/A cap", 1),
        ("item", "G1 (none) nan G2", 2),
    ],
)
def test_placeholders_are_bad_rows(column, ids, n_bad):
    log = pd.DataFrame({"user": "u", "item": "a", column: ids.split()})
    dropped = kg.build_ckg(log, split="none", skip_bad_rows=True).provenance["dropped"]
    assert sum(dropped.values()) == n_bad


@pytest.mark.parametrize("times", [True, False])
def test_tables_that_overlap_count_once(times):
    log = log_of("item day", " ".join(f"i{n % 5},{1 + n // 2}" for n in range(20)) + " i4,10")
    tables = [log[:12], log[8:], log[:0]] if times else [log[:12], log, log.copy()]
    tables = [table if times else table.drop(columns="day") for table in tables]
    assert len(kg.build_ckg(tables, split="none", repeats=True).events.train) == 21


@pytest.mark.parametrize(
    ("column", "yes", "no", "options"),
    [
        ("label", 1, 0, {}),
        ("rating", 1, -1, {}),
        ("rating", 4, 3.5, {"min_rating": 4}),
        ("rating", 4, 1, {}),
        ("stars", 9, 4, {}),
        ("event", "like", "dislike", {}),
    ],
)
def test_what_marks_a_negative(column, yes, no, options):
    log = pd.DataFrame({"user": [*"uuv"], "item": [*"abb"], column: [yes, no, yes]})
    ckg = kg.build_ckg(log, split="none", **options)
    assert ckg.train.tolist() == [[0, 0], [1, 1]]
    assert ckg.events.train.with_role("negative").pairs().tolist() == [[0, 1]]


def test_a_user_with_nothing_but_a_dislike_is_not_offered_it():
    ckg = kg.build_ckg(log_of("user item rating", "u,a,5 u,b,4 v,a,5 w,a,1"), split="none")
    assert kg.train(ckg, "pop").recommend("w")["item"].tolist() == ["b"]


def test_unknown_statuses_beside_event_types_stop_the_build():
    log = log_of("item event order_status", "a,view,offen b,buy,versandt c,buy,cancelled")
    with pytest.raises(DataError, match="may tell purchases from failed orders"):
        kg.build_ckg(log, split="none")
