import gc
import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
from click.testing import CliRunner
from hypothesis import settings

from kgrec_dpao.commands.main import main

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SECRET = "s3cr3t"
PASSWORD = f"{SECRET}#@/{SECRET}"  # of PostgreSQL
SLOW_FIXTURES = {"browser", "light_kgrec", "postgres", "shared_data"}

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries' objects live to the end, so the garbage collector need never walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker("slow")
    yield
    # The longest go first, so that no core is left alone with one at the end.
    items.sort(key=lambda item: not any(m.kwargs.get("first") for m in item.iter_markers("slow")))


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """Only a power cut could tell. The programs that tests start do wait."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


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
    from playwright.sync_api import sync_playwright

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


@pytest.fixture(scope="session")
def postgres():
    """The URL of a real server on loopback."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if programs is None:
        pytest.skip("needs Debian's postgresql")
    owner = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
        spare.close()
        Path(folder, "password").write_text(PASSWORD)
        if owner:
            shutil.chown(folder, owner)
            shutil.chown(Path(folder, "password"), owner)

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=owner, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-N", "-U", "shop", "-E", "UTF8", "-A", "scram-sha-256", "--pwfile=password")
        run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"postgresql://shop:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
