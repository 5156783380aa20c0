"""Events, stock and arms, through real servers that have neither torch nor DGL."""

import os
import time
from collections import Counter
from pathlib import Path

import httpx
import pandas as pd
import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

import kgrec_dpao as kg
from kgrec_dpao.errors import UnavailableStore
from kgrec_dpao.live.store import SHOWN, Store
from kgrec_dpao.serving import server
from kgrec_dpao.serving.access import Access
from kgrec_dpao.serving.app import make_app
from kgrec_dpao.serving.live import Live
from kgrec_dpao.serving.served import WatchingService

START = pd.Timestamp("2024-03-01")
LOG = pd.DataFrame(
    [
        (
            f"user-{u}",
            f"item-{u % 2 * 10 + (u // 2 + n) % 10}",
            START + pd.Timedelta(days=n),
            5 - n // 4 * 4,
        )
        for u in range(40)
        for n in range(5)
    ],
    columns=["user", "item", "time", "rating"],
)
PRICES = pd.DataFrame({"item": [f"item-{n}" for n in range(20)], "price": range(10, 30)})


@pytest.fixture(scope="module")
def run():
    return kg.train(kg.build_ckg(LOG, PRICES, split="none"), "ease", final=True)


@pytest.fixture
def client(run):
    run.save("run")
    service = WatchingService(Path("run"), "cpu", live=Live(Store("run.store.sqlite", True)))
    with TestClient(make_app(service)) as client:
        client.service, client.store = service, service.live.store
        yield client


def listed(client, user, **asked):
    answer = client.get("/recommend", params={"user": user, **asked}).raise_for_status()
    return [row["item"] for row in answer.json()["recommendations"]]


def post(client, user, item, **rest):
    answer = client.post("/events", json={"events": [{"user": user, "item": item, **rest}]})
    return answer.raise_for_status().json()


def eventually(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def test_an_event_is_a_visit_or_a_new_users_history(client, run):
    others, best = listed(client, "user-1"), listed(client, "user-0")[0]
    assert post(client, "user-0", best) == {"stored": 1, "warnings": []}
    post(client, "ann", "item-12")
    assert listed(client, "user-0") == [*run.recommend("user-0", history=[best])["item"]]
    assert listed(client, "ann") == [*run.recommend(history=["item-12"])["item"]]
    assert listed(client, "user-1") == others


def test_a_refund_or_a_low_rating_is_no_purchase(client):
    before = listed(client, "user-0", k=20)
    post(client, "user-0", "item-15"), post(client, "user-0", "item-15", type="refund")
    assert listed(client, "user-0", k=20) == before
    post(client, "user-0", "item-15", type="rating", value=1)
    assert listed(client, "user-0", k=20) == [item for item in before if item != "item-15"]
    assert "item-15" not in listed(client, "user-0", k=20, include_seen=True)
    post(client, "user-0", "item-15", rating=5)
    assert "item-15" in listed(client, "user-0", k=20, include_seen=True)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("user", bad) for bad in ("", " ", None, "a\0b", "x" * 300, True, ["a"])),
        *(("time", bad) for bad in ("soon", "2204-01-01", 0)),
        *(("value", bad) for bad in ("much", True, 1e300)),
        *[("type", "teleport"), ("quantity", 0), ("colour", "red")],
    ],
    ids=lambda value: repr(value)[:12],
)
def test_a_bad_event_is_named_and_nothing_is_stored(client, field, value, caplog):
    good = {"user": "secret-customer", "item": "item-1"}
    answer = client.post("/events", json={"events": [good, good | {field: value}]})
    assert (answer.status_code, client.store.events()) == (422, [])
    assert f"events.1.{field}" in answer.text
    assert "secret-customer" not in answer.text + caplog.text


def test_items_change_at_once_and_a_bad_change_changes_nothing(client):
    def patch(*items):
        return client.patch("/items", json={"items": items}).status_code

    first, second, *_ = before = listed(client, "user-0")
    sold_out = {"item": first, "available": False}
    assert patch(sold_out, {"item": second, "attributes": {"price": "cheap"}}) == 422
    assert (patch({"item": first}), listed(client, "user-0")) == (422, before)
    assert patch(sold_out, {"item": second, "attributes": {"Price": 1.5}}) == 200
    assert listed(client, "user-0")[:9] == before[1:]
    assert listed(client, "user-0", where="price<2") == [second]
    assert patch({"item": first, "attributes": {"Available": "yes"}}) == 200
    assert listed(client, "user-0") == before


