from collections import Counter

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.builders import filter_core, filter_rating, keep_split, split_interactions

METHODS = ["random", "temporal", "leave-one-out", "cold-item"]
EVENTS = st.lists(
    st.tuples(st.sampled_from("uvwxyz"), st.sampled_from("abcdefgh"), st.integers(0, 9)),
    min_size=1,
    max_size=50,
)


def table(events):
    return pd.DataFrame(events, columns=["user", "item", "time"])


def pairs(frame):
    return list(zip(frame["user"], frame["item"], strict=True))


def grid(n_users, n_items):
    return table([(u, i, i * n_users + u) for u in range(n_users) for i in range(n_items)])


@given(EVENTS, st.sampled_from(METHODS))
def test_a_split_divides_the_distinct_pairs_whatever_their_order(events, method):
    parts = [pairs(part) for part in split_interactions(table(events), method)]
    assert sorted(pair for part in parts for pair in part) == sorted({e[:2] for e in events})
    assert parts[0]
    assert parts == [pairs(part) for part in split_interactions(table(events[::-1]), method)]
    if method in ("random", "leave-one-out"):
        assert {user for user, _ in parts[0]} == {user for user, _, _ in events}


@pytest.mark.parametrize("n_items", [4, 7, 25])
def test_shares_hold_for_users_with_few_pairs(n_items):
    sizes = [len(part) / (2000 * n_items) for part in split_interactions(grid(2000, n_items))]
    assert sizes == pytest.approx([0.8, 0.1, 0.1], abs=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_three_pairs_fill_three_parts(method):
    assert [len(part) for part in split_interactions(grid(1, 3), method)] == [1, 1, 1]


def test_the_seed_changes_the_split():
    first, second = (split_interactions(grid(9, 9), seed=seed).test for seed in (0, 1))
    assert pairs(first) != pairs(second)


def test_a_temporal_split_never_trains_on_the_future():
    train, valid, test = split_interactions(grid(5, 20), "temporal")
    assert [part["time"].max() for part in (train, valid, test)] == [79, 89, 99]
    assert [len(part) for part in (train, valid, test)] == [80, 10, 10]


def test_leave_one_out_takes_the_last_pairs_by_their_first_time():
    events = [("u", "a", 9), ("u", "b", 3), ("u", "c", 2), ("u", "a", 1)]
    parts = split_interactions(table(events), "leave-one-out")
    assert [pairs(part) for part in parts] == [[("u", "a")], [("u", "c")], [("u", "b")]]


def test_cold_items_occur_in_one_part_only():
    parts = split_interactions(grid(4, 20), "cold-item")
    assert [part["item"].nunique() for part in parts] == [16, 2, 2]


def test_a_given_split_gives_a_tenth_to_validation_but_never_a_last_pair():
    loners = table([(f"loner{n}", 0, 0) for n in range(50)])
    split = keep_split(pd.concat([grid(100, 10), loners]), table([(0, "new", 0), (0, 1, 0)]))
    assert len(split.valid) == pytest.approx(100, abs=20)
    assert split.train["user"].nunique() == 150
    assert pairs(split.test) == [("0", "new")]


@given(EVENTS, st.integers(1, 4))
def test_the_core_is_what_repeated_pruning_leaves(events, k):
    expected = {event[:2] for event in events}
    for _ in events:
        degrees = Counter(node for pair in expected for node in pair)
        expected = {pair for pair in expected if min(degrees[node] for node in pair) >= k}
    if expected:
        assert set(pairs(filter_core(table(events), k))) == expected
    else:
        with pytest.raises(DataError, match="Lower core="):
            filter_core(table(events), k)


def test_the_rating_filter_keeps_the_threshold_itself():
    rated = grid(1, 3).assign(rating=[3.5, 4, None])
    assert pairs(filter_rating(rated, 4)) == [(0, 1)]
    with pytest.raises(DataError, match="the highest is 4"):
        filter_rating(rated, 5)
