"""Stored folders: a manifest with a format version, and the files that it lists.

A folder that exists is replaced file by file, so that the user's own files in it stay where they
are. That is still atomic: the complete new content is first renamed to a hidden subfolder, and if
the writer is killed after that, the next reader or writer finishes moving it into place.
"""

import hashlib
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from typing import Any

from kgrec_dpao.errors import DataError
from kgrec_dpao.storage.files import (
    SCRATCH_PREFIX,
    locked,
    read_json,
    scratch_folder,
    staged,
    write_json,
)
from kgrec_dpao.storage.ownership import FileList, check_free, is_inside, names_below, remove_files

_PENDING = ".pending-kgrec"
_UNREADABLE = (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile)


@dataclass(frozen=True)
class FolderFormat:
    """A kind of folder that is written at once. ``<kind>.json`` has each file's SHA-256."""

    kind: str
    version: int
    unlisted_names: str  # a regular expression for the files of a folder too old to list them

    def manifest_path(self, folder: Path) -> Path:
        return folder / f"{self.kind}.json"

    def holds(self, folder: Path) -> bool:
        """Whether the folder has a file with the manifest's name, whoever wrote it."""
        return self.manifest_path(folder).is_file()

    def is_ours(self, folder: Path) -> bool:
        """Whether this package wrote the folder. A copy of a manifest alone does not count."""
        return sum((folder / name).exists() for name in self.own_names(folder)) > 1

    def is_empty(self, folder: Path) -> bool:
        return all(entry.name.startswith(SCRATCH_PREFIX) for entry in folder.iterdir())

    def own_names(self, folder: Path) -> set[str]:
        """The files in ``folder`` that this package wrote, the manifest among them."""
        if not self.holds(folder) or not self._has_own_manifest(folder):
            return set()
        return {self.manifest_path(folder).name, *self._listed(folder)}

    def check_writable(self, folder: Path, force: bool) -> None:
        """Refuse to write anywhere but in an empty folder or, with ``force``, one of this kind."""
        if not folder.exists() or (folder.is_dir() and self.is_empty(folder)):
            return
        if not self.is_ours(folder) and not self._is_pending(folder):
            raise DataError(f"{folder} exists and is not a {self.kind}; choose another path.")
        if not force:
            raise DataError(
                f"{folder} already holds a {self.kind}; choose another name, or pass --force "
                "to replace it."
            )

    @contextmanager
    def writing(self, folder: Path, manifest: Mapping[str, Any], force: bool) -> Iterator[Path]:
        """Yield an empty draft folder, whose files become ``folder``'s if the block succeeds."""
        self.check_writable(folder, force)
        target = folder.resolve()
        # An existing folder may be a mount point, and a rename cannot cross one.
        with scratch_folder(target if target.is_dir() else target.parent) as scratch:
            draft = scratch / self.kind
            draft.mkdir()
            yield draft
            self.write_manifest(draft, {**manifest, **self._listing(draft)})
            with locked(target.parent):
                self._move_into_place(target)
                self.check_writable(folder, force)
                if not target.exists():
                    draft.rename(target)
                    return
                check_free(folder, names_below(draft), self.own_names(folder))
                draft.rename(target / _PENDING)
                self._move_into_place(target)

    def write_manifest(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        header = {"format": f"kgrec-{self.kind}", "format_version": self.version}
        with staged(self.manifest_path(folder)) as draft:
            write_json(draft, header | dict(manifest), indent=1)

    @contextmanager
    def reading(self, folder: Path) -> Iterator[dict[str, Any]]:
        """Yield the manifest. Whatever the block cannot read is reported as damage."""
        self.finish_replacing(folder)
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
            self._check_content(folder, manifest)
            yield {key: value for key, value in manifest.items() if key != "files"}
        except DataError:
            raise
        except _UNREADABLE as error:
            raise DataError(
                f"The {self.kind} at {folder} is damaged ({type(error).__name__}: {error}); "
                "restore it from a copy or make it again."
            ) from error

    def finish_replacing(self, folder: Path) -> None:
        """Wait for a replacement that is under way, or finish one whose writer was killed."""
        if self._is_pending(folder):
            with locked(folder.resolve().parent):
                self._move_into_place(folder)

    def remove(self, folder: Path) -> None:
        """Remove the files that this package wrote, and the folder if no other is left."""
        names, manifest = self.own_names(folder), self.manifest_path(folder).name
        if not names or folder.is_symlink():
            return
        if all(path.name in names and S_ISREG(path.lstat().st_mode) for path in folder.iterdir()):
            with scratch_folder(folder.parent) as scratch:  # one rename, so a kill leaves no half
                folder.rename(scratch / folder.name)
            return
        remove_files(folder, sorted(names, key=lambda name: name == manifest))
        with suppress(OSError):
            folder.rmdir()

    def _check_content(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        """A format may raise ``ValueError`` here for damage that reading would not notice."""

    def _listing(self, draft: Path) -> dict[str, Any]:
        return {"files": {name: sha256_of(draft / name) for name in names_below(draft)}}

    def _has_own_manifest(self, folder: Path) -> bool:
        """Searched, not parsed, so that a folder whose manifest was cut short can be replaced."""
        header = rf'"format":\s*"kgrec-{self.kind}"'.encode()
        return re.search(header, self.manifest_path(folder).read_bytes()) is not None

    def _listed(self, folder: Path) -> list[str]:
        with suppress(*_UNREADABLE):
            return [str(name) for name in read_json(self.manifest_path(folder))["files"]]
        return [name for name in names_below(folder) if re.fullmatch(self.unlisted_names, name)]

    def _is_pending(self, folder: Path) -> bool:
        return not (folder / _PENDING).is_symlink() and bool(self.own_names(folder / _PENDING))

    def _move_into_place(self, folder: Path) -> None:
        """Every step can be repeated, because the old manifest stays until the last."""
        if not self._is_pending(folder):
            return
        pending, manifest = folder / _PENDING, self.manifest_path(folder).name
        names = self.own_names(pending)
        remove_files(folder, self.own_names(folder) - names)
        for name in names - {manifest}:
            if is_inside(folder, name) and is_inside(pending, name) and (pending / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (pending / name).replace(folder / name)
        remove_files(pending, names - {manifest})  # only their empty subfolders are left
        (pending / manifest).replace(folder / manifest)
        pending.rmdir()


class GrowingFolderFormat(FolderFormat):
    """A kind of folder that gains files as work goes on. ``<kind>.files`` lists them."""

    def file_list(self, folder: Path) -> FileList:
        """The folder's list. One that is too old to have a list gets it now."""
        if not self._list_path(folder).exists():
            names = self.own_names(folder) - {self.manifest_path(folder).name}
            with staged(self._list_path(folder)) as draft:
                draft.write_text("".join(f"{name}\n" for name in sorted(names)), encoding="utf-8")
        return FileList(self._list_path(folder))

    def is_ours(self, folder: Path) -> bool:
        return bool(self.own_names(folder))

    def _list_path(self, folder: Path) -> Path:
        return folder / f"{self.kind}.files"

    def _listing(self, draft: Path) -> dict[str, Any]:
        self.file_list(draft)
        return {}

    def _has_own_manifest(self, folder: Path) -> bool:
        return self._list_path(folder).exists() or super()._has_own_manifest(folder)

    def _listed(self, folder: Path) -> list[str]:
        path = self._list_path(folder)
        if path.exists():
            return [path.name, *FileList(path).names()]
        return super()._listed(folder)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
