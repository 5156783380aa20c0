"""``update`` and ``forget`` with a store, on SQLite and on a real PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa

import kgrec_dpao as kg
from kgrec_dpao.data.attributes.catalogue import SOLD_OUT
from kgrec_dpao.live import store as stores
from kgrec_dpao.live.places import note_store, own_store
from kgrec_dpao.live.store import DAY, EVENTS, Event, Store

pytestmark = pytest.mark.slow
NOON = pd.Timestamp("2024-03-01 12:00")
LOG = pd.DataFrame(
    [
        (f"user-{u}", f"item-{(u + n) % 12}", NOON - pd.Timedelta(days=9 - n), f"order-{u}-{n}")
        for u in range(20)
        for n in range(5)
    ],
    columns=["user", "item", "time", "order_id"],
).assign(status="completed")
PRICES = pd.DataFrame({"item": [f"item-{n}" for n in range(12)], "price": range(10, 22)})


def event(user, item, minutes=0, type=None, ago=0):
    sent = Event(user, item, type, NOON.timestamp() + 60 * minutes, None, None, None, time.time())
    return sent._asdict() | {"arrived": time.time() - ago}


def exported(*rows, status="completed"):
    new = [(u, i, NOON + pd.Timedelta(minutes=m), f"{u}-{m}", status) for u, i, m in rows]
    return pd.concat([LOG, pd.DataFrame(new, columns=LOG.columns)], ignore_index=True)


def count(run, user, item):
    events = run.state.recommender.history(user, 100) if user in run.ckg.users else []
    return sum(event["count"] for event in events if event["item"] == item)


def trained(log=LOG):
    return kg.train(kg.build_ckg(log, PRICES, split="none", repeats=True), "pop", final=True)


@pytest.fixture(scope="module")
def run():
    return trained()


@pytest.fixture
def store():
    return Store("live.sqlite", create=True)


@pytest.fixture(params=["sqlite", "postgres"])
def address(request):
    if request.param == "sqlite":
        return str(own_store(Path("run")))
    url = request.getfixturevalue("postgres")
    EVENTS.metadata.drop_all(sa.create_engine(url, poolclass=sa.NullPool))
    return url


@pytest.mark.parametrize("lag", [0, 3, -300])
@pytest.mark.parametrize("export_is_late", [False, True])
def test_an_event_in_the_store_and_the_export_counts_once(run, store, lag, export_is_late):
    store.add_events([event("ann", "item-1"), event("ann", "item-1", 60), event("bo", "new")])
    export = exported(("ann", "item-1", lag), ("cy", "item-2", 5))
    for table in [LOG] * export_is_late + [export, export]:
        run = run.update(table, store=store.address)
    pairs = ("ann", "item-1"), ("bo", "new"), ("cy", "item-2")
    assert [count(run, *pair) for pair in pairs] == [2, 1, 1]
    assert run.record["updates"][-1]["events"] == 0
    assert count(trained(export).update(export, store=store.address), "ann", "item-1") == 2
    assert count(run.update(export, store="none"), "ann", "item-1") == 2


def test_tomorrows_repeat_is_no_twin(run, store):
    store.add_events([event("ann", "item-1")])
    run = run.update(export := exported(("ann", "item-1", 1)), store=store.address)
    store.add_events([event("ann", "item-1", 1200)])
    assert count(run.update(export, store=store.address), "ann", "item-1") == 2


def test_a_refund_in_either_place_undoes_one_purchase(run, store):
    store.add_events([event("ann", "item-1"), event("user-0", "item-0", type="refund")])
    store.add_events([event("bo", "item-2"), event("bo", "item-3")])
    run = run.update(store=store.address)
    assert (count(run, "ann", "item-1"), count(run, "bo", "item-2")) == (1, 1)
    assert count(run, "user-0", "item-0") == 0
    run = run.update(exported(("bo", "item-2", 2), status="refunded"), store=store.address)
    assert (count(run, "bo", "item-2"), count(run, "bo", "item-3")) == (0, 1)


def test_a_table_overrules_an_old_change_but_not_todays(run, store):
    def change(item, relation, value, ago):
        return {"item": item, "relation": relation, "value": [value], "arrived": time.time() - ago}

    store.set_items([change("item-1", "price", "1", 3 * DAY), change("item-2", "price", "2", 0)])
    store.set_items([change("item-3", SOLD_OUT, "1", 3 * DAY)])
    run = run.update(items=PRICES, store=store.address)
    assert run.recommend("user-0", where="price<5")["item"].tolist() == ["item-2"]
    assert {*PRICES["item"]} - {*run.recommend("user-0", 20)["item"]} == {"item-3"}


def test_a_candidate_from_another_folder_takes_the_served_runs_events(run, address, answer):
    run.save("run"), run.save("candidate")
    Store(address, create=True).add_events([event("ann", "item-1")])
    note_store(Path("run"), address)
    assert answer("update", "candidate", "--out", "run", "--force")["events"] == 1
    assert answer("update", "run", "--out", "run", "--force")["events"] == 0


def test_a_reader_never_passes_a_number_that_is_yet_to_commit(address):
    reader, seen = Store(address, create=True), []

    def write(store):
        for _ in range(15):
            store.add_events([event("ann", "item-1"), event("bo", "item-1")])

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, Store(address)) for _ in range(4)]
        for _ in range(100_000):
            is_done = all(writer.done() for writer in writers)
            seen += [row.number for row in reader.events(EVENTS.c.number > max(seen, default=0))]
            if is_done:
                break
    assert seen == [*range(1, 121)]


@pytest.mark.parametrize("user", ["user-13", "only-live"])
def test_forget_erases_from_the_store_and_keeps_the_user_out(run, address, user):
    run.save("run")
    server = Store(address, create=True)
    server.add_events([event(name, "item-1") for name in (user, "bo") for _ in range(300)])
    about = {"answer": "a", "route": "/", "items": [], "experiment": "e", "arm": "a", "arrived": 0}
    server.add_shown([about | {"user_id": user}])
    assert not kg.forget("run", user, store=None if server.file else address).failed
    assert server.add_events([event(user, "item-1"), event("bo", "item-1")]) == [False, True]
    server.add_shown([about | {"user_id": user}])
    assert (server.users(), len(server.events())) == (["bo"], 301)
    assert not any(user.encode() in file.read_bytes() for file in Path().glob("run.*"))
    kg.forget("run", user, lift=True, store=address)
    assert server.add_events([event(user, "item-1")]) == [True]


def test_only_old_events_that_a_run_has_are_pruned(address, monkeypatch):
    store = Store(address, create=True)
    store.add_events([event("ann", "item-1", ago=days * DAY) for days in (99, 1, 99, 1)])
    store.prune(taken=2)
    assert [row.number for row in store.events()] == [2, 3, 4]
    monkeypatch.setattr(stores, "MOST_EVENTS", 1)
    store.prune(taken=2)
    assert [row.number for row in store.events()] == [3, 4]


def test_another_file_is_no_store(run, kgrec):
    run.save("run"), Path("notes.txt").write_text("not a database, but long enough to be read")
    for name, cause in (("notes.txt", "not a database"), ("absent", "does not exist")):
        result = kgrec("update", "run", "--store", name, "--out", "next")
        assert (result.exit_code, cause in result.stderr) == (1, True)
