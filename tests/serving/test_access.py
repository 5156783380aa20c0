"""Keys, host names, and what the server keeps to itself. No test listens off loopback."""

import logging
from pathlib import Path

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import kgrec_dpao as kg
from kgrec_dpao.inference.recommender import Recommender
from kgrec_dpao.serving import server
from kgrec_dpao.serving.access import Access
from kgrec_dpao.serving.app import make_app

KEY = {"authorization": "Bearer first-key"}
USER = "customer-3"


@pytest.fixture(scope="module")
def run():
    rows = [(f"customer-{u}", f"sku-{(u + n) % 12}") for u in range(20) for n in range(5)]
    return kg.train(kg.build_ckg(pd.DataFrame(rows, columns=["user", "item"])), "ease", final=True)


@pytest.fixture
def keys():
    Path("keys").write_bytes(b"\xef\xbb\xbffirst-key\r\n\r\nsecond-key\n")
    return Path("keys")


def client_at(address, run, **choices):
    app = make_app(run, Access.at(address, address, **choices))
    return TestClient(app, "http://localhost")


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "192.0.2.1"])
def test_off_loopback_it_does_not_start_without_a_key(kgrec, monkeypatch, host):
    monkeypatch.setattr(server.socket, "create_server", lambda *_, **__: pytest.fail("It listens."))
    result = kgrec("serve", "run", "--host", host)
    assert (result.exit_code, "--api-key-file" in result.stderr) == (2, True)


@pytest.mark.parametrize("text", [b"", b" \n", b"two words", "key".encode("utf-16")])
def test_a_file_without_a_usable_key_is_refused(keys, text):
    keys.write_bytes(text)
    with pytest.raises(kg.KgrecError, match="one key a line"):
        Access.at("localhost", "127.0.0.1", keys)


@pytest.mark.parametrize("console", [False, True])
def test_every_route_needs_the_key(run, keys, console):
    client = client_at("0.0.0.0", run, api_key_file=keys, console=console)
    paths = client.get("/openapi.json", headers=KEY).json()["paths"]
    asked = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    for method, path in [*asked, ("get", f"/recommend?user={USER}"), ("head", "/items")]:
        for wrong in (None, "Bearer", "Bearer first", "first-key", "Basic first-key"):
            headers = {"authorization": wrong} if wrong else {}
            assert client.request(method, path, headers=headers).status_code == 401
    for right in ("Bearer first-key", "bearer second-key"):
        assert client.get(f"/recommend?user={USER}", headers={"authorization": right}).is_success
    assert client.get("/health").json() == {"status": "ok"}
    assert client.get("/health", headers=KEY).json()["backbone"] == "ease"
    assert {client.get(page).status_code for page in ("/", "/docs")} == {200 if console else 401}


@pytest.mark.parametrize(
    ("address", "choices", "status"),
    [
        ("127.0.0.1", {}, 200),
        ("127.0.0.1", {"console": False}, 403),
        ("127.0.0.1", {"allow_host": ["shop.example"]}, 403),
        ("0.0.0.0", {}, 403),
        ("0.0.0.0", {"console": True}, 200),
    ],
)
def test_where_others_reach_it_users_are_listed_only_by_choice(run, keys, address, choices, status):
    client = client_at(address, run, api_key_file=keys, **choices)
    paths = "/", "/users", f"/history?user={USER}", "/audience?item=sku-1"
    answers = [client.get(path, headers=KEY) for path in paths]
    answers += [client.post("/audience", headers=KEY, json={"item": "sku-1"})]
    assert {answer.status_code for answer in answers} == {status}
    assert status == 200 or "--console" in answers[0].json()["error"]


def test_only_the_operator_lets_explanations_name_users(run):
    asked = {"user": USER, "item": "sku-9", "name_users": True}
    for is_allowed, status in ((False, 403), (True, 200)):
        client = client_at("127.0.0.1", run, name_users=is_allowed)
        assert client.get("/explain", params=asked).status_code == status
        assert client.post("/explain", json=asked).status_code == status


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_it_answers_to_its_own_names_and_the_allowed_ones(run, address):
    client = client_at(address, run, allow_host=["https://Shop.example:8443", "*.internal"])
    for host in ("localhost:8000", "[::1]:8000", "shop.EXAMPLE", "api.internal:80"):
        assert client.get("/health", headers={"host": host}).status_code == 200
    for host in ("other.example", "shop.example.other", "", "["):
        refused = client.get("/health", headers={"host": host})
        assert (refused.status_code, "--allow-host" in refused.text) == (400, True)


def test_a_failure_is_logged_without_its_message(run, monkeypatch, caplog):
    monkeypatch.setattr(Recommender, "score", lambda _, users, items: {}[users[0]])
    with caplog.at_level(logging.ERROR):
        answer = client_at("127.0.0.1", run).get(f"/score?user={USER}&item=sku-1")
    assert (answer.status_code, "/score failed with KeyError" in caplog.text) == (500, True)
    assert USER not in caplog.text + answer.text


def test_no_log_error_or_metric_of_a_real_server_names_a_customer(serving, run, keys):
    run.save("run")
    with serving("run", "--api-key-file", keys.absolute(), "--allow-host", "shop.example") as live:
        live.headers.update(KEY | {"host": "shop.example"})
        for path in (
            "/recommend?user=customer-gone&history=sku-1",
            "/score?user=customer-gone&item=sku-1",
        ):
            assert live.get(path).json()["warnings"]
        assert live.get(f"/{USER}").status_code == 404
        paths = "/health", "/metrics", "/openapi.json", "/similar?item=sku-1&user=nobody"
        said = [live.get(path).text for path in paths]
        live.process.terminate()
        assert "customer-" not in "".join([*said, live.process.communicate()[1]])
