import shutil
import sys
from pathlib import Path

import pytest

from kgrec_dpao.testing.graphs import two_tastes


@pytest.fixture(autouse=True)
def mine(data_dir, monkeypatch):
    """The working folder has the graph ``tastes`` and the module ``mine``."""
    two_tastes().save("tastes")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # or a quick edit might go unnoticed
    yield Path(shutil.copy(Path(__file__).parents[1] / "own_backbone.py", "mine.py"))
    sys.modules.pop("mine", None)
