import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from kgrec_dpao.testing.graphs import two_tastes

pytestmark = pytest.mark.slow
CLI = Path(__file__).resolve().parents[2] / "cli.py"


def alive(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                yield process


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_sigterm_to_a_study_leaves_no_process():
    two_tastes().save("tastes")
    endless = "--set", "epochs=1000000", "--set", "patience=1000000"
    command = [sys.executable, CLI, "kg-test", "--dataset", "tastes", "--threads", "1", *endless]
    study = psutil.Popen(command, stderr=subprocess.DEVNULL)
    has_worker = wait_until(lambda: any(child.children() for child in study.children()), 120)
    family = [study, *study.children(recursive=True)]
    try:
        assert has_worker
        study.terminate()
        assert wait_until(lambda: not any(alive(family)), 30)
    finally:
        for process in alive(family):
            process.kill()
        study.wait()
