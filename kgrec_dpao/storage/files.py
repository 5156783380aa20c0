"""Single files: atomic writes, locks and JSON."""

import filecmp
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from kgrec_dpao.errors import DataError

PathLike: TypeAlias = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-kgrec-"


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Keep this machine's other processes from locking ``folder``. A kill frees it."""
    if sys.platform == "win32":  # which cannot open a folder
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise DataError(
                f"Another command is writing to {folder}; wait for it, or choose another name."
            ) from None
        yield
    finally:
        os.close(descriptor)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder for drafts, which is removed after the block."""
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent) as scratch:
        yield Path(scratch)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to create a file or folder at; it is renamed to ``target`` after the block.

    A file replaces a file. A folder replaces only an empty folder.
    """
    target = target.resolve()
    with scratch_folder(target.parent) as scratch:
        yield scratch / target.name
        (scratch / target.name).replace(target)


@contextmanager
def new_file(path: Path, force: bool) -> Iterator[Path]:
    """``staged``, where replacing a file of other content needs ``force``."""
    if path.exists() and not path.is_file():
        what = "a folder" if path.is_dir() else "a pipe or a device"
        raise DataError(f"{path} is {what}; give the path of a file.")
    with staged(path) as draft:
        yield draft
        if path.exists() and not force and not filecmp.cmp(draft, path, shallow=False):
            raise DataError(f"{path} exists; choose another name, or pass --force to replace it.")


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    path.write_text(json.dumps(content, indent=indent, allow_nan=False), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
