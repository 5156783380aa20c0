"""One virtual environment per peer: their requirements conflict with ours and each other's."""

import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENVIRONMENTS = HERE.parent / ".envs"


@dataclass(frozen=True)
class Requirements:
    python: str  # major.minor
    pins: Path
    extensions: Path | None = None  # compiled against what `pins` installs

    def fingerprint(self) -> str:
        files = [path.read_text() for path in (self.pins, self.extensions) if path]
        return hashlib.sha256("\n".join([self.python, *files]).encode()).hexdigest()


PEERS = {
    "recbole": Requirements("3.11", HERE / "recbole.txt", HERE / "recbole-extensions.txt"),
    "warprec": Requirements("3.12", HERE / "warprec.txt"),
    "practitioners": Requirements(
        "3.11", HERE / "practitioners.txt", HERE / "practitioners-extensions.txt"
    ),
}


def python_for(peer: str) -> Path:
    """Return the interpreter of `peer`'s environment, installing it if its pins are not met."""
    if peer not in PEERS:
        raise ValueError(f"unknown peer {peer!r}; choose from {', '.join(PEERS)}")
    needs = PEERS[peer]
    folder = ENVIRONMENTS / peer
    python = folder / "bin" / "python"
    marker = folder / "installed.sha256"
    if python.exists() and marker.exists() and marker.read_text() == needs.fingerprint():
        return python

    marker.unlink(missing_ok=True)
    subprocess.run([_find_python(needs.python), "-m", "venv", folder], check=True)
    install = [python, "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, "-r", needs.pins], check=True)
    if needs.extensions:
        subprocess.run(
            [*install, "--no-build-isolation", "-r", needs.extensions],
            env=os.environ | {"FORCE_ONLY_CPU": "1"},
            check=True,
        )
    marker.write_text(needs.fingerprint())
    return python


def _find_python(version: str) -> str:
    variable = f"KGREC_PYTHON{version.replace('.', '')}"
    names = (
        [os.environ[variable]] if variable in os.environ else [sys.executable, f"python{version}"]
    )
    probe = "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)"
    for candidate in filter(None, map(shutil.which, names)):
        answer = subprocess.run(
            [candidate, "-c", probe],
            env=os.environ | {"PYENV_VERSION": version},  # a pyenv shim only runs if selected
            capture_output=True,
            text=True,
            check=False,
        )
        found, _, executable = answer.stdout.strip().partition(" ")
        if found == version:
            return executable
    raise RuntimeError(
        f"Python {version} not found: put python{version} on PATH, or set {variable} to its path"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or PEERS:
        print(python_for(name))
