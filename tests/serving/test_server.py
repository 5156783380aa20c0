"""The routes, from a server that has neither torch nor DGL."""

import json
import socket
from urllib.parse import urlencode

import pytest
from fastapi.routing import iter_route_contexts
from prometheus_client.parser import text_string_to_metric_families
from pydantic import TypeAdapter

import kgrec_dpao as kg
from kgrec_dpao.serving.access import Access
from kgrec_dpao.serving.app import make_app
from tests.support import with_markup

CKG = with_markup()
USER, OTHER_USER = CKG.users[0], CKG.users[1]
ITEMS = list(CKG.items)
ITEM, ASK_USER = ITEMS[0], urlencode({"user": USER})
KIND, VALUE = "<i>kind</i>", "</td><script>1"
CONTROLS = [
    {"only": ITEMS[:6], "never": ITEMS[2:4]},
    {"where": [f"{KIND}!={VALUE}"], "include_seen": True},
    {"max_per": [f"{KIND}=1"]},
    {"diversity": 0.9},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    kg.train(CKG, "kgin", epochs=2).save(folder := tmp_path_factory.mktemp("served") / "run")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    return kg.load_run(folder)


@pytest.fixture(scope="module")
def server(serving, folder):
    with serving(folder, "--name-users") as client:
        yield client


def by_get_and_post(server, path, **asked):
    answer = server.get(path, params=asked).raise_for_status().json()
    assert server.post(path, json=asked).json() == answer
    return answer


def test_http_the_command_and_python_agree(server, folder, run, answer):
    where = f"{KIND}={VALUE}"
    lists = server.get("/recommend", params={"user": USER, "k": 3, "where": where}).json()
    assert lists == answer("recommend", folder, "--user", USER, "-k", 3, "--where", where)
    own = run.recommend(USER, 3, where={KIND: VALUE})
    assert lists["recommendations"] == own.to_dict("records") != []

    lists = by_get_and_post(server, "/recommend", history=[ITEM, 7], k=3)
    assert lists == answer("recommend", folder, "--history", ITEM, "--history", 7, "-k", 3)
    similar = by_get_and_post(server, "/similar", item=ITEM)
    assert similar == answer("similar", folder, "--item", ITEM)
    assert by_get_and_post(server, "/explain", user=USER, item=ITEM) == run.explain(USER, ITEM)


@pytest.mark.parametrize("controls", CONTROLS, ids=lambda controls: next(iter(controls)))
def test_every_control_reaches_every_list(server, run, controls):
    for path, key, asked, table in (
        ("/recommend", "recommendations", {"user": USER}, lambda **x: run.recommend(USER, **x)),
        (
            "/recommend",
            "recommendations",
            {"history": [ITEM]},
            lambda **x: run.recommend(history=[ITEM], **x),
        ),
        ("/similar", "similar", {"item": ITEM}, lambda **x: run.similar(ITEM, **x)),
    ):
        rows = by_get_and_post(server, path, **asked, **controls)[key]
        assert rows == table(**controls).to_dict("records") != table().to_dict("records")


def test_a_visit_changes_a_known_users_list_and_its_reasons(server, run):
    first, second = run.recommend(USER, 2)["item"]
    rows = by_get_and_post(server, "/recommend", user=USER, history=[first])["recommendations"]
    assert rows == run.recommend(USER, history=[first]).to_dict("records")
    assert first not in {row["item"] for row in rows}
    asked = {"user": USER, "item": second, "history": [first], "verb": "saw", "name_users": True}
    assert by_get_and_post(server, "/explain", **asked) == run.explain(**asked)


def test_json_takes_several_users_and_mappings(server, run):
    asked = {
        "users": [USER, OTHER_USER],
        "only": {USER: ITEMS[:8], OTHER_USER: ITEMS[4:]},
        "never": {OTHER_USER: ITEMS[4:6]},
        "max_per": {KIND: 1},
    }
    rows = server.post("/recommend", json=asked).json()["recommendations"]
    assert rows == run.recommend(**asked).to_dict("records") != []


def test_pairs_are_scored_in_order_and_an_unknown_one_is_null(server, run):
    best = run.recommend(USER, 1).iloc[0]
    answer = server.get("/score", params={"user": USER, "item": ["gone", best["item"]]}).json()
    assert [row["score"] for row in answer["scores"]] == [None, best["score"]]
    assert "gone" in answer["warnings"][0]
    pairs = [[USER, "gone"], {"user": USER, "item": best["item"]}]
    assert server.post("/score", json={"pairs": pairs}).json() == answer
    assert server.post("/score", json={"pairs": []}).json()["scores"] == []


@pytest.mark.parametrize("query", [ASK_USER, f"{ASK_USER}&k=3", f"k=100&{ASK_USER}"])
def test_the_fast_path_answers_as_the_route_does(server, query):
    fast, plain = (server.get(f"/recommend?{query}{more}") for more in ("", "&diversity=0"))
    assert fast.json() == plain.json()
    assert fast.json()["recommendations"]
    assert fast.headers["content-type"] == plain.headers["content-type"]


def test_every_answer_has_the_type_that_the_openapi_document_gives(server, run):
    user, item, history = {"user": USER}, {"item": ITEM}, {"history": [ITEM]}
    asked = {"GET /recommend": user, "POST /recommend": history, "GET /history": user}
    asked |= {"GET /similar": item, "POST /similar": item, "GET /item": item}
    asked |= {"GET /score": user | item, "POST /score": {"pairs": [[USER, "gone"]]}}
    asked |= {
        "GET /explain": user | {"item": ITEMS[5]},
        "POST /explain": history | {"item": ITEMS[5]},
    }
    asked["POST /events"] = {"events": [{"user": "newcomer", "item": ITEM}]}
    asked["PATCH /items"] = {"items": [{"item": ITEM, "available": True}]}
    asked |= {f"{m} {path}": item for m in ("GET", "POST") for path in ("/together", "/audience")}
    described, checked = server.get("/openapi.json").json()["paths"], set()
    for route in iter_route_contexts(make_app(run, Access(console=True)).routes):
        if getattr(route, "response_model", None) is None:
            continue
        [method], adapter = route.methods, TypeAdapter(route.response_model)
        given = {"params" if method == "GET" else "json": asked.get(f"{method} {route.path}")}
        response = server.request(method, route.path, **given).raise_for_status()
        typed = adapter.validate_json(response.content, strict=True)
        assert adapter.dump_python(typed, mode="json") == response.json()  # no key is left over
        for answer in described[route.path][method.lower()]["responses"].values():
            assert "$ref" in answer["content"]["application/json"]["schema"]
        checked.add(route.path)
    assert {*described} == {*checked, "/metrics"}


def test_metrics_count_requests_by_route_and_status(server):
    def samples():
        families = text_string_to_metric_families(server.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    before = samples()
    for path in (
        f"/recommend?{ASK_USER}",
        "/recommend?user=x&pin=nothing@1",
        "/made-up",
        "/another",
    ):
        server.get(path)
    after = samples()
    gained = {key: value - before.get(key, 0) for key, value in after.items()}
    assert gained["kgrec_requests_total", "/recommend", "200"] == 1
    assert gained["kgrec_requests_total", "/recommend", "404"] == 1
    assert gained["kgrec_requests_total", "other", "404"] == 2
    assert gained["kgrec_request_duration_seconds_bucket", "+Inf", "/recommend"] == 2
    assert gained["kgrec_request_duration_seconds_sum", "/recommend"] > 0
    assert after["kgrec_run_info", "kgin", "run", server.get("/health").json()["run_id"]] == 1


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/recommend?user=x&pin=nothing@1", None, 404),
        ("GET", "/recommend", None, 422),
        ("GET", "/recommend?user=x&k=1001", None, 422),
        ("GET", "/recommend?user=x&where=colour", None, 400),
        ("GET", "/similar?item=nothing&k=0", None, 422),
        ("GET", "/similar?item=x&history=y", None, 422),
        ("GET", "/recommend?user=x&diversity=nan", None, 422),
        ("GET", "/recommend?user=x&max_per=kind", None, 400),
        ("GET", f"/recommend?{ASK_USER}&k=1001", None, 422),
        ("GET", f"/recommend?{ASK_USER}&k=0", None, 422),
        ("GET", f"/recommend?{ASK_USER}", b"{}", 422),
        ("GET", "/history?user=nobody", None, 404),
        ("GET", "/item?item=nothing", None, 404),
        ("GET", "/explain?item=x", None, 422),
        ("POST", "/recommend", b"{}", 422),
        ("POST", "/recommend", b'{"user": "x", "users": ["y"]}', 422),
        ("POST", "/recommend", json.dumps({"users": ["x"] * 101, "k": 1000}).encode(), 422),
        ("POST", "/score", json.dumps({"pairs": [[n, 1] for n in range(1001)]}).encode(), 422),
        ("POST", "/score", b'{"pairs": [["x"]]}', 422),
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
    ids=lambda value: str(value)[:40],
)
def test_an_error_is_json_with_the_right_status(server, method, path, body, status):
    content = iter(body) if isinstance(body, list) else body
    response = server.request(
        method, path, content=content, headers={"content-type": "application/json"}
    )
    assert (response.status_code, list(response.json())) == (status, ["error"])


@pytest.mark.parametrize("path", ["/health", "/metrics", f"/recommend?{ASK_USER}", "/items", "/"])
def test_head_is_get_without_the_body(server, path):
    response = server.head(path)
    assert (response.status_code, response.content) == (200, b"")


def test_the_examples_in_the_docs_work(server):
    paths = server.get("/openapi.json").json()["paths"]
    routes = [(method, path, x) for path in paths for method, x in paths[path].items()]
    with_body = [route for route in routes if "requestBody" in route[2]]
    assert len(with_body) >= 4
    for method, path, route in with_body:
        example = route["requestBody"]["content"]["application/json"]["example"]
        server.request(method, path, json=example).raise_for_status()


def test_sigterm_ends_it_during_a_half_sent_request(serving, folder):
    with (
        serving(folder) as server,
        socket.create_connection(("127.0.0.1", server.base_url.port)) as client,
    ):
        client.sendall(
            b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n"
            b"Expect: 100-continue\r\n\r\n"
        )
        assert b"100 Continue" in client.recv(100)  # it now waits for the body
        server.process.terminate()
        assert "Traceback" not in server.process.communicate(timeout=30)[1]


def test_a_port_in_use_is_named(kgrec, folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = kgrec("serve", folder, "--port", taken.getsockname()[1])
    assert (result.exit_code, "--port" in result.stderr) == (1, True)
