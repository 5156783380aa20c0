"""No command changes a file that it did not write."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import kgrec_dpao as kg
from kgrec_dpao.commands.main import main
from kgrec_dpao.errors import DataError
from kgrec_dpao.studies import workers
from kgrec_dpao.testing.graphs import two_tastes

pytestmark = pytest.mark.slow
STORED = Path(__file__).parents[1] / "runs" / "stored"
POP = "train", "--dataset", "tastes", "--backbone", "pop"
TUNE = "tune", "--dataset", "tastes", "--backbone", "itemknn", "--trials", 1


@pytest.fixture(autouse=True)
def tastes(monkeypatch):
    two_tastes().save("tastes")
    # A process for each of a study's jobs would only make these tests slow.
    monkeypatch.setattr(
        workers._Processes, "run", lambda self, task: workers._attempt(task, self._setup)
    )


def plant(folder, *names):
    """Write files of the user's, and return a check that they are still the same files."""
    paths = [Path(folder, name) for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"epochs": 1}')

    def states():
        return [p.exists() and (p.stat().st_ino, p.read_bytes()) for p in paths]

    before = states()
    return lambda: states() == before


def names_in(folder):
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "unfinished/thesis.tex",
        "unfinished/training.json",
        "unfinished/state/a",
        "graph/a",
    ],
)
def test_a_folder_of_the_users_is_not_taken_for_a_run(kgrec, name, force):
    is_intact = plant("mine", name)
    result = kgrec(*POP, "--out", "mine", *force)
    assert (result.exit_code, "is not a run" in result.stderr) == (1, True)
    assert is_intact()
    assert names_in("mine") == {name}


@pytest.mark.parametrize("content", [b'{"format": "kgrec-run", "fi', b"", bytes(99), b"[]", None])
@pytest.mark.parametrize("name", ["run/run.json", "run/graph/ckg.json", "tastes/ckg.json"])
def test_force_replaces_a_folder_whose_manifest_is_damaged(name, content):
    ckg = kg.load_ckg("tastes")
    kg.train(ckg, "pop").save("run")
    is_intact = plant(".", "run/notes.txt", "tastes/notes.txt")
    Path(name).unlink() if content is None else Path(name).write_bytes(content)
    kg.train(ckg, "itemknn").save("run", force=True)
    ckg.save("tastes", force=True)
    assert kg.load_run("run").record["backbone"] == "itemknn"
    assert kg.load_ckg("tastes").fingerprint == ckg.fingerprint
    assert is_intact()


def test_a_copy_of_a_manifest_makes_no_run(kgrec, answer):
    answer(*POP, "--out", "run")
    Path("mine").mkdir()
    shutil.copy("run/run.json", "mine")
    assert "is not a run" in kgrec(*POP, "--out", "mine", "--force").stderr


@pytest.mark.parametrize("stored", [None, "format-1", "format-2", "training-1"])
def test_a_replaced_run_keeps_the_users_files_in_place(answer, stored, monkeypatch):
    answer(*POP, "--out", "fresh")
    shutil.copytree(STORED / stored if stored else "fresh", "run")
    mine = "notes.txt", "graph/lists.csv", "unfinished/state/fit/mine.npz", "report.html"
    is_intact = plant(Path("run").resolve(), *mine)
    monkeypatch.chdir("run")
    answer("train", "--dataset", "../tastes", "--backbone", "itemknn", "--out", ".", "--force")
    assert is_intact()
    assert names_in(".") == names_in("../fresh") | set(mine)
    assert kg.load_run(".").record["backbone"] == "itemknn"


@pytest.mark.parametrize("stored", [None, "study-1"])
def test_a_replaced_study_loses_only_its_own_files(answer, stored):
    answer(*TUNE, "--out", "fresh")
    if stored:
        shutil.copytree(STORED / stored, "study")
    else:
        answer(*TUNE[:-1], 2, "--out", "study")
    mine = "notes.txt", "jobs/pop/mine.npz", "tables/mine.csv", "rounds/notes.txt"
    is_intact = plant("study", *mine)
    answer(*TUNE, "--out", "study", "--force")
    assert is_intact()
    assert names_in("study") == names_in("fresh") | set(mine)


def test_a_report_replaces_only_a_report(kgrec, answer):
    answer(*POP, "--out", "run")
    answer("report", "run")
    answer("train", "--dataset", "tastes", "--backbone", "itemknn", "--out", "run", "--force")
    answer("report", "run")
    is_intact = plant("run", "report.html")
    assert "--force" in kgrec("report", "run").stderr
    assert is_intact()


@pytest.mark.parametrize("name", ["graph", "scorer.npz", "unfinished"])
def test_nothing_is_written_or_removed_through_a_link(kgrec, answer, name):
    answer(*POP, "--out", "run")
    Path("run/unfinished").mkdir()
    Path("elsewhere").mkdir()
    Path("run", name).symlink_to(Path("run", name).rename(Path("elsewhere", name)).resolve())
    before = {file: Path("elsewhere", file).stat().st_ino for file in names_in("elsewhere")}
    assert f"run/{name} is in the way" in kgrec(*POP, "--out", "run", "--force").stderr
    assert before == {file: Path("elsewhere", file).stat().st_ino for file in names_in("elsewhere")}
    assert kg.load_run("run").record["backbone"] == "pop"


