import json
import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from hypothesis import settings
from playwright.sync_api import sync_playwright

from kgrec_dpao.commands.main import main

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    """Every test has its own data folder and working folder."""
    monkeypatch.setenv("KGREC_DATA_DIR", str(tmp_path / "datasets"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "datasets"


@pytest.fixture(params=["dgl", "fused"], scope="class")
def kernels(request):
    """Run the test on DGL's kernels, and again on the fused ones."""
    from kgrec_dpao.nn import use_kernels

    with use_kernels(request.param):
        yield


@pytest.fixture
def kgrec():
    """Run the program in this process: ``kgrec("info", "--json")`` gives click's ``Result``."""
    return lambda *args: CliRunner().invoke(main, [str(arg) for arg in args], prog_name="kgrec")


@pytest.fixture
def answer(kgrec):
    """The JSON of a command that must succeed."""

    def run(*args):
        result = kgrec(*args, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def open_page(browser):
    """``open_page(url_or_path, phone=False)`` gives a loaded page, at a desk's or a phone's width.

    The test fails if a script errs, opens a dialog, or asks for anything from another origin. Such
    a request is not sent.
    """
    contexts, problems = [], []

    def open_page(address, phone=False):
        url = address.resolve().as_uri() if isinstance(address, Path) else str(address)
        size = {"width": 375, "height": 700} if phone else {"width": 1200, "height": 800}
        contexts.append(context := browser.new_context(viewport=size))
        context.route(
            lambda asked: urlsplit(asked)[:2] != urlsplit(url)[:2],
            lambda route: (problems.append(route.request.url), route.abort()),
        )
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog), dialog.dismiss()))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which may not be redistributed."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the real data sets are not here")
    return SHARED_DATA
