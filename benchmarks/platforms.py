"""Whether the requirements resolve to wheels on other platforms. It installs nothing.

    python benchmarks/platforms.py

pip reads environment markers as this machine's, so ours are applied here first.
"""

import subprocess
import sys
from configparser import ConfigParser
from itertools import product
from tempfile import TemporaryDirectory

from common import HERE, print_table
from packaging.requirements import Requirement

PLATFORMS = {
    "Windows": ("win32", ["win_amd64"]),
    "macOS, Apple silicon": ("darwin", ["macosx_14_0_arm64"]),
    "macOS, Intel": ("darwin", ["macosx_14_0_x86_64"]),
    "Linux, ARM": (
        "linux",
        [f"manylinux{v}_aarch64" for v in ("_2_28", "_2_27", "_2_26", "_2_24", "2014")],
    ),
}


def outcome(name: str, python: str) -> str:
    (system, tags), setup = PLATFORMS[name], ConfigParser()
    setup.read(HERE.parent / "setup.cfg")
    markers = {"sys_platform": system, "python_version": python}
    wanted = [
        f"{own.name}{own.specifier}"
        for own in map(Requirement, setup["options"]["install_requires"].strip().splitlines())
        if own.marker is None or own.marker.evaluate(markers)
    ]
    flags = ["--only-binary=:all:", f"--python-version={python}"]
    flags += [f"--platform={tag}" for tag in tags]
    with TemporaryDirectory() as folder:
        # Without dependencies, or torch would ask for Linux's CUDA libraries on every platform.
        command = [sys.executable, "-m", "pip", "download", "--no-deps", f"--dest={folder}"]
        done = subprocess.run([*command, *flags, *wanted], capture_output=True, text=True)
    errors = [line for line in done.stderr.splitlines() if line.startswith("ERROR")]
    return errors[-1] if done.returncode else "resolves"


if __name__ == "__main__":
    cases = product(PLATFORMS, ("3.11", "3.12"))
    print_table(["Platform", "Python", "Outcome"], ([*case, outcome(*case)] for case in cases))
