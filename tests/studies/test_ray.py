"""Studies on a local Ray cluster, and how Ray's refusals are told."""

import secrets
from contextlib import suppress
from ipaddress import ip_address
from unittest.mock import Mock

import psutil
import pytest

import kgrec_dpao as kg
from kgrec_dpao.studies import workers

pytestmark = pytest.mark.slow(first=True)
ray = pytest.importorskip("ray")


def listening_addresses():
    for one in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):  # a job's worker may be ending
            sockets = [own for own in one.net_connections() if own.status == psutil.CONN_LISTEN]
            yield from [(one.name(), own.laddr.ip) for own in sockets]


def test_a_local_cluster_stays_on_loopback_and_finds_what_one_machine_finds(mine, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    options, addresses = {"epochs": 2, "trials": 2, "threads": 1}, set()
    here = kg.tune("tastes", "mine:Damped", **options)
    mine.unlink()  # as on a cluster, whose other machines lack the file
    watch = {"on_trial": lambda *_: addresses.update(listening_addresses())}
    callbacks = [type("Watch", (), watch)()]
    on_ray = kg.tune("tastes", "mine:Damped", ray="local", callbacks=callbacks, **options)
    assert on_ray.table.drop(columns="seconds").equals(here.table.drop(columns="seconds"))
    assert "raylet" in dict(addresses)
    assert [x for x in addresses if not ip_address(x[1].removeprefix("::ffff:")).is_loopback] == []


def test_a_local_cluster_is_not_started_without_a_token(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("It starts."))
    with pytest.raises(kg.KgrecError, match="unset RAY_AUTH_MODE"):
        kg.tune("tastes", "ease", ray="local")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (ray.exceptions.AuthenticationError("No token"), "needs its token.*ray get-auth-token"),
        (ConnectionError("Version mismatch"), "Version mismatch"),
    ],
)
def test_a_refusal_is_told_by_its_cause(monkeypatch, error, words):
    monkeypatch.setattr(ray, "init", Mock(side_effect=error))
    with pytest.raises(kg.KgrecError, match=words):
        kg.tune("tastes", "ease", ray="head:6379")


def test_a_failed_task_is_not_blamed_on_memory():
    words = workers._in_words(ray.exceptions.NodeDiedError("The node was preempted.\nMore."))
    assert words == "Ray reports NodeDiedError: The node was preempted."
