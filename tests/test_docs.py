"""The manual's examples run, its tutorials show real output, and it names only real flags."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from docs.tutorials import DOCS, STEP, output_of
from kgrec_dpao.commands.main import main

PAGES = {path.stem: path.read_text(encoding="utf-8") for path in DOCS.glob("*.md")}
PAGES["README"] = (DOCS.parent / "README.md").read_text(encoding="utf-8")
QUICKER = {
    "--time-budget 60": "--time-budget 2",
    "--trials 4 --seeds 3": "--time-budget 0.5 --seeds 1",
    "--seeds 3": "--set epochs=1 --seeds 1",
    "--out runs/kgin-demo": "--out runs/kgin-demo --epochs 1",
}
NOTHING_LEARNED = "python", "kgrec build-ckg", "kgrec together", "kgrec update"
longest = pytest.mark.slow(first=True)


@pytest.fixture(autouse=True)
def example_data(data_dir, monkeypatch):
    monkeypatch.delenv("KGREC_DATA_DIR")  # the manual has the default, which is the same folder
    data_dir.mkdir()
    (data_dir / "example").symlink_to(DOCS.parent / "datasets" / "example")


@pytest.fixture
def run_commands(kgrec):
    def run(name):
        commands = re.findall(r"(?m)^kgrec (.*)", "".join(examples(name, "sh")))
        assert commands
        for command in commands:
            result = kgrec(*shlex.split(command, comments=True))
            assert result.exit_code == 0, (command, result.stderr)

    return run


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[name], re.DOTALL)


def run_python(name):
    names = {}
    for block in examples(name, "python"):
        exec(block, names)
    return names


def follow(tutorial):
    """What is learned varies with the machine, so of such output only the start is compared."""
    steps = STEP.findall(PAGES[tutorial])
    assert steps
    for command, shown in steps:
        quick = re.sub("|".join(QUICKER), lambda flags: QUICKER[flags[0]], command)
        printed = output_of(quick, shown)
        expected, got = (re.sub(r"[-+]?\d+\.\d+", "#", text).split() for text in (shown, printed))
        length = None if command.startswith(NOTHING_LEARNED) else 3
        assert got[:length] == expected[:length], "Run python docs/tutorials.py."


@longest
def test_the_shops_tutorial_and_the_guides_that_continue_it(run_commands):
    follow("tutorial-shop")
    for name in ("data", "training", "comparing", "recommending"):
        run_commands(name)
    assert Path("lists.csv").read_text().startswith("user,item,rank,score,label")
    Path("rules.toml").write_text(examples("recommending", "toml")[0])
    assert output_of("kgrec recommend runs/shop --user alice --rules rules.toml", "")
    assert "run" in run_python("recommending")
    assert "run" in run_python("production")
    run_commands("forgetting")


@longest
def test_the_researchers_tutorial():
    follow("tutorial-research")
    assert "path" in run_python("tutorial-research")


@longest
def test_the_examples_of_dpao(run_commands):
    run_commands("dpao")


@pytest.mark.slow
def test_the_guide_to_python():
    assert "h" in run_python("research")


@pytest.mark.slow
def test_the_guide_to_backbones(run_commands, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("gated.py").write_text(examples("backbones", "python")[0])
    run_commands("backbones")
    assert "interacts" in run_python("backbones")["gates"]


def test_every_flag_in_the_prose_is_a_commands():
    options = [option for command in main.commands.values() for option in command.params]
    known = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    of_commands = (text for name, text in PAGES.items() if name != "benchmarks")
    prose = re.sub(r"(?s)```.*?```|`python benchmarks.*?`", "", "".join(of_commands))
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", prose)) - known <= {"--help"}