def test_out_may_be_a_link_to_a_run(answer):
    answer(*POP, "--out", "run")
    Path("latest").symlink_to("run")
    answer("train", "--dataset", "tastes", "--backbone", "itemknn", "--out", "latest", "--force")
    assert Path("latest").is_symlink()
    assert kg.load_run("run").record["backbone"] == "itemknn"


def test_a_manifest_cannot_name_files_outside_its_folder():
    is_intact = plant(".", "thesis.tex")
    manifest = json.loads(Path("tastes/ckg.json").read_text())
    manifest["files"] |= {"../thesis.tex": "", str(Path("thesis.tex").resolve()): ""}
    Path("tastes/ckg.json").write_text(json.dumps(manifest))
    two_tastes(seed=1).save("tastes", force=True)
    assert is_intact()


def test_a_pipe_is_not_replaced_by_a_file(kgrec, answer):
    answer(*POP, "--out", "run")
    os.mkfifo("lists.csv")
    assert "a pipe" in kgrec("recommend", "run", "--all", "--out", "lists.csv", "--force").stderr
    assert Path("lists.csv").is_fifo()


@pytest.mark.parametrize("name", ["scorer.npz", "model.npz", "graph/arrays.npz"])
def test_a_file_from_another_run_is_named_as_damage(name):
    for seed in (0, 1):
        kg.train(two_tastes(seed=seed), "bpr", epochs=1).save(f"run-{seed}")
    shutil.copy(Path("run-1", name), Path("run-0", name))
    with pytest.raises(DataError, match=f"damaged.*{name} is not the file"):
        kg.load_run("run-0")


@pytest.mark.parametrize("seed", range(6))
def test_no_command_changes_a_file_that_it_did_not_write(kgrec, answer, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setenv("KGREC_DATA_DIR", "work")
    answer("train", "--dataset", "tastes", "--backbone", "kgin", "--epochs", 1, "--out", "run")
    Path("new.csv").write_text("head,relation,tail\nnew,shelf,shelf-1\n")
    Path("log.csv").write_text("user,item\na,x\na,y\nb,x\n")
    folder = "work/out.ckg"
    with_force = [
        (*POP, "--out", folder),
        (*POP, "--set", "no_such_setting=1", "--out", folder),
        ("train", "--dataset", "tastes", "--backbone", "bpr", "--epochs", 1, "--out", folder),
        ("add-items", "run", "--triples", "new.csv", "--out", folder),
        ("build-ckg", "--dataset", "out", "--interactions", "log.csv"),
        (*TUNE, "--out", folder),
    ]
    without = [
        ("report", folder),
        ("report", "run", "--out", f"{folder}/report.html", "--tables", f"{folder}/tables"),
        ("recommend", "run", "--all", "--out", f"{folder}/lists.csv"),
        ("export", "run", "--out", f"{folder}/lists.csv"),
    ]
    parents = "", "graph", "unfinished", "unfinished/state/fit", "jobs/itemknn", "tables"
    files = "run.json", "ckg.json", "study.json", "training.json", "ids.json", "epochs.npz"
    files += "best.json", "trial-1.npz", "report.html", "trials.csv", "lists.csv", "notes.txt"
    assert kgrec(*with_force[[0, 2, 3, 4, 5, 5][seed]]).exit_code == 0
    checks = []
    for _ in range(10):
        for name in (Path(rng.choice(parents), rng.choice(files)) for _ in range(2)):
            if not Path(folder, name).exists():
                checks.append(plant(folder, name))
        commands = [*with_force, *((*command, "--force") for command in with_force), *without]
        command = commands[rng.integers(len(commands))]
        said = kgrec(*command).stderr
        assert "--debug" not in said, (command, said)
        assert all(is_intact() for is_intact in checks), command


SINGLE = [
    (name, option)
    for name, command in main.commands.items()
    for option in command.params
    if option.param_type_name == "option" and not (option.multiple or option.is_flag)
]


def test_no_repeated_flag_is_dropped_in_silence(kgrec):
    for name, option in SINGLE:
        flag = option.opts[0]
        twice = flag, *"1" * option.nargs, option.opts[-1], *"2" * option.nargs
        said = kgrec(name, *twice, "--no-such-flag").stderr
        assert f"{flag} was given 2 times" in said or f"{flag} takes one value" in said, name


def test_a_later_setting_wins_with_a_warning_but_a_second_file_is_refused(kgrec):
    result = kgrec(
        *POP, "--model=itemknn", "--set", "shrink=1", "--set", "shrink=2", "--out", "run"
    )
    assert kg.load_run("run").record["settings"]["shrink"] == 2
    assert result.stderr.count("the last is used") == 2
    assert "Warning" not in kgrec(*POP, "--seed", 1, "--seed", 1, "--out", "same").stderr
    assert kgrec(*POP, "--out", "a", "--out", "b").exit_code == 2
