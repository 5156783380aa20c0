"""A real server on loopback, in this process, whose lists wait until the test lets them go."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice
from threading import Event, Thread
from types import SimpleNamespace

import httpx
import pytest
import uvicorn

import kgrec_dpao as kg
from kgrec_dpao.inference.recommender import Recommender
from kgrec_dpao.serving import queues
from kgrec_dpao.serving.app import make_app
from kgrec_dpao.testing.graphs import two_tastes
from tests.serving.test_swapping import until

CKG = two_tastes()
BULK = {"users": list(CKG.users)[:20], "k": 1000, "diversity": 1}


@pytest.fixture
def slow(monkeypatch):
    state, recommend = SimpleNamespace(go=Event(), calls=0), Recommender.recommend

    def held(self, users, history, k, *rest):
        if k == BULK["k"]:
            state.calls += 1
            state.go.wait(60)
        return recommend(self, users, history, min(k, 2), *rest)

    server = uvicorn.Server(uvicorn.Config(make_app(kg.train(CKG, "ease")), log_config=None))
    monkeypatch.setattr(Recommender, "recommend", held)
    monkeypatch.setattr(queues, "LONGEST_WAIT", 60)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        state.address = listener.getsockname()
        (thread := Thread(target=server.run, args=[[listener]])).start()
        url = f"http://127.0.0.1:{state.address[1]}"
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as state.client:
            yield state
        state.go.set()
        server.should_exit = True
        thread.join()


def test_overload_gets_a_503_while_health_and_pages_are_answered(slow):
    with ThreadPoolExecutor(20) as pool:
        asked = [pool.submit(slow.client.post, "/recommend", json=BULK) for _ in range(20)]
        for refused in islice(as_completed(asked, 30), 3):
            assert (refused.result().status_code, refused.result().headers["retry-after"]) == (
                503,
                "1",
            )
        assert slow.client.get("/health").is_success
        assert slow.client.get("/recommend", params={"history": CKG.items[0]}).is_success
        slow.go.set()
    answers = [one.result().json() for one in asked if one.result().is_success]
    assert len(answers) == 17
    assert [row["user"] for row in answers[0]["recommendations"][::2]] == BULK["users"]


def test_a_request_that_waits_too_long_gets_a_503(slow, monkeypatch):
    with ThreadPoolExecutor() as pool:
        pool.submit(slow.client.post, "/recommend", json=BULK)
        until(lambda: slow.calls)
        monkeypatch.setattr(queues, "LONGEST_WAIT", 0.01)
        assert slow.client.post("/recommend", json=BULK).status_code == 503
        slow.go.set()


@pytest.mark.parametrize("padding", [0, 200_000])  # a large body pauses the server's reading
def test_no_work_is_done_for_clients_that_have_left(slow, padding):
    body = json.dumps(BULK) + " " * padding
    head = f"POST /recommend HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n"
    clients = [socket.create_connection(slow.address) for _ in range(5)]
    for client in clients:
        client.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
    until(lambda: slow.calls and slow.client.get("/health"))
    for client in clients:
        client.close()
    for _ in range(3):  # turns of the server's loop, in which it sees them leave
        slow.client.get("/health")
    slow.go.set()
    until(lambda: 'status="499"} 5' in slow.client.get("/metrics").text)
    assert slow.calls == 1  # of 20 for each client
