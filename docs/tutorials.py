"""Runs the tutorials in an empty folder, and writes their real output into the pages.

A ``console`` block has commands after ``$``, each followed by its output. A first line of ``...``
stands for what the command logs. The tests run the same blocks.
"""

import contextlib
import os
import re
import runpy
import shlex
import sys
import tempfile
from io import StringIO
from pathlib import Path

from click.testing import CliRunner

from kgrec_dpao.commands.main import main

DOCS = Path(__file__).resolve().parent
STEP = re.compile(r"(?m)^\$ (?!kgrec serve|curl)((?:.*\\\n)*.*)\n((?:(?!\$ |```).*\n)*)")


def output_of(command, shown):
    program, *arguments = shlex.split(command.replace("\\\n", ""))
    if program == "python":
        with contextlib.redirect_stdout(StringIO()) as printed:
            runpy.run_path(str(DOCS.parent / arguments[0]))
        return printed.getvalue()
    result = CliRunner().invoke(main, arguments, prog_name=program)
    assert result.exit_code == 0, (command, result.output)
    log = "...\n" if shown.startswith("...") else result.stderr
    return (log + result.stdout).replace(str(Path.cwd()), "/path/to/checkout")


def refreshed(step):
    return f"$ {step[1]}\n{output_of(*step.groups())}"


if __name__ == "__main__":
    os.environ.pop("KGREC_DATA_DIR", None)
    for page in [Path(name).resolve() for name in sys.argv[1:]] or DOCS.glob("tutorial-*.md"):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            page.write_text(STEP.sub(refreshed, page.read_text(encoding="utf-8")), encoding="utf-8")
