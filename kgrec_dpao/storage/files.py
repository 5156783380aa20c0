"""Single files: drafts, atomic and durable writes, and JSON."""

import errno
import filecmp
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Literal, Self, TypeAlias

from kgrec_dpao.caller import option
from kgrec_dpao.errors import DataError
from kgrec_dpao.storage.locks import holding

PathLike: TypeAlias = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-kgrec-"
_IN_USE = ".in-use"


@dataclass(frozen=True)
class Snapshot:
    """A path among files that are open already, and so read the same whatever replaces them."""

    path: Path
    files: dict[Path, IO[bytes]]

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    def exists(self) -> bool:
        return self.path in self.files

    @contextmanager
    def open(self, mode: Literal["rb"]) -> Iterator[IO[bytes]]:
        if not self.exists():
            raise FileNotFoundError(f"{self.path.name} is missing")
        self.files[self.path].seek(0)
        yield self.files[self.path]


Readable: TypeAlias = Path | Snapshot


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder for drafts, which is removed after the block, or else by the next writer."""
    make_folder(parent)
    remove_dead_drafts(parent)
    with (
        TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent) as scratch,
        holding(Path(scratch, _IN_USE), -1),
    ):
        try:
            yield Path(scratch)
        finally:
            _empty(Path(scratch))  # under the lock, or another writer would join in


def remove_dead_drafts(folder: Path, is_only_writer: bool = False) -> list[Path]:
    """Remove the drafts that killed writers left in a folder, and return them."""
    removed = []
    for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError):  # it has just gone, or is another account's
            # One without a draft may be that of a writer who is about to lock it.
            if not scratch.is_symlink() and (is_only_writer or _drafts_in(scratch)):
                with holding(scratch / _IN_USE, 0) as is_dead:
                    if is_dead:
                        _empty(scratch)
                scratch.rmdir()
                removed.append(scratch)
    return removed


def _drafts_in(scratch: Path) -> list[Path]:
    return [entry for entry in scratch.iterdir() if entry.name != _IN_USE]


def _empty(scratch: Path) -> None:
    for draft in _drafts_in(scratch):
        if draft.is_dir() and not draft.is_symlink():
            shutil.rmtree(draft)
        else:
            draft.unlink()


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to create a file or folder at; it is renamed to ``target`` after the block.

    A file replaces a file. A folder replaces only an empty folder.
    """
    target = target.resolve()
    with scratch_folder(target.parent) as scratch:
        yield scratch / target.name
        publish(scratch / target.name, target)


@contextmanager
def new_file(path: Path, force: bool) -> Iterator[Path]:
    """``staged``, where replacing a file of other content needs ``force``."""
    if path.exists() and not path.is_file():
        what = "a folder" if path.is_dir() else "a pipe or a device"
        raise DataError(f"{path} is {what}; give the path of a file.")
    with staged(path) as draft:
        yield draft
        if path.exists() and not force and not filecmp.cmp(draft, path, shallow=False):
            flag = option("force", True)
            raise DataError(f"{path} exists; choose another name, or pass {flag} to replace it.")


def publish(draft: Path, target: Path) -> None:
    """Rename a file or a folder, so that after a power cut ``target`` is old, or new and whole."""
    for path in (*draft.rglob("*"), draft):
        flush(path)
    draft.replace(target)
    flush(target.parent)


def make_folder(folder: Path) -> None:
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        flush(path.parent)


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's entries, are on the disk."""
    is_windows = sys.platform == "win32"  # which opens no folder, and flushes only for a writer
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # as some network file systems answer for a folder
            raise
    finally:
        os.close(descriptor)


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    path.write_text(json.dumps(content, indent=indent, allow_nan=False), encoding="utf-8")


def read_json(path: Readable) -> Any:
    with path.open("rb") as file:
        return json.load(file)
