"""The manual's notebooks run in a real kernel, with small values for their parameters."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from kgrec_dpao.testing.graphs import two_tastes

pytestmark = pytest.mark.slow(first=True)
NOTEBOOKS = Path(__file__).resolve().parents[1] / "docs" / "notebooks"
SMALL = """GRAPH, MODELS = 'tastes', ['pop', 'ease']
SEEDS, EPOCHS, TRIALS, DEPTH, BY_RELATION = 1, 1, 1, 2, False"""
# By notebook: what must hold at its end, and what it must have shown.
EXPECTED = {
    "shop": (
        "run.record['final'] and served['item'].tolist() == lists['item'].tolist()",
        ["<strong>Graph shop</strong>", "<strong>Run(ease on shop)</strong>"],
    ),
    "does-my-graph-help": (
        "len(comparison.table) == 3 and 'error' not in comparison.table",
        ["<th>shuffled</th>", "<iframe sandbox", "trainings done"],
    ),
    "own-layer": (
        "run.model.gates.abs().sum() > 0 and len(curves) == EPOCHS and len(study.table) == 4",
        ["<strong>Run(gated with DPAO on tastes)</strong>", "image/png", "Learning depths"],
    ),
}


def cells_of(name):
    for cell in nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4).cells:
        yield cell
        if "parameters" in cell.metadata.get("tags", ()):
            yield new_code_cell(SMALL)
    yield new_code_cell(f"assert {EXPECTED[name][0]}\n%reset -f")


def test_the_notebooks_run_and_show_their_results(monkeypatch, tmp_path):
    assert {path.stem for path in NOTEBOOKS.glob("*.ipynb")} == set(EXPECTED)
    replace(two_tastes(), name="tastes").save("tastes")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "jupyter"))
    # They share a kernel, because starting one and its workers takes longer than they do.
    books = {name: list(cells_of(name)) for name in EXPECTED}
    together = new_notebook()
    together.cells = [cell for cells in books.values() for cell in cells]
    NotebookClient(together, startup_timeout=300).execute()
    for name, (_, shown) in EXPECTED.items():
        outputs = str([cell.get("outputs") for cell in books[name]])
        assert [text for text in shown if text not in outputs] == []
