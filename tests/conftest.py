from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from kgrec_dpao.commands.main import main

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    """Every test has its own data folder and working folder."""
    monkeypatch.setenv("KGREC_DATA_DIR", str(tmp_path / "datasets"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "datasets"


@pytest.fixture
def kgrec():
    """Run the program in this process: ``kgrec("info", "--json")`` gives click's ``Result``."""
    return lambda *args: CliRunner().invoke(main, [str(arg) for arg in args], prog_name="kgrec")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which may not be redistributed."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the real data sets are not here")
    return SHARED_DATA
