"""The examples in docstrings run, and every public name has one."""

import doctest
import inspect
from importlib import import_module
from pathlib import Path

import pytest

from kgrec_dpao.models.registry import MODELS

pytestmark = pytest.mark.slow
ROOT = Path(__file__).resolve().parents[1]
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in (ROOT / "kgrec_dpao").rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)
PUBLIC = (
    "kgrec_dpao",
    "kgrec_dpao.callbacks",
    "kgrec_dpao.graph.builders",
    "kgrec_dpao.models",
    "kgrec_dpao.nn",
)


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_run(module):
    options = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    result = doctest.testmod(import_module(module), optionflags=options, verbose=False)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_has_an_example(module):
    package = import_module(module)
    models = {model.__name__ for model in MODELS.values()}  # all are used alike
    names = sorted(set(package.__all__) - models)
    assert [name for name in names if not has_example(getattr(package, name))] == []


@pytest.mark.parametrize("name", ["Run", "CKG"])
def test_every_method_of_runs_and_graphs_has_an_example(name):
    members = vars(getattr(import_module("kgrec_dpao"), name))
    methods = {key: getattr(value, "func", value) for key, value in members.items()}
    public = {k: v for k, v in methods.items() if k[0] != "_" and inspect.isfunction(v)}
    assert public
    assert [key for key, method in public.items() if not has_example(method)] == []


def has_example(value):
    return ">>> " in (value.__doc__ or "")
