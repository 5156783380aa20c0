"""Runs and graphs outlive a kill, Ctrl-C and a full disk."""

import errno
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.graph.builders import demo_ckg
from kgrec_dpao.runs.folders import is_unfinished
from kgrec_dpao.storage.locks import occupied
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import two_tastes, with_times
from kgrec_dpao.training import checkpoints
from kgrec_dpao.training.trainer import Trainer
from tests.pipeline.children import CONTEXT, run_command, started
from tests.support import TRAINED, elsewhere

pytestmark = pytest.mark.slow(first=True)
ROOT = Path(__file__).resolve().parents[2]
DPAO = ["--dpao", "--set=depth=2", *(f"--set={key}={value}" for key, value in QUICK_DPAO.items())]
TRAIN = ["train", "--dataset", "tastes", "--threads", "1", "--epochs", "4"]
LONG_WAY = [*TRAIN, *DPAO, "--refit", "--set=message_dropout=0.2", "--set=edge_dropout=0.2"]


@pytest.fixture(autouse=True)
def tastes(monkeypatch):
    monkeypatch.setattr(checkpoints, "_WORK_PER_WRITE", 0)
    two_tastes().save("tastes")


def outcome(folder):
    """All that a run stores, but for its times."""

    def untimed(fields):
        return {key: value for key, value in fields.items() if not re.search("seconds|_at$", key)}

    stored = {name: dict(np.load(Path(folder, name))) for name in ("model.npz", "scorer.npz")}
    return json.loads(Path(folder, "run.json").read_text(), object_hook=untimed), stored


def assert_same_run(one, other):
    np.testing.assert_equal(outcome(one), outcome(other))
    assert not Path(one, "unfinished").exists()


def failing_at(monkeypatch, owner, name, call, error):
    real, calls = getattr(owner, name), iter(range(1, 10**6))

    def replacement(*args, **keywords):
        if next(calls) == call:
            raise error
        return real(*args, **keywords)

    monkeypatch.setattr(owner, name, replacement)


@pytest.mark.parametrize("name", TRAINED)
def test_every_model_resumes_exactly_after_ctrl_c(name, kgrec, answer, monkeypatch):
    command = [
        *TRAIN,
        "--backbone",
        name,
        *["--set=pretrain_epochs=1"] * (name in ("cgkr", "kgpolicy")),
    ]
    if name == "sasrec":
        with_times(two_tastes()).save("tastes", force=True)
    answer(*command, "--out", "whole")
    failing_at(monkeypatch, Trainer, "step", 8, KeyboardInterrupt)
    result = kgrec(*command, "--out", "broken")
    assert (result.exit_code, "--resume broken" in result.stderr) == (130, True)
    assert Path("broken/unfinished/state/fit/epochs.npz").exists()
    answer("train", "--resume", "broken")
    assert_same_run("broken", "whole")


@pytest.mark.parametrize(
    ("flags", "writes"),
    [
        ([], [1, 4, 3, 4, 4]),
        (["--set=execution=sampled", "--backbone=kgat"], [9]),
        (["--set=reward=paper", "--set=walk_length=8", "--set=agents=shared"], [4]),
        (["--backbone=auto"], [15]),
    ],
)
def test_a_full_disk_loses_nothing(flags, writes, kgrec, answer, monkeypatch):
    """Each of ``writes`` fails, counted from where the training last began or was resumed."""
    answer(*LONG_WAY, *flags, "--out", "whole")
    command, resume = [*LONG_WAY, *flags, "--out", "broken"], ["train", "--resume", "broken"]
    for attempt, write in enumerate(writes):
        error = OSError(errno.ENOSPC, "Disk full")
        failing_at(monkeypatch, checkpoints, "write_arrays", write, error)
        assert "Disk full" in kgrec(*(resume if attempt else command)).stderr
        assert "--resume broken" in kgrec("evaluate", "broken").stderr
        assert "--resume broken" in kgrec(*command, "--seed=1").stderr
    answer(*resume)
    assert_same_run("broken", "whole")


def killed_after(seconds, *command):
    """Whether the kill came before the command's end, and for how long it ran."""
    child = started(run_command, command, is_ready := CONTEXT.Event())
    assert is_ready.wait(600)
    start = time.monotonic()
    child.join(seconds)
    child.kill()
    child.join()
    assert child.exitcode in (0, -9)
    return child.exitcode != 0, time.monotonic() - start


