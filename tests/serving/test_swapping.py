"""A running server takes new runs, in one process and in several."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Event

import httpx
import psutil
import pytest

import kgrec_dpao as kg
from kgrec_dpao.serving import served
from kgrec_dpao.serving.served import WatchingService
from kgrec_dpao.testing.graphs import two_tastes

STORED = Path(__file__).parents[1] / "runs" / "stored"
CKG = two_tastes()
USER = CKG.users[0]


@pytest.fixture(scope="module")
def runs():
    return {name: kg.train(CKG, name) for name in ("pop", "ease", "itemknn")}


def until(condition):
    for _ in range(3000):
        if result := condition():
            return result
        time.sleep(0.02)
    pytest.fail("It did not happen.")


def point(link, target):
    Path("next-link").symlink_to(target)
    Path("next-link").replace(link)


def health(server):
    """From a connection of its own, which a retiring worker cannot hold."""
    return server.get("/health", headers={"connection": "close"}).json()


@pytest.mark.parametrize("workers", [1, 2])
def test_no_request_fails_across_swaps_and_each_comes_from_one_run(serving, runs, workers):
    lists = {name: run.recommend(USER)["item"].tolist() for name, run in runs.items()}
    ended, answers = Event(), []

    def ask(server):
        with httpx.Client(base_url=server.base_url, trust_env=False, timeout=60) as client:
            while not ended.wait(0.005):
                answer = client.get("/recommend", params={"user": USER}).raise_for_status().json()
                answers.append([row["item"] for row in answer["recommendations"]])

    runs["pop"].save("live")
    flags = "--workers", workers, "--check-every", 0.02
    with serving("live", *flags) as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask, server) for _ in range(3)]
        try:
            for name in ("ease", "itemknn", "pop"):
                runs[name].save("live", force=True)
                until(lambda name=name: health(server)["backbone"] == name)
                until(lambda name=name: answers[-1:] == [lists[name]])
        finally:
            ended.set()
        for client in clients:
            client.result()
        assert {*map(tuple, answers)} == {*map(tuple, lists.values())}
        counted = f'kgrec_requests_total{{route="/recommend",status="200"}} {len(answers)}.0'
        until(lambda: counted in server.get("/metrics").text)
        assert 'kgrec_swaps_total{outcome="taken"} 3.0' in server.get("/metrics").text


def test_a_worker_that_dies_is_replaced_and_none_outlives_its_parent(serving, runs):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    runs["pop"].save("live")
    with serving("live", "--workers", 2) as server:
        parent = psutil.Process(server.process.pid)
        until(lambda: len(parent.children()) == 2)
        for worker in (first := parent.children()):
            worker.kill()
        until(lambda: len({*parent.children()} - {*first}) == 2)
        assert health(server)["status"] == "ok"
        workers = parent.children()
        parent.kill()
        until(lambda: not any(map(is_alive, workers)))


def test_without_torch_it_serves_what_python_does_and_says_what_it_cannot(serving, runs):
    runs["ease"].save("ease")
    kg.train(CKG, "kgat", epochs=1, depth=1).save("kgat")
    for name in ("format-3-auto", "format-3-sequential", "format-3-text"):
        kg.load_run(STORED / name).save(name)
    point("live", "ease")
    with serving("live", "--check-every", 0.02) as server:
        for name in ("ease", "format-3-auto", "format-3-sequential", "format-3-text"):
            point("live", name)
            until(lambda name=name: health(server)["run"] == name)
            run = kg.load_run(name)
            user, item = run.ckg.users[0], run.ckg.items[0]
            for path, asked, expected in (
                ("/recommend", {"user": user}, run.recommend(user)),
                ("/recommend", {"history": [item]}, run.recommend(history=[item])),
                ("/similar", {"item": item, "diversity": 0.5}, run.similar(item, diversity=0.5)),
                ("/score", {"pairs": [[user, item]]}, run.score([(user, item)])),
            ):
                rows, _ = server.post(path, json=asked).raise_for_status().json().values()
                assert rows == [pytest.approx(row, abs=1e-5) for row in expected.to_dict("records")]
            assert server.get("/items", params={"search": item}).json()["items"][0]["item"] == item

        point("live", "kgat")
        until(lambda: health(server)["run"] == "kgat")
        assert server.get("/recommend", params={"user": USER}).status_code == 200
        refused = server.post("/recommend", json={"history": [CKG.items[0]]})
        assert (refused.status_code, "needs torch" in refused.json()["error"]) == (501, True)
        point("live", STORED / "format-2-kgcn")
        assert "needs torch" in until(lambda: health(server)["swap_error"])
        assert health(server)["run"] == "kgat"


def test_without_torch_the_commands_recommend_and_refuse_to_train(light_kgrec, runs):
    def kgrec(*args):
        environment = os.environ | {"PYTHONPATH": str(Path(kg.__file__).parents[1])}
        return subprocess.run(
            [*light_kgrec, *args], capture_output=True, text=True, env=environment
        )

    runs["ease"].save("run")
    assert (
        runs["ease"].recommend(USER)["item"][0] in kgrec("recommend", "run", "--user", USER).stdout
    )
    assert "is not installed here" in kgrec("train", "--backbone", "kgin").stderr


def test_a_half_copied_run_is_refused_and_taken_once_it_is_whole(runs):
    runs["pop"].save("live")
    runs["ease"].save("new")
    service = WatchingService(Path("live"), "cpu")
    first = service.served
    assert not service.swap()
    assert 0 <= (datetime.now(UTC) - first.saved_at).total_seconds() < 600

    shutil.copy("new/run.json", "live")
    assert not service.swap()
    assert (service.served, "damaged" in service.swap_error) == (first, True)
    shutil.copy("new/scorer.npz", "live")
    assert service.swap()
    assert service.swap_error is None
    assert service.served.run_id not in (None, first.run_id)


def test_a_run_that_goes_and_comes_back_clears_the_error(runs):
    runs["pop"].save("live")
    service = WatchingService(Path("live"), "cpu")
    Path("live").rename("aside")
    assert (service.swap(), "No run at" in service.swap_error) == (False, True)
    Path("aside").rename("live")
    assert (service.swap(), service.swap_error) == (False, None)


def test_a_run_that_changes_while_it_is_read_is_read_again(runs):
    def overtaken(*args):
        run = kg.load_run(*args)
        monkeypatch.undo()
        runs["itemknn"].save(live, force=True)
        return run

    runs["pop"].save(live := Path("live").resolve())
    service = WatchingService(live, "cpu")
    runs["ease"].save(live, force=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(served, "load_run", overtaken)
        assert not service.swap()
    assert service.swap()
    assert service.served.run.record["backbone"] == "itemknn"


def test_a_runs_date_survives_a_copy(runs):
    runs["pop"].save("run")
    date = served.Served.load(Path("run"), "cpu").saved_at
    os.utime("run/run.json", (0, 0))
    assert served.Served.load(Path("run"), "cpu").saved_at == date
