"""Versioned folders of JSON and plain arrays, written whole or not at all. Nothing is pickled."""

import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np

from kgrec_dpao.errors import DataError

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to create a file or folder at; it replaces ``target`` if the block succeeds."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        draft = Path(scratch, target.name)
        yield draft
        if not (draft.is_dir() and target.is_dir()):
            draft.replace(target)
            return
        # A rename cannot replace a full folder. The old one waits outside the scratch folder,
        # so that it survives a failure between the two renames.
        previous = target.rename(f"{scratch}.previous")
        try:
            draft.rename(target)
        except BaseException:
            previous.rename(target)
            raise
        shutil.rmtree(previous)


@dataclass(frozen=True)
class FolderFormat:
    """A kind of stored folder, recognised by its manifest ``<kind>.json``."""

    kind: str
    version: int

    def manifest_path(self, folder: Path) -> Path:
        return folder / f"{self.kind}.json"

    def holds(self, folder: Path) -> bool:
        return self.manifest_path(folder).is_file()

    def check_writable(self, folder: Path, force: bool) -> None:
        """Refuse to replace anything but an empty folder or, with ``force``, one of this kind."""
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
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
        with staged(folder) as draft:
            draft.mkdir()
            header = {"format": f"kgrec-{self.kind}", "format_version": self.version}
            write_json(self.manifest_path(draft), header | dict(manifest), indent=1)
            yield draft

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
