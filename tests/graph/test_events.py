from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgrec_dpao as kg
from kgrec_dpao.data.events.ordering import sort_order
from kgrec_dpao.data.events.types import EventType
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.graph.events import Events
from tests.support import drifting_log

TYPES = (EventType("buy", "target"), EventType("view", "evidence"), EventType("hide", "negative"))
ROWS = st.lists(
    st.tuples(*(st.integers(0, n) for n in (3, 3, 2, 4)), st.integers(1, 3)), max_size=30
)


def events_of(rows):
    users, items, types, times, weights = np.array(rows, dtype=int).reshape(-1, 5).T
    columns = {"types": types, "times": times, "weights": weights}
    return Events.of(users, items, 4, 4, **columns, event_types=TYPES)


def rows_of(events):
    return list(zip(*(column.tolist() for column in events.columns().values()), strict=True))


@given(ROWS, st.sampled_from([1, 2**40, 0.5]))
def test_sorting_by_several_keys_is_lexsort(rows, scale):
    first, *others = np.array(rows, dtype=int).reshape(-1, 5).T * scale
    order = sort_order(first, *(key.__getitem__ for key in others), lambda rows: rows)
    assert order.tolist() == np.lexsort([*others[::-1], first]).tolist()


@given(ROWS)
def test_ages_count_strictly_later_events(rows):
    events = events_of(rows)
    ordered = rows_of(events)
    assert ordered == sorted(rows, key=lambda row: (row[0], row[3]))
    later = [
        sum(u == user and t > time for u, _, _, t, _ in rows) for user, _, _, time, _ in ordered
    ]
    assert events.ages().tolist() == later


@given(ROWS)
def test_edges_aggregate_each_user_item_and_type(rows):
    groups = defaultdict(list)
    for *key, time, weight in rows:
        groups[*key].append((time, weight))
    expected = [
        (*key, max(group)[0], len(group), sum(weight for _, weight in group))
        for key, group in sorted(groups.items())
    ]
    edges = events_of(rows).edges()
    assert list(zip(*(column.tolist() for column in edges[:6]), strict=True)) == expected


@given(ROWS, st.lists(st.integers(0, 3), max_size=5))
def test_selected_users_are_renumbered_in_the_order_given(rows, users):
    events = events_of(rows)
    expected = [
        (n, *row[1:]) for n, u in enumerate(users) for row in rows_of(events) if row[0] == u
    ]
    assert rows_of(events.of_users(np.array(users, dtype=int))) == expected


def typed_graph():
    log = pd.DataFrame({"user": "u", "item": list("aabbc"), "time": range(5)})
    return kg.build_ckg(log.assign(event=["view", "buy", "view", "buy", "view"]), split="none")


def test_a_hidden_pair_takes_its_events_along():
    data = typed_graph().training_graph()
    assert replace(data, pairs=data.pairs[:1]).events.items.tolist() == [0, 0, 2]


def test_an_added_pair_gets_an_event():
    data = typed_graph().training_graph()
    more = replace(data, pairs=np.array([[0, 0], [0, 1], [0, 2]]))
    assert more.events.with_role("target").pairs().tolist() == more.pairs.tolist()


def test_a_plain_log_has_no_events():
    ckg = kg.build_ckg(pd.DataFrame({"user": "u", "item": list("abc")}))
    assert ckg.events is ckg.training_graph().events is None
    assert ckg.training_graph().histories.pairs().tolist() == ckg.train.tolist()


def test_ties_follow_neither_the_ids_nor_the_rows():
    log = pd.DataFrame(
        [(u, i, 1) for u in range(200) for i in "ab"], columns=["user", "item", "time"]
    )
    first, second = (kg.build_ckg(rows, split="none") for rows in (log, log[::-1]))
    assert first.fingerprint == second.fingerprint
    assert first.events.train.items[::2].mean() == pytest.approx(0.5, abs=0.1)


def test_events_are_stored_and_part_of_the_fingerprint():
    log = drifting_log(5).assign(quantity=2)
    ckg = kg.build_ckg(log, repeats=True)
    ckg.save("graph")
    loaded = kg.load_ckg("graph")
    assert loaded.repeats
    assert loaded.events.train.is_dated
    assert [*map(rows_of, loaded.events)] == [*map(rows_of, ckg.events)]
    assert kg.build_ckg(log.assign(quantity=3), repeats=True).fingerprint != ckg.fingerprint


def test_an_unsplit_graph_is_the_one_built_without_a_split():
    log = drifting_log(8, n_items=10)
    split, whole = (kg.build_ckg(log, split=how, repeats=True) for how in ("temporal", "none"))
    assert split.unsplit().fingerprint == whole.fingerprint


def test_a_few_events_have_the_edges_that_the_sort_for_many_gives(monkeypatch):
    users, items, types, times = np.random.default_rng(0).integers(4, size=(4, 300))
    events = Events.of(users, items, 4, 4, types=types, times=times)
    few = events.edges()
    monkeypatch.setattr("kgrec_dpao.graph.events._FEW_EVENTS", 0)
    np.testing.assert_equal(few, events.edges())


def test_a_few_ids_have_the_positions_that_an_index_of_them_gives():
    known, ids = Vocabulary(["7", "NA", "é", ""]), ["é", "nan", "", "7", "07", "NA", "7"]
    assert known.positions(ids).tolist() == known.positions(iter(ids)).tolist()
    assert known.positions(ids).tolist() == [2, -1, 3, 0, -1, 1, 0]
