"""Library code names an option only through ``caller``, and only one that exists."""

import ast
import re
from pathlib import Path

import click
import pytest

from kgrec_dpao.caller import called_from, option
from kgrec_dpao.commands.main import main

PACKAGE = Path(__file__).resolve().parents[1] / "kgrec_dpao"
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
FLAGS = {
    flag
    for command in main.commands.values()
    for parameter in command.get_params(click.Context(command))
    for flag in (*parameter.opts, *parameter.secondary_opts)
}


def faults(node, in_shell=False):
    """Each flag below ``node`` that a Python caller would read, or that no command has."""
    match node:
        case ast.Expr(ast.Constant()):  # a docstring
            return
        case ast.Constant(str(text)):
            yield from (flag for flag in FLAG.findall(text) if not in_shell or flag not in FLAGS)
        case ast.Call(ast.Name("option"), [ast.Constant(keyword), *values]):
            is_off = any(getattr(value, "value", None) is False for value in values)
            with called_from("shell"):
                flag = option(keyword, False if is_off else None)
            yield from {flag} - FLAGS
        case ast.Call(ast.Name("spelled"), keywords=wordings):
            for wording in wordings:
                yield from faults(wording.value, wording.arg == "shell")
            return
    for child in ast.iter_child_nodes(node):
        yield from faults(child, in_shell)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("raise Error(f'{name} exists; pass --force.')", ["--force"]),
        ("spelled(python='--out', shell='--force, or --fource')", ["--out", "--fource"]),
        ("option('time_col'), option('item_attrs'), option('time_column')", ["--time-column"]),
        ("option('force', True), option('force', False)", ["--no-force"]),
    ],
)
def test_a_fault_is_found(code, expected):
    assert list(faults(ast.parse(code))) == expected


def test_the_library_spells_no_flag_itself_and_names_only_real_ones():
    found = [
        (str(path.relative_to(PACKAGE)), flag)
        for path in PACKAGE.rglob("*.py")
        if not path.is_relative_to(PACKAGE / "commands") and path.name != "caller.py"
        if re.search(rb"--|option\(", source := path.read_bytes())
        for flag in faults(ast.parse(source))
    ]
    assert found == []
