import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).resolve().parents[2]
# make test builds an environment from requirements-serve.txt. Without it, imports are blocked.
LIGHT_PYTHON = os.environ.get("KGREC_SERVE_PYTHON")
ABSENT = "torch dgl pyarrow sklearn yaml matplotlib networkx implicit optuna requests"
WITH_BLOCKED_IMPORTS = f"""
import sys
sys.modules.update(dict.fromkeys({ABSENT.split()}))
from kgrec_dpao.commands.main import main
main()
"""


@pytest.fixture(scope="session")
def light_kgrec():
    """The start of a command line that runs the program without torch, DGL or Arrow."""
    if LIGHT_PYTHON:
        return [LIGHT_PYTHON, ROOT / "cli.py"]
    return [sys.executable, "-c", WITH_BLOCKED_IMPORTS]


@pytest.fixture(scope="session")
def serving(light_kgrec):
    """``with serving(folder, *flags) as client``; ``client.process`` is the server."""

    @contextmanager
    def serving(folder, *flags):
        command = [*light_kgrec, "serve", Path(folder).absolute(), "--port", 0, *flags]
        options = {"stderr": subprocess.PIPE, "text": True, "cwd": ROOT}
        with subprocess.Popen([*map(str, command)], **options) as process:
            try:
                line = process.stderr.readline()
                address = re.search(r"http://127\.0\.0\.1:\d+", line)
                assert address, line
                with httpx.Client(base_url=address[0], trust_env=False, timeout=60) as client:
                    client.process = process
                    yield client
            finally:
                process.terminate()

    return serving
