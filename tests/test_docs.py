"""The manual's examples run, and it names what the code offers."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from kgrec_dpao.commands.main import main
from kgrec_dpao.graph import builders
from kgrec_dpao.models.registry import MODELS

pytestmark = pytest.mark.slow(first=True)
ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(autouse=True)
def example_data(data_dir):
    data_dir.mkdir()
    (data_dir / "example").symlink_to(ROOT / "datasets" / "example")


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def run_python(name):
    names = {}
    for block in examples(name, "python"):
        exec(block, names)
    return names


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("quickstart", "run"),
        ("builders", "smaller"),
        ("models", "h"),
        ("text", "shop"),
        ("events", "run"),
        ("production", "verdict"),
        ("research", "data"),
    ],
)
def test_the_python_examples_run(name, result):
    assert result in run_python(name)


def test_the_commands_run_in_the_manuals_order(kgrec):
    pages = "quickstart", "training", "models", "dpao", "comparing", "recommending", "serving"
    for name in (*pages, "events"):
        commands = re.findall(r"^kgrec (.*)", "".join(examples(name, "sh")), re.MULTILINE)
        assert commands
        for command in commands:
            result = kgrec(*shlex.split(command, comments=True))
            assert result.exit_code == 0, (command, result.stderr)
    assert Path("lists.csv").read_text().startswith("user,item,rank,score,label\n")
    assert "run" in run_python("serving")
    assert "run" in run_python("recommending")


def test_the_guide_to_backbones_runs(kgrec, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("gated.py").write_text(examples("backbones", "python")[0])
    for command in "".join(examples("backbones", "sh")).splitlines():
        result = kgrec(*shlex.split(command)[1:])
        assert result.exit_code == 0, (command, result.stderr)
    assert "interacts" in run_python("backbones")["gates"]


def test_every_command_builder_and_model_is_in_the_manual():
    pages = "".join(map(page, ("index", "builders", "training", "models", "dpao")))
    assert {*main.commands, *builders.__all__, *MODELS} <= {*re.findall(r"`([\w-]+)", pages)}