def test_forty_kills_of_training(answer):
    # With a small model, more of the kills meet a write, and fewer meet arithmetic.
    train = [*TRAIN, *DPAO, "--refit", "--backbone=lightgcn", "--set=dim=8"]
    rng, kills, count = np.random.default_rng(0), 0, 0
    _, duration = killed_after(None, *train, "--out", "whole", "--json")
    while kills < 40:
        folder, count = Path(f"run-{count}"), count + 1
        for _ in range(5):  # a resumed run is killed too
            command = (
                ["train", "--resume", folder]
                if is_unfinished(folder)
                else [*train, "--out", folder]
            )
            if not (folder / "run.json").exists():
                kills += killed_after(duration * rng.random() * 0.6, *command, "--json")[0]
        has_begun = is_unfinished(folder) or (folder / "run.json").exists()
        answer(*(["train", "--resume", folder] if has_begun else [*train, "--out", folder]))
        assert_same_run(folder, "whole")


def test_a_kill_before_a_drafts_first_byte_leaves_nothing_behind():
    class Killed(kg.callbacks.Callback):
        def on_epoch(self, *_):
            scratch = Path("run/unfinished/state/.partial-kgrec-dead")
            scratch.mkdir(parents=True, exist_ok=True)
            (scratch / ".in-use").touch()

    kg.train(two_tastes(), "bpr", epochs=1, out="run", callbacks=[Killed()])
    assert not Path("run/unfinished").exists()


def test_ten_kills_of_building(data_dir):
    rng, kills = np.random.default_rng(0), 0
    whole = {demo_ckg(seed=seed).fingerprint for seed in (0, 1)}
    build = (
        "build-ckg",
        "--dataset",
        "demo",
        "--no-titles-as-text",
    )  # trying them is most of a build
    _, duration = killed_after(None, *build)
    while kills < 10:
        command = *build, "--force", "--seed", rng.integers(2)
        kills += killed_after(duration * rng.uniform(0.3, 1), *command)[0]
        assert kg.load_ckg(data_dir / "demo.ckg").fingerprint in whole


@pytest.fixture
def broken(kgrec, monkeypatch):
    failing_at(monkeypatch, Trainer, "step", 8, KeyboardInterrupt)
    kg.train("tastes", "pop").save("run")
    kgrec(*TRAIN, "--out", "run", "--force")
    return Path("run/unfinished")


def test_a_forced_run_replaces_the_old_one_only_when_it_ends(broken, answer):
    assert kg.load_run("run").record["backbone"] == "pop"
    two_tastes(seed=1).save("tastes", force=True)
    assert answer("train", "--resume", "run") == answer("train", "--resume", "run")
    assert kg.load_run("run").ckg.fingerprint == two_tastes().fingerprint


def test_a_file_that_appears_in_the_folder_costs_neither_it_nor_the_run(answer, monkeypatch):
    real = Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *args: Path("run/notes").touch() or real(*args))
    assert answer(*TRAIN, "--out", "run")["epochs"] == 4
    assert Path("run/notes").exists()


def test_two_commands_cannot_write_one_run(broken, kgrec):
    with elsewhere(occupied(Path("run"))):
        for command in (["train", "--resume", "run"], [*TRAIN, "--out", "run", "--force"]):
            assert "Another command is writing" in kgrec(*command).stderr
    assert (broken / "state/fit/epochs.npz").exists()


def test_a_damaged_or_newer_checkpoint_is_named_as_such(broken, kgrec):
    (broken / "state/fit/epochs.npz").write_bytes(b"PK\x03\x04")
    assert "epochs.npz is damaged" in kgrec("train", "--resume", "run").stderr
    (broken / "training.json").write_text('{"format_version": 99}')
    assert "upgrade" in kgrec("train", "--resume", "run").stderr


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"}
    command += [ROOT / "cli.py", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_train_as_one_and_survive_a_lost_worker():
    from tests.pipeline.distributed_worker import gradients, train_and_lose_a_worker

    ranks = [started(train_and_lose_a_worker, rank, LONG_WAY) for rank in range(2)]
    for rank in ranks:
        rank.join(600)
    assert [rank.exitcode for rank in ranks] == [1, -9]
    torch.testing.assert_close(torch.load("gradients.pt"), gradients())
    assert Path("broken/unfinished/state/fit/epochs.npz").exists()
    assert Path("said").read_text().count("Saved the run in whole") == 1

    resumed = torchrun("train", "--resume", "broken")
    assert resumed.returncode == 0, resumed.stderr
    assert_same_run("broken", "whole")
