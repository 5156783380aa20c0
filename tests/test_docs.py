"""The manual's examples run, and it names what the code offers."""

import re
import shlex
from pathlib import Path

import pytest

from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.graph import builders
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.training.config import TrainingConfig

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(autouse=True)
def example_data(data_dir):
    data_dir.mkdir()
    (data_dir / "example").symlink_to(ROOT / "datasets" / "example")


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "result"), [("quickstart", "run"), ("builders", "smaller"), ("architecture", "h")]
)
def test_the_python_examples_run(name, result):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page(name), re.DOTALL):
        exec(block, names)
    assert result in names


def test_the_quick_starts_commands_run(kgrec):
    for command in re.findall(r"^kgrec (.*)", page("quickstart"), re.MULTILINE):
        result = kgrec(*shlex.split(command))
        assert result.exit_code == 0, result.stderr
    assert Path("lists.csv").read_text().startswith("user,item,rank,score,label\n")


def test_every_builder_model_and_setting_is_in_the_manual():
    groups = TrainingConfig, DPAOConfig, *(model.Config for model in MODELS.values())
    names = {*builders.__all__, *MODELS, *(name for group in groups for name in group.model_fields)}
    quoted = set(re.findall(r"`(\w+)", page("builders") + page("training") + page("dpao")))
    assert names <= quoted
