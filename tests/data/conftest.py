import itertools
from pathlib import Path

import pytest

from kgrec_dpao.data import notes
from kgrec_dpao.data.inputs import read_inputs
from kgrec_dpao.data.options import BuildOptions


@pytest.fixture
def file():
    """Save text or bytes under a name, or under a new one that ends in .csv."""
    numbers = itertools.count(1)

    def save(content, name=None):
        name = name or f"table{next(numbers)}.csv"
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save


class Read:
    """What ``read_inputs`` made of some tables, in plain terms."""

    def __init__(self, tables, options):
        needs_time = options.pop("needs_time", False)
        with notes.recording() as self.noted:
            self.inputs = read_inputs(BuildOptions(**tables, **options), needs_time)
        self.log, self.warnings = self.inputs.interactions, " ".join(self.noted.warnings)
        self.pairs = self.log[["user", "item"]].to_numpy().tolist()
        self.triples = {*map(tuple, self.inputs.triples[["head", "relation", "tail"]].to_numpy())}
        self.tails = {tail for _, _, tail in self.triples}


@pytest.fixture
def read(file):
    """``read("user,item\\nu,a\\n", items=...)``: text with a line break is saved as a file."""

    def source(table):
        if isinstance(table, list):
            return [source(part) for part in table]
        is_content = isinstance(table, bytes) or (isinstance(table, str) and "\n" in table)
        return file(table) if is_content else table

    def run(interactions="user,item\nu,a\nu,b\nv,b\nv,c\n", **options):
        flags = [flag for flag in ("items", "users", "triples", "links", "test") if flag in options]
        tables = {"interactions": interactions} | {flag: options.pop(flag) for flag in flags}
        return Read({flag: source(table) for flag, table in tables.items()}, options)

    return run
