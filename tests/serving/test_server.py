import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

import kgrec_dpao as kg
from tests.support import with_markup

CLI = Path(__file__).resolve().parents[2] / "cli.py"
CKG = with_markup()
USER, ITEM = CKG.users[0], CKG.items[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    kg.train(CKG, "kgin", epochs=2).save(folder := tmp_path_factory.mktemp("served") / "run")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    command = [sys.executable, CLI, "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=30) as client:
                yield client
        finally:
            process.terminate()


def test_http_the_command_and_python_agree(server, folder, answer):
    run, where = kg.load_run(folder), "<i>kind</i>=</td><script>1"
    lists = server.get("/recommend", params={"user": USER, "k": 3, "where": where}).json()
    assert lists == answer("recommend", folder, "--user", USER, "-k", 3, "--where", where)
    own = run.recommend(USER, 3, where=dict([where.split("=", 1)]))
    assert lists["recommendations"] == own.to_dict("records") != []

    lists = server.post("/recommend", json={"history": [ITEM, 7], "k": 3}).json()
    assert lists == answer("recommend", folder, "--history", ITEM, "--history", 7, "-k", 3)
    assert server.get("/similar", params={"item": ITEM}).json() == answer(
        "similar", folder, "--item", ITEM
    )
    assert server.get("/explain", params={"user": USER, "item": ITEM}).json() == run.explain(
        USER, ITEM
    )


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/recommend?user=nobody", None, 404),
        ("GET", "/recommend", None, 422),
        ("GET", "/recommend?user=x&k=1001", None, 422),
        ("GET", "/recommend?user=x&where=colour", None, 400),
        ("GET", "/similar?item=nothing&k=0", None, 422),
        ("GET", "/similar?item=x&never=y", None, 422),
        ("GET", "/similar?item=x&item=y", None, 422),
        ("GET", "/explain?user=x&item=y&depth=2", None, 422),
        ("GET", "/recommend?user=x&user=y", None, 422),
        ("GET", "/recommend?user=x&never=y&never=z&where=a=b&where=a=c", None, 400),
        ("GET", "/recommend?user=x", b'{"never": ["y"]}', 422),
        ("GET", "/items?q=x", None, 422),
        ("GET", "/health?deep=1", None, 422),
        ("POST", "/recommend?k=3", b'{"history": []}', 422),
        ("POST", "/recommend", b'{"history": [], "exclude": []}', 422),
        ("POST", "/explain", b'{"history": [], "item": "x", "never": []}', 422),
        ("GET", "/nowhere", None, 404),
        ("PUT", "/recommend", None, 405),
        ("POST", "/recommend", b"{", 422),
        ("POST", "/recommend", b'{"history": "a"}', 422),
        ("POST", "/recommend", rb'{"history": ["\ud800"]}', 422),
        pytest.param("POST", "/recommend", b" " * (2**20 + 1), 413, id="large"),
        pytest.param("POST", "/recommend", [b" " * 2**19] * 3, 413, id="chunked"),
    ],
)
def test_an_error_is_json_with_the_right_status(server, method, path, body, status):
    content = iter(body) if isinstance(body, list) else body
    response = server.request(
        method, path, content=content, headers={"content-type": "application/json"}
    )
    assert (response.status_code, list(response.json())) == (status, ["error"])


def test_on_loopback_it_answers_only_to_its_own_name(server):
    assert server.get("/health").json()["status"] == "ok"
    assert server.get("/health", headers={"host": "shop.example"}).status_code == 400


def test_sigterm_ends_it_during_a_half_sent_request():
    kg.train(CKG, "pop").save("run")
    command = [sys.executable, CLI, "serve", "run", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r":(\d+)$", process.stderr.readline())[1])
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall(
                    b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n"
                    b"Expect: 100-continue\r\n\r\n"
                )
                assert b"100 Continue" in client.recv(100)  # it now waits for the body
                process.terminate()
                assert "Traceback" not in process.communicate(timeout=30)[1]
        finally:
            process.kill()


def test_a_port_in_use_is_named(kgrec, folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = kgrec("serve", folder, "--port", taken.getsockname()[1])
    assert (result.exit_code, "--port" in result.stderr) == (1, True)


def test_the_page_shows_lists_and_reasons_with_markup_as_text(server, folder, open_page):
    run, page = kg.load_run(folder), open_page(server.base_url, phone=True)
    page.fill("#user", USER)
    page.press("#user", "Enter")
    best = run.recommend(USER, 1)["item"][0]
    expect(page.locator("summary").first).to_contain_text(best)
    page.locator("summary").first.click()
    expect(page.locator("details li").first).to_contain_text(
        run.explain(USER, best)["paths"][0]["text"]
    )

    page.fill("#search", "ALERT(5)")
    page.locator("#found button").click()
    history = [item for item in CKG.items if "(5)" in item]
    best = run.recommend(history=history, k=1)["item"][0]
    expect(page.locator("#list > li")).to_have_count(10)
    page.locator("summary").first.click()
    reason = run.explain(None, best, history=history)["paths"][0]["text"]
    expect(page.locator("details li").first).to_contain_text(reason)

    page.fill("#user", "<b>nobody")
    page.press("#user", "Enter")
    expect(page.locator("#message")).to_contain_text("Unknown user '<b>nobody'")
    assert page.locator("img, b, i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
