import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from threadpoolctl import threadpool_info

import kgrec_dpao as kg
from kgrec_dpao import contention, machine
from kgrec_dpao.testing.graphs import two_tastes

FREE = 10**12


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Write the kernel's files of an invented machine."""
    monkeypatch.setattr(machine, "_PROC", tmp_path)
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(available=FREE))

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n".replace("HERE", str(tmp_path)))

    return write


def test_the_tightest_of_nested_v2_limits_binds(system):
    system(
        {
            "cgroup": "0::/jobs/mine",
            "mountinfo": "30 20 0:26 / HERE/fs rw shared:4 - cgroup2 cgroup2 rw",
            "fs/jobs/mine/memory.max": "max",
            "fs/jobs/memory.max": 1000,
            "fs/jobs/memory.current": 700,
            "fs/jobs/memory.stat": "anon 550\ninactive_file 100\nactive_file 50",
            "fs/other/memory.max": 1,
        }
    )
    assert machine.available_memory() == 450
    system({"fs/jobs/mine/memory.max": 500, "fs/jobs/mine/memory.current": 400})
    assert machine.available_memory() == 100


@pytest.mark.parametrize(("root", "folder"), [("/", "fs/docker/a"), ("/docker/a", "fs")])
def test_a_v1_limit_is_found_from_the_host_and_from_a_container(system, root, folder):
    system(
        {
            "cgroup": "5:cpu,cpuacct:/\n4:memory:/docker/a\n0::/",
            "mountinfo": f"40 36 0:36 {root} HERE/fs rw - cgroup cgroup rw,memory",
            f"{folder}/memory.limit_in_bytes": 1000,
            f"{folder}/memory.usage_in_bytes": 300,
            f"{folder}/memory.stat": "inactive_file 1\ntotal_inactive_file 100",
        }
    )
    assert machine.available_memory() == 800


def test_missing_files_and_fields_are_no_failure(system):
    system({"status": "Name: python"})
    assert machine.available_memory() == FREE
    assert machine.peak_megabytes() > 1


@pytest.mark.parametrize(
    ("quota", "cores"),
    [
        ({"v2/job/cpu.max": "max 100000", "v1/cpu.cfs_quota_us": -1, "v1/cpu.cfs_period_us": 9}, 6),
        ({"v2/job/cpu.max": "400000 100000", "v2/cpu.max": "250000 100000"}, 3),
        ({"v1/cpu.cfs_quota_us": 50000, "v1/cpu.cfs_period_us": 100000}, 1),
    ],
)
def test_the_cores_follow_the_affinity_and_the_tightest_quota(system, monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    mounts = "3 2 0:2 / HERE/v2 rw - cgroup2 x rw\n4 2 0:3 / HERE/v1 rw - cgroup x rw,cpu,cpuacct"
    system({"cgroup": "5:cpu,cpuacct:/\n0::/job", "mountinfo": mounts} | quota)
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(("hosts", "cores", "used"), [(2, 1, 1), (1, 2, 1)])
def test_default_threads_exceed_neither_the_cores_nor_the_hosts(monkeypatch, hosts, cores, used):
    monkeypatch.setattr(machine, "usable_cores", lambda: cores)
    with machine.using_threads(hosts):
        assert kg.train(two_tastes(), "pop").record["threads"] == used
        assert torch.get_num_threads() == hosts


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, "100000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, None)],
)
def test_spinning_is_brief_unless_the_user_has_chosen(monkeypatch, given, spins):
    monkeypatch.setattr(os, "environ", dict(given))
    with machine.spinning_briefly():
        assert os.environ.get("GOMP_SPINCOUNT") == spins
    assert os.environ == given


@pytest.mark.slow
def test_threads_reach_every_library_and_are_given_back():
    with machine.using_threads(1):
        pass
    before = threadpool_info(), dict(os.environ)
    with machine.using_threads(1), machine.using_threads(2):
        assert {pool["num_threads"] for pool in threadpool_info()} == {2}
    assert (threadpool_info(), dict(os.environ)) == before


@pytest.mark.slow
def test_threads_reach_a_library_that_is_loaded_later():
    program = """
from threadpoolctl import threadpool_info
from kgrec_dpao.machine import using_threads
with using_threads(1):
    import sklearn.cluster, torch
    print({torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())})
"""
    plain = {name: text for name, text in os.environ.items() if "_THREADS" not in name}
    assert subprocess.check_output([sys.executable, "-c", program], env=plain).strip() == b"{1}"


def test_the_library_leaves_malloc_alone(monkeypatch):
    monkeypatch.setattr(machine, "ctypes", None)
    monkeypatch.setattr(machine.platform, "libc_ver", lambda: ("glibc", "2.36"))
    assert kg.train(two_tastes(), "bpr", epochs=1).evaluate()["test"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_the_address_space_limit_counts(monkeypatch):
    used = psutil.Process().memory_info().vms
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (used + 10**8, -1))
    assert machine.available_memory() == pytest.approx(1e8, rel=0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="libgomp's rule, and the kernel's counts")
def test_a_spare_team_sleeps_only_while_threads_wait_for_cores(monkeypatch):
    def times():
        counts[0] += 100
        counts[1] += waiting
        return {"1": tuple(counts)}

    def until_spare_threads_are(count):
        give_up = time.monotonic() + 60
        while len({*Path("/proc/self/task").iterdir()} - before) != count:
            assert time.monotonic() < give_up
            time.sleep(0.01)

    assert str(os.getpid()) in contention._times()
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setattr(contention, "_PERIOD", 0.01)
    monkeypatch.setattr(contention, "_times", times)
    counts, waiting = [0, 0], 10
    with machine.using_threads(2):
        before = {*Path("/proc/self/task").iterdir()}
        with contention.yielding_cores():
            for waiting, threads in (10, 1), (90, 3), (10, 1), (90, 3):  # noqa: B007
                until_spare_threads_are(threads)  # the watcher, and a team of two
            assert torch.get_num_threads() == 2
        until_spare_threads_are(0)