def test_an_audience_follows_live_purchases_refunds_and_dislikes(client):
    def audience():
        asked = {"item": "item-0", "k": 99}
        return {row["user"] for row in own.get("/audience", params=asked).json()["users"]}

    own = TestClient(make_app(client.service, Access(console=True)))
    assert (before := audience()) & {"user-0", "user-1", "user-3"} == {"user-1", "user-3"}
    post(client, "user-1", "item-0"), post(client, "user-3", "item-0", rating=1)
    post(client, "user-0", "item-0", type="refund"), post(client, "ann", "item-0")
    assert audience() == before - {"user-1", "user-3"} | {"user-0"}


def test_a_changed_file_of_rules_is_taken_unless_it_is_faulty(run):
    def error():
        return client.get("/health").json()["rules_error"] or ""

    run.save("run")
    first, second, third = run.recommend("user-0", 3)["item"]
    (file := Path("rules.toml")).write_text(f'[[rule]]\nban = "{first}"')
    with TestClient(make_app(WatchingService(Path("run"), "cpu", live=Live(None, file)))) as client:
        assert listed(client, "user-0", k=2) == [second, third]
        file.write_text(f'[[rule]]\nban = "{second}"')
        eventually(lambda: listed(client, "user-0", k=2) == [first, third])
        file.write_text('[[rule]]\nwhere = "prize<20"')
        eventually(lambda: "prize" in error())
        file.unlink()
        eventually(lambda: "cannot be read" in error())
        assert listed(client, "user-0", k=2) == [first, third]
        [rule] = client.get("/rules").json()["rules"]
        assert (rule["actions"], rule["in_force"], rule["end"]) == ({"ban": [second]}, True, None)


def test_writes_need_the_key_and_no_other_origin(client):
    guarded = TestClient(make_app(client.service, Access(keys=[b"key"])))
    key = {"Authorization": "Bearer key"}
    for method, path, body in (
        ("POST", "/events", {"events": [{"user": "ann", "item": "item-1"}]}),
        ("PATCH", "/items", {"items": [{"item": "item-1", "available": False}]}),
    ):
        assert guarded.request(method, path, json=body).status_code == 401
        for origin in ("https://other.example", "null", "http://testserver:81"):
            answer = client.request(method, path, json=body, headers={"Origin": origin})
            assert answer.status_code == 403
        assert not client.store.last(path[1:])
        own = key | {"Origin": "http://testserver"}
        assert guarded.request(method, path, json=body, headers=own).status_code == 200


@pytest.mark.parametrize("store", [None, "none"])
def test_a_swap_neither_loses_nor_repeats_an_event(client, store):
    post(client, "ann", "item-1", time="2024-03-06T10:00:00Z"), post(client, "ann", "item-2")
    export = pd.DataFrame({"user": ["ann"], "item": "item-1", "time": "2024-03-06 10:00:07"})
    kg.load_run("run").update(export, store=store).save("run", force=True)
    assert client.service.swap()
    history = client.service.served.recommender.history("ann", 9)
    assert {event["item"]: event["count"] for event in history} == {"item-1": 1, "item-2": 1}


def test_what_was_shown_is_logged_and_can_be_rested(client):
    answers = [client.get("/recommend?user=user-0&k=2") for _ in range(2)]
    shown = [row["item"] for row in answers[0].json()["recommendations"]]
    eventually(lambda: client.store.last("shown") == 2)
    logged = {row.answer: row._mapping["items"] for row in client.store.rows(SHOWN.select())}
    assert logged == {answer.headers["X-Answer-Id"]: shown for answer in answers}
    assert not {*shown} & {*listed(client, "user-0", rest_after=2)}


