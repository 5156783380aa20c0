"""Later tables are read by the graph's own rules, and may undo its events."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kgrec_dpao as kg
from kgrec_dpao.data.options import TableOptions
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.later_events import change_of, read_events, with_events
from tests.data.logs import bought, log_of
from tests.support import drifting_log

pytestmark = pytest.mark.slow


def updated(ckg, *tables, **options):
    for table in tables:
        ckg = with_events(ckg, change_of(ckg, read_events(ckg, table, TableOptions(**options))))
    return ckg


def built(log, **options):
    return kg.build_ckg(log, split="none", **options)


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from([2, 1, -1, -2])), min_size=5, max_size=5
    )
)
def test_overlapping_nights_equal_one_build(lines):
    rows = " ".join(f"{item},{day},{qty}" for day, (item, qty) in enumerate(lines, 2))
    log = log_of("item day qty", f"z,1,2 a,1,1 b,1,2 {rows}")
    ckg = updated(built(log[:3]), log[2:5], log[4:7], log[6:], log[2:5], log)
    assert bought(ckg) == bought(built(log))


@pytest.mark.parametrize(
    ("header", "first", "later", "expected"),
    [
        ("item day event", "a,1,buy b,1,buy", "a,5,refund", {"b": 1}),
        ("item day qty", "a,1,3 b,1,1", "a,5,-1", {"a": 2, "b": 1}),
        ("item qty", "a,3 b,1", "a,-1", {"a": 2, "b": 1}),
        ("item qty", "a,3 b,1", "b,1 a,-1 a,3", {"a": 2, "b": 1}),
        ("item day status", "a,1,paid b,2,paid", "a,1,refunded b,2,shipped", {"b": 1}),
        ("item day event", "a,1,paid b,2,paid", "a,1,refunded b,2,delivered", {"b": 1}),
        ("item status", "a,paid b,paid", "a,refunded b,paid", {"b": 1}),
        ("item day status", "a,1,paid b,2,paid", "a,5,failed", {"a": 1, "b": 1}),
        ("item day order_id status", "a,1,7,paid b,2,8,paid", "a,5,7,refunded", {"b": 1}),
        ("item day rating", "a,1,5 b,1,1 c,1,4", "a,5,1 b,5,5", {"b": 1, "c": 1}),
        ("item rating", "a,5 b,1 c,4", "a,5 b,1 a,1 b,5", {"b": 1, "c": 1}),
    ],
)
def test_a_later_row_undoes_an_event_once(header, first, later, expected):
    items = pd.DataFrame({"item": [*"abc"], "shelf": "top"})
    once = updated(built(log_of(header, first), items=items), log_of(header, later))
    assert bought(once) == expected
    assert not set(once.items.ids(once.known_events().with_role("negative").items)) & set(expected)
    once.save("once")
    assert updated(kg.load_ckg("once"), log_of(header, later)).fingerprint == once.fingerprint


def test_a_table_without_times_counts_once():
    first, day = log_of("item", "a b a"), log_of("item", "a b")
    ckg = updated(built(first, repeats=True), first, day, day[::-1])
    assert bought(ckg) == {"a": 3, "b": 2}


def test_a_model_forgets_what_is_returned():
    log = log_of("user item day qty", "u,a,1,1 v,a,1,1 v,b,2,2 w,c,2,1")
    run = kg.train(built(log), "pop").update(log_of("user item day qty", "u,a,5,-1 v,a,5,-1"))
    assert run.recommend("w", k=2)["item"].tolist() == ["b", "a"]
    assert len(run.ckg.receipts) == 4
    assert len(run.forget("u").ckg.receipts) == 2


@pytest.mark.parametrize(
    ("first", "later", "cause"),
    [
        (("item rating", "a,5"), ("item note", "a,1"), "lacks the rating column 'rating'"),
        (("item qty", "a,2"), ("item menge", "a,-1"), "lacks the weight column 'qty'"),
        (("item day", "a,1"), ("item datum", "a,2"), "lacks the time column"),
        (("item event", "a,buy b,view"), ("item", "b"), "lacks the event column"),
        (("item status", "a,paid b,cancelled"), ("item", "b"), "lacks the status column"),
        (("item", "a"), ("item event", "a,poke"), "cannot tell what 'poke' means"),
        (("user item", "u,a v,b"), ("item user", "u,b v,a"), "swapped"),
        (("item qty", "a,2"), ("item qty", "a,some a,1 a,-1"), "row 1: the weight 'some'"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(first, later, cause):
    with pytest.raises(DataError, match=cause):
        updated(built(log_of(*first)), log_of(*later))


def test_a_column_may_be_named_or_done_without():
    ckg, later = built(log_of("item rating", "a,5 b,4")), log_of("item note", "a,1")
    assert bought(updated(ckg, later, rating_col="note")) == {"b": 1}
    assert bought(updated(ckg, later, rating_col="none")) == {"a": 1, "b": 1}


def test_a_view_is_no_purchase_on_a_graph_without_types():
    ckg = built(log_of("user item", "u,a v,b v,c"))
    ckg = updated(ckg, log_of("item event", "b,view c,purchase"))
    assert bought(ckg) == {"a": 1, "b": 1, "c": 2}


@pytest.mark.parametrize(
    ("known", "later", "new"),
    [
        ("17850 12", "17850.0 99.0", ["99"]),
        ("17850.0 12.0", "17850 99", ["99.0"]),
        ("00123 04567", "123", []),
        ("C1 C2", "c1 c3", ["C3"]),
        ("7 007", "07", ["07"]),
    ],
)
def test_ids_are_matched_as_the_graph_spells_them(known, later, new):
    first, second = (pd.DataFrame({"user": ids.split(), "item": "a"}) for ids in (known, later))
    assert list(updated(built(first), second).users)[2:] == new


@pytest.mark.parametrize(("year", "n_good"), [(2025, 3), (2101, 3), (2042, 0)])
def test_one_wrong_date_does_not_move_now(year, n_good):
    log = drifting_log(5)
    end = log["time"].max() + pd.Timedelta(days=1)
    day = log[:4].assign(time=[end.replace(year=year), end, end, end])[: 1 + n_good]
    ckg = updated(built(log), day, day)
    assert ckg.events.train.times.max() <= end
    assert len(ckg.events.train) == len(log) + len(day)


def test_a_shop_may_open_again_after_a_long_pause():
    log = drifting_log(5)
    day = log[::24].assign(time=pd.Timestamp("2025-06-01"))
    assert updated(built(log), day).events.train.times.max() == pd.Timestamp("2025-06-01")
