"""Two machines, as two network namespaces that are joined by a cable and reach nothing else."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import kgrec_dpao as kg
from kgrec_dpao.testing.graphs import two_tastes
from tests.support import clear_tastes

pytestmark = pytest.mark.slow(first=True)
ROOT, BIN = Path(__file__).resolve().parents[2], Path(sys.executable).parent
ADDRESSES = "10.77.0.1", "10.77.0.2"


@pytest.fixture
def machines():
    """Two functions, each of which starts a command on its machine."""
    names = [f"kgrec-{os.getpid()}-{number}" for number in range(2)]

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True, capture_output=True)

    with ExitStack() as stack:
        for name in names:
            try:
                ip(f"netns add {name}")
            except (OSError, subprocess.CalledProcessError):
                pytest.skip("needs Linux's ip, and the right to add a network namespace")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
        yield [lambda *args, own=name: stack.enter_context(started(own, *args)) for name in names]


@contextmanager
def started(namespace, *command):
    environment = {"GLOO_SOCKET_IFNAME": "cable", "RAY_USAGE_STATS_ENABLED": "0"}
    environment |= {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    command = ["ip", "netns", "exec", namespace, *map(str, command)]
    options = {"env": os.environ | environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            left = subprocess.check_output(["ip", "netns", "pids", namespace], text=True).split()
            subprocess.run(["kill", "-KILL", *left], capture_output=True) if left else None


def test_torchrun_trains_on_two_machines(machines):
    clear_tastes().save("tastes")
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"
    train = "train", "--dataset=tastes", "--epochs=8", "--set=execution=sampled", "--out=run"
    ranks = [
        start(
            *torchrun, f"--master-addr={ADDRESSES[0]}", f"--node-rank={n}", ROOT / "cli.py", *train
        )
        for n, start in enumerate(machines)
    ]
    said = [rank.communicate(timeout=600)[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert ["Saved the run" in text for text in said] == [True, False]
    assert kg.load_run("run").evaluate(10)["test"]["recall@10"] > 0.7


def test_a_study_runs_on_another_machine_of_a_ray_cluster(machines, answer, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    two_tastes().save("tastes")
    head, cluster = (
        f"{ADDRESSES[0]}:6379",
        (BIN / "ray", "start", "--object-store-memory=100000000"),
    )
    # The head has no CPU to offer, so every job has to cross the cable.
    roles = (
        ["--head", "--include-dashboard=false", "--num-cpus=0"],
        [f"--address={head}", "--num-cpus=1"],  # a second would load torch again
    )
    for start, address, role in zip(machines, ADDRESSES, roles, strict=True):
        node = start(*cluster, f"--node-ip-address={address}", *role, "--block")
        assert any("Ray runtime started" in line for line in node.stdout)

    tune = "tune", "--dataset=tastes", "--backbone=ease", "--trials=2", "--threads=1"
    study = machines[0](sys.executable, ROOT / "cli.py", *tune, "--out=a", "--ray", head, "--json")
    found, expected = json.loads(study.communicate(timeout=600)[0]), answer(*tune, "--out=b")
    assert [row["score"] for row in found["trials"]] == [row["score"] for row in expected["trials"]]
