"""No work is lost between processes that share a folder, or to a kill or a power cut."""

import logging
import multiprocessing
import os
import signal
import sys
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.commands.main import main
from kgrec_dpao.errors import DataError
from kgrec_dpao.runs.run import Run
from kgrec_dpao.testing.graphs import two_tastes
from kgrec_dpao.training.trainer import Trainer

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="forks, to spare torch's import"),
]
IN_PLACE = "--out", "run", "--force"


def started(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def exit_code(process):
    process.join(120)
    return process.exitcode


def event():
    return multiprocessing.get_context("fork").Event()


def day(user):
    return pd.DataFrame({"user": [user], "item": ["item-1"]})


@pytest.fixture(autouse=True)
def one_thread():
    """A fork of a process with OpenMP threads hangs if it starts more."""
    from kgrec_dpao.machine import using_threads

    with using_threads(1):
        yield


@pytest.fixture
def runs():
    """Two runs that share no file. The first is saved."""
    both = kg.train(two_tastes(), "pop"), kg.train(two_tastes(90, seed=1), "itemknn")
    both[0].save("run")
    return both


@pytest.mark.parametrize("second", ["update", "forget"])
def test_a_second_change_waits_for_the_first(runs, second):
    loaded, waiting = event(), event()
    for user in ("ann", "bo"):
        day(user).to_csv(f"{user}.csv", index=False)

    def first():
        real = Run.update
        Run.update = lambda *args, **kw: loaded.set() or (waiting.wait(60) and real(*args, **kw))
        main(["update", "run", "--interactions", "ann.csv", *IN_PLACE])

    def other():
        logging.getLogger("kgrec_dpao.storage.locks").addFilter(lambda _: waiting.set())
        flags = {"update": ["--interactions", "bo.csv"], "forget": ["--user", "user-3"]}
        main([second, "run", *flags[second], *IN_PLACE])

    process = started(first)
    assert loaded.wait(60)
    assert (exit_code(started(other)), exit_code(process), waiting.is_set()) == (0, 0, True)
    users = kg.load_run("run").ckg.users
    assert "ann" in users
    assert "bo" in users if second == "update" else "user-3" not in users
    assert not list(Path("run").glob(".*"))


def test_programs_that_lock_lose_no_update(runs):
    def add(user):
        with kg.locked("run"):
            kg.load_run("run").update(day(user)).save("run", force=True)

    assert [*map(exit_code, [started(add, user) for user in "abcd"])] == [0] * 4
    assert set("abcd") <= set(kg.load_run("run").ckg.users)


def test_a_change_is_not_saved_over_one_that_it_has_not_seen(runs):
    mine, theirs = kg.load_run("run"), kg.load_run("run")
    for user in ("ann", "bo"):
        theirs = theirs.update(day(user))
        theirs.save("run", force=True)
    with pytest.raises(DataError, match="after this one was loaded"):
        mine.update(day("cy")).save("run", force=True)
    assert "bo" in kg.load_run("run").ckg.users
    mine.save("run", force=True)  # unchanged, so this is a way back that was asked for
    assert "bo" not in kg.load_run("run").ckg.users


def test_nor_is_a_change_to_a_graph():
    two_tastes().save("graph")
    loaded = kg.load_ckg("graph")
    two_tastes(seed=1).save("graph", force=True)
    with pytest.raises(DataError, match="after this one was loaded"):
        loaded.forget("user-1").save("graph", force=True)


def test_a_folder_that_is_training_is_refused_until_the_training_dies(runs, kgrec):
    training = event()
    two_tastes().save("tastes")
    day("ann").to_csv("ann.csv", index=False)

    def train():
        Trainer.step = lambda *_: training.set() or signal.pause()
        kg.train("tastes", "bpr", out="run", force=True)

    process = started(train)
    try:
        assert training.wait(60)
        files = set(Path("run").rglob("*"))
        for command in (
            ["update", "run", "--interactions", "ann.csv"],
            ["forget", "run", "--user", "user-3"],
            ["train", "--dataset", "tastes", "--backbone", "pop"],
        ):
            assert "Another command is writing" in kgrec(*command, *IN_PLACE).stderr
        with pytest.raises(DataError, match="Another command is writing"):
            runs[1].save("run", force=True)
        assert set(Path("run").rglob("*")) == files
        assert kg.load_run("run").record["backbone"] == "pop"
    finally:
        process.kill()
        process.join()
    assert kgrec("update", "run", "--interactions", "ann.csv", *IN_PLACE).exit_code == 0


def test_a_reader_gets_the_old_run_or_the_new(runs):
    def save_in_turns():
        for turn in range(40):
            runs[turn % 2].save("run", force=True)

    writers, found = [started(save_in_turns) for _ in range(2)], set()
    while any(writer.is_alive() for writer in writers):
        run = kg.load_run("run")
        found.add((run.record["backbone"], len(run.ckg.users)))
    assert [*map(exit_code, writers)] == [0, 0]
    assert found == {("pop", 80), ("itemknn", 90)}


def test_a_kill_at_any_step_leaves_a_whole_run_that_reading_does_not_touch(runs):
    def save_and_die(step):
        real, calls = Path.replace, count()

        def replace(*paths):
            if next(calls) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*paths)

        Path.replace = replace
        runs[1].save("run", force=True)

    found = []
    while exit_code(started(save_and_die, len(found))) == -signal.SIGKILL:
        left = set(Path("run").rglob("*"))
        found.append(kg.load_run("run").record["backbone"])
        assert set(Path("run").rglob("*")) == left
        runs[0].save("run", force=True)
        assert not list(Path("run").glob(".*"))
    assert found == sorted(found, reverse=True)
    assert set(found) == {"pop", "itemknn"}


@pytest.mark.parametrize("folder", ["run", "new/deep/run"])
def test_content_is_on_the_disk_before_its_name_and_the_name_before_the_end(
    runs, folder, monkeypatch
):
    flushed, owed, fsync, rename = set(), set(), os.fsync, Path.replace

    def flush(descriptor):
        fsync(descriptor)
        flushed.add(os.fstat(descriptor).st_ino)
        owed.discard(os.fstat(descriptor).st_ino)

    def replace(draft, target):
        assert {path.stat().st_ino for path in (draft, *draft.rglob("*"))} <= flushed
        owed.add(target.parent.stat().st_ino)
        return rename(draft, target)

    monkeypatch.setattr(os, "fsync", flush)
    monkeypatch.setattr(Path, "replace", replace)
    runs[1].save(folder, force=True)
    assert not owed
    new = [*Path(folder).rglob("*"), Path(folder), *[*Path(folder).parents] * (folder != "run")]
    assert {path.stat().st_ino for path in new} <= flushed
