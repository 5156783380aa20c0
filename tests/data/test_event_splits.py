import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.builders import split_events
from kgrec_dpao.graph.health import health_report
from tests.data.logs import log_of
from tests.support import drifting_log

pytestmark = pytest.mark.slow
METHODS = ["random", "temporal", "user-temporal", "leave-one-out", "cold-item"]
LOGS = st.lists(
    st.tuples(
        st.sampled_from("uvw"),
        st.sampled_from("abcdef"),
        st.integers(0, 9),
        st.sampled_from(["target", "target", "evidence", "negative"]),
    ),
    max_size=40,
).map(lambda rows: [("u", "a", 3, "target"), *rows])


def table(rows):
    return pd.DataFrame(rows, columns=["user", "item", "time", "role"])


def rows_of(part):
    return sorted(part.itertuples(index=False, name=None))


def named(ckg, pairs):
    return {(ckg.users[user], ckg.items[item]) for user, item in pairs.tolist()}


@given(LOGS, st.sampled_from(METHODS), st.booleans())
def test_every_event_gets_one_part_whatever_the_order(rows, method, repeats):
    parts = [*map(rows_of, split_events(table(rows), method, repeats=repeats))]
    assert sorted(row for part in parts for row in part) == sorted(rows)
    assert parts == [*map(rows_of, split_events(table(rows[::-1]), method, repeats=repeats))]
    assert any(row[3] == "target" for row in parts[0])


@given(LOGS, st.sampled_from(["random", "user-temporal", "leave-one-out", "cold-item"]))
def test_no_event_gives_a_held_out_pair_away(rows, method):
    train, valid, test = map(rows_of, split_events(table(rows), method))
    for earlier, part in ((train, valid), (train + valid, test)):
        bought = {row[:2] for row in earlier if row[3] == "target"}
        to_find = {row[:2] for row in part if row[3] == "target"} - bought
        assert not to_find & {row[:2] for row in earlier}


@given(LOGS, st.sampled_from(["temporal", "user-temporal", "leave-one-out"]), st.booleans())
def test_nothing_known_is_later_than_a_held_out_target(rows, method, repeats):
    train, valid, test = map(rows_of, split_events(table(rows), method, repeats=repeats))
    for earlier, part in ((train, valid + test), (train + valid, test)):
        for user, _, time, _ in (row for row in part if row[3] == "target"):
            assert all(row[2] <= time for row in earlier if row[0] == user or method == "temporal")


def test_a_random_split_stays_when_a_user_leaves():
    log = drifting_log().drop(columns="time")
    whole, less = kg.build_ckg(log), kg.build_ckg(log[log["user"] != "user-0"])
    for part in ("valid", "test"):
        others = {pair for pair in named(whole, getattr(whole, part)) if pair[0] != "user-0"}
        assert named(less, getattr(less, part)) == others != set()


def test_each_users_latest_tenth():
    log = pd.DataFrame({"user": "u", "item": range(20), "time": range(20)})
    assert [list(part["item"])[-2:] for part in split_events(log, "user-temporal")] == [
        [14, 15],
        [16, 17],
        [18, 19],
    ]


@pytest.mark.parametrize(("repeats", "test"), [(False, "d"), (True, "ad")])
def test_a_split_by_date(repeats, test):
    days = pd.to_datetime([f"2024-01-0{day}" for day in range(1, 6)])
    log = pd.DataFrame({"user": "u", "item": [*"abcad"], "time": days})
    ckg = kg.build_ckg(log, valid_from="2024-01-03", test_from="4 Jan 2024", repeats=repeats)
    found = ["".join(ckg.items.ids(part[:, 1])) for part in (ckg.train, ckg.valid, ckg.test)]
    assert found == ["ab", "c", test]
    assert health_report(ckg)["times"]["test"] == ["2024-01-04T00:00:00", "2024-01-05T00:00:00"]


