"""Versioned folders of JSON and plain arrays, written whole or not at all. Nothing is pickled."""

import ctypes
import filecmp
import json
import os
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np

from kgrec_dpao.errors import DataError

PathLike: TypeAlias = str | os.PathLike[str]
_HERE, _EXCHANGE = -100, 2  # renameat2's AT_FDCWD and RENAME_EXCHANGE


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
def staged(target: Path, last_check: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yield a path to create a file or folder at; it replaces ``target`` if the block succeeds.

    No other writer comes between ``last_check`` and the replacement.
    """
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        draft = Path(scratch, target.name)
        yield draft
        if not draft.is_dir():
            draft.replace(target)
            return
        with locked(target.parent):
            last_check()
            _put_folder(draft, target, aside=Path(f"{scratch}.previous"))


@contextmanager
def new_file(path: Path, force: bool) -> Iterator[Path]:
    """``staged``, where replacing a file of other content needs ``force``."""
    if path.is_dir():
        raise DataError(f"{path} is a folder; give the path of a file.")
    with staged(path) as draft:
        yield draft
        if path.exists() and not force and not filecmp.cmp(draft, path, shallow=False):
            raise DataError(f"{path} exists; choose another name, or pass --force to replace it.")


def _put_folder(draft: Path, target: Path, aside: Path) -> None:
    if not target.is_dir():
        draft.replace(target)
        return
    if _exchanged(draft, target):
        return
    # A rename cannot replace a full folder. The old one waits outside the scratch folder, so that
    # it survives a failure between the two renames.
    target.rename(aside)
    try:
        draft.rename(target)
    except BaseException:
        aside.rename(target)
        raise
    shutil.rmtree(aside)


def _exchanged(one: Path, other: Path) -> bool:
    """Swap two folders in one step, where Linux and the file system can."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return swap is not None and swap(_HERE, bytes(one), _HERE, bytes(other), _EXCHANGE) == 0


@dataclass(frozen=True)
class FolderFormat:
    """A kind of stored folder, recognised by its manifest ``<kind>.json``."""

    kind: str
    version: int

    def manifest_path(self, folder: Path) -> Path:
        return folder / f"{self.kind}.json"

    def holds(self, folder: Path) -> bool:
        return self.manifest_path(folder).is_file()

    def is_empty(self, folder: Path) -> bool:
        return not any(folder.iterdir())

    def check_writable(self, folder: Path, force: bool) -> None:
        """Refuse to replace anything but an empty folder or, with ``force``, one of this kind."""
        if not folder.exists() or (folder.is_dir() and self.is_empty(folder)):
            return
        if not self.holds(folder):
            raise DataError(f"{folder} exists and is not a {self.kind}; choose another path.")
        if not force:
            raise DataError(
                f"{folder} already holds a {self.kind}; choose another name, or pass --force "
                "to replace it."
            )

    @contextmanager
    def writing(self, folder: Path, manifest: Mapping[str, Any], force: bool) -> Iterator[Path]:
        """Yield a draft folder with the manifest in it; it becomes ``folder`` on success."""
        self.check_writable(folder, force)
        with staged(folder, lambda: self.check_writable(folder, force)) as draft:
            draft.mkdir()
            self.write_manifest(draft, manifest)
            yield draft

    def write_manifest(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        header = {"format": f"kgrec-{self.kind}", "format_version": self.version}
        with staged(self.manifest_path(folder)) as draft:
            write_json(draft, header | dict(manifest), indent=1)

    @contextmanager
    def reading(self, folder: Path) -> Iterator[dict[str, Any]]:
        """Yield the manifest. Whatever the block cannot read is reported as damage."""
        if not self.holds(folder):
            raise DataError(
                f"No {self.kind} at {folder}: give the folder that holds {self.kind}.json."
            )
        try:
            manifest = read_json(self.manifest_path(folder))
            if manifest["format_version"] > self.version:
                raise DataError(
                    f"{folder} has {self.kind} format {manifest['format_version']}, newer than "
                    f"this release's {self.version}; upgrade kgrec-dpao."
                )
            yield manifest
        except DataError:
            raise
        except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise DataError(
                f"The {self.kind} at {folder} is damaged ({type(error).__name__}: {error}); "
                "restore it from a copy or make it again."
            ) from error


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    path.write_text(json.dumps(content, indent=indent, allow_nan=False), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    np.savez(path, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def json_array(content: Any, default: Callable[[Any], Any] | None = None) -> np.ndarray:
    """JSON as bytes, to store in one file with the arrays that it describes."""
    return np.frombuffer(json.dumps(content, default=default).encode(), dtype=np.uint8)