def test_lists_go_on_while_the_store_is_down_and_writes_do_not(client, monkeypatch):
    def down(**_):
        raise UnavailableStore("The store is down.")

    before, event = listed(client, "user-0"), {"user": "ann", "item": "item-1"}
    with monkeypatch.context() as patch:
        patch.setattr(client.store, "connection", down)
        assert listed(client, "user-0") == before
        assert client.get("/health").json()["store_error"] == "The store is down."
        assert client.post("/events", json={"events": [event]}).status_code == 503
    eventually(lambda: not client.get("/health").json()["store_error"])


def test_a_read_only_disk_gives_what_its_store_has_or_none(client, monkeypatch):
    post(client, "ann", "item-12")
    kg.load_run("run").save("bare")
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert server._opened(None, Path("bare"), is_vital=False) is None
    live = Live(server._opened(None, Path("run"), is_vital=False))
    frozen = TestClient(make_app(WatchingService(Path("run"), "cpu", live=live)))
    assert listed(frozen, "ann") == listed(client, "ann")
    refused = frozen.post("/events", json={"events": [{"user": "ann", "item": "item-1"}]})
    assert (refused.status_code, "--store" in refused.text) == (503, True)


def test_every_worker_follows_and_a_kill_loses_nothing(serving, run):
    def everywhere(user):  # new connections reach both workers
        with httpx.Client(base_url=client.base_url, trust_env=False, headers=close) as own:
            return {tuple(listed(own, user)) for _ in range(8)}

    run.save("run")
    close, expected = {"Connection": "close"}, run.recommend(history=["item-12"], k=11)["item"]
    with serving("run", "--workers", 2) as client:
        post(client, "ann", "item-12")
        assert everywhere("ann") == {(*expected[:10],)}
        client.patch("/items", json={"items": [{"item": expected[0], "available": False}]})
        eventually(lambda: everywhere("ann") == {(*expected[1:],)})
        client.process.kill()
    with serving("run") as client:
        assert listed(client, "ann") == [*expected[1:]]


def test_arms_split_users_stably_and_the_experiment_counts_them(serving, run, answer):
    run.save("run"), (other := kg.train(run.ckg, "pop", final=True)).save("other")
    Path("rules.toml").write_text('[[rule]]\nban = ["item-7"]\n')
    users, arms = list(run.ckg.users), {}
    flags = "--arm", f"b={Path('other').absolute()}:50%", "--rules", Path("rules.toml").absolute()
    with serving("run", *flags) as client:
        post(client, users[0], "new", type="click")  # before their first answer
        for user in users:
            body = client.get("/recommend", params={"user": user}).json()
            arms[user], own = body["arm"], other if body["arm"] == "b" else run
            expected = own.recommend(user, never="item-7")["item"]
            assert [row["item"] for row in body["recommendations"]] == [*expected]
            similar = client.get("/similar", params={"item": "item-1", "user": user})
            assert similar.headers["X-Arm"] == arms[user]
        bulk = client.post("/recommend", json={"users": users, "k": 1}).json()["recommendations"]
        assert [(row["user"], row["arm"]) for row in bulk] == [*arms.items()]
        for user in users:
            kind = {"type": "purchase", "value": 8} if arms[user] == "b" else {"type": "click"}
            post(client, user, "item-1", **kind)
    result = answer("experiment", "run.store.sqlite")
    assert result == kg.experiment("other").record()
    assert {arm["name"]: arm["users"] for arm in result["arms"]} == Counter(arms.values())
    means = [[arm[name] for name in ("clicks", "purchases", "revenue")] for arm in result["arms"]]
    assert (means, result["answer"]) == ([[1, 0, 0], [0, 1, 8]], None)


def test_two_hosts_share_postgresql(run, postgres):
    def host():
        live = Live(Store(postgres, create=True))
        return TestClient(make_app(WatchingService(Path("run"), "cpu", live=live)))

    run.save("run")
    SHOWN.metadata.drop_all(sa.create_engine(postgres, poolclass=sa.NullPool))
    first, *rest = run.recommend(history=["item-12"], k=11)["item"]
    with host() as one, host() as other:
        post(one, "ann", "item-12")
        assert listed(other, "a\0b") != listed(other, "ann") == [first, *rest[:-1]]
        one.patch("/items", json={"items": [{"item": first, "available": False}]})
        eventually(lambda: listed(other, "ann") == rest)
        eventually(lambda: listed(one, "ann", rest_after=2) != rest)