def test_without_its_own_date_validation_is_the_latest_tenth_before_the_test():
    train, valid, test = kg.build_ckg(drifting_log(), test_from="2024-03-20").events
    assert train.times.max() < valid.times.min() <= valid.times.max() < test.times.min()
    assert len(valid) / (len(train) + len(valid)) == pytest.approx(0.1, abs=0.01)


def test_validation_is_by_time_where_a_given_test_part_is_later():
    log = drifting_log()
    is_later = log["time"] >= "2024-03-20"
    train, valid, _ = kg.build_ckg(log[~is_later], test=log[is_later]).events
    assert train.times.max() <= valid.times.min()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"test_from": "2030-01-01"}, DataError, "nothing to predict from test_from"),
        ({"test_from": "2020-01-01"}, DataError, "nothing to predict before test_from"),
        ({"valid_from": "2024-03-01", "test_from": "2024-02-01"}, DataError, "valid_from"),
        ({"test_from": "soon"}, UsageError, "not a date"),
        ({"test_from": "2024-03-01", "split": "random"}, UsageError, "leave out split"),
        ({"test_from": "2024-03-01", "test": drifting_log(2)}, UsageError, "leave out test_from"),
    ],
)
def test_dates_that_cannot_split_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        kg.build_ckg(drifting_log(3), **options)


def test_a_log_with_times_is_split_by_time():
    def method(log, **options):
        report = health_report(kg.build_ckg(log, **options))
        assert report["warnings"] == []
        return report["split"]

    log = drifting_log(30)
    assert method(log) == "temporal"
    assert method(log.drop(columns="time")) == "random"
    assert method(log.assign(time=range(len(log)))) == "user-temporal"
    # Each user comes and goes before the next, so the latest tenth holds only strangers.
    in_turn = log.assign(time=pd.date_range("2024-01-01", periods=len(log), freq="h"))
    assert method(in_turn) == "user-temporal"
    assert method(in_turn, repeats=True) == "leave-one-out"


@given(
    st.lists(st.integers(0, 4), min_size=41, max_size=41),
    LOGS,
    st.sampled_from(METHODS[:-1]),
    st.booleans(),
)
def test_no_split_cuts_a_basket(baskets, rows, method, repeats):
    log = table(rows).assign(basket=baskets[: len(rows)])
    parts = split_events(log, method, repeats=repeats)
    named = [{(row[0], row[4]) for row in rows_of(part) if row[4]} for part in parts]
    assert sum(map(len, named)) == len(set().union(*named))
    assert sum(map(len, parts)) == len(log)
    backwards = split_events(log[::-1], method, repeats=repeats)
    assert [*map(rows_of, parts)] == [*map(rows_of, backwards)]


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("item day invoice_no", {"split": "leave-one-out"}),
        ("item day session_id", {"valid_from": "2024-03-03", "test_from": "2024-03-06"}),
        ("item x order_number", {}),
    ],
)
def test_the_last_basket_is_held_out_whole(header, options):
    ckg = kg.build_ckg(log_of(header, "a,1,1 b,1,1 c,2,2 d,3,2 e,5,3 f,6,3 g,6,3"), **options)
    found = ["".join(sorted(ckg.items.ids(p[:, 1]))) for p in (ckg.train, ckg.valid, ckg.test)]
    assert found == ["ab", "cd", "efg"]


def test_validation_is_the_basket_before_a_given_last_one():
    log = log_of("user item order_number", "u,a,1 u,b,2 u,c,2 v,a,7 v,c,8 v,b,8")
    ckg = kg.build_ckg(log, test=log_of("user item order_number", "u,a,3 v,a,9"), repeats=True)
    assert named(ckg, ckg.train) == {("u", "a"), ("v", "a")}


@pytest.mark.parametrize("year", [2025, 2042, 2101])
def test_one_wrong_date_does_not_move_the_end_of_the_log(year):
    log = drifting_log(5)
    end = log["time"][1:].max()
    log.loc[0, "time"] = log["time"][0].replace(year=year)
    ckg = kg.build_ckg(log, split="none")
    assert (ckg.events.train.times.max(), len(ckg.events.train)) == (end, len(log))
    assert f"such as {year}" in str(ckg.provenance["warnings"])
