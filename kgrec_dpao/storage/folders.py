"""Stored folders: a manifest with a format version, and the files that it lists.

A folder that exists is replaced file by file, so that the user's own files in it stay where they
are. That is still atomic: the complete new content is first renamed to a hidden subfolder, where
readers look first. If the writer is killed after that, the next one finishes moving it into place.
"""

import hashlib
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from typing import IO, Any

from kgrec_dpao.caller import option
from kgrec_dpao.errors import DataError
from kgrec_dpao.storage.files import (
    SCRATCH_PREFIX,
    Readable,
    Snapshot,
    flush,
    publish,
    read_json,
    scratch_folder,
    staged,
    write_json,
)
from kgrec_dpao.storage.locks import LOCK_NAMES, locked, occupied
from kgrec_dpao.storage.ownership import FileList, check_free, is_inside, names_below, remove_files

_PENDING = ".pending-kgrec"
_UNREADABLE = (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile)


@dataclass
class Origin:
    """Where a run or a graph was read. All that derive from it share this, and keep it current."""

    folder: Path  # resolved
    revision: str  # the SHA-256 of the manifest, which has that of every other file
    content: object  # tells the very run or graph that was there from a changed copy


@dataclass(frozen=True)
class FolderFormat:
    """A kind of folder that is written at once. ``<kind>.json`` has each file's SHA-256."""

    kind: str
    version: int
    unlisted_names: str  # a regular expression for the files of a folder too old to list them
    landmarks: tuple[str, ...] = ()  # files that mark the folder as ours if its manifest is lost

    def manifest_path(self, folder: Path) -> Path:
        return folder / f"{self.kind}.json"

    def holds(self, folder: Path) -> bool:
        """Whether the folder has a file with the manifest's name, whoever wrote it."""
        return any(self.manifest_path(path).is_file() for path in (folder / _PENDING, folder))

    def is_ours(self, folder: Path) -> bool:
        """Whether this package wrote the folder. A copy of a manifest alone does not count."""
        return sum((folder / name).exists() for name in self.own_names(folder)) > 1

    def is_empty(self, folder: Path) -> bool:
        return not visible_names(folder)

    def own_names(self, folder: Path) -> set[str]:
        """The files in ``folder`` that this package wrote, the manifest among them."""
        is_marked = self.landmarks and all((folder / name).is_file() for name in self.landmarks)
        if not is_marked and not self._has_own_manifest(folder):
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
                f"{folder} already holds a {self.kind}; choose another name, or pass "
                f"{option('force', True)} to replace it."
            )

    @contextmanager
    def claiming(self, folder: Path, force: bool) -> Iterator[None]:
        """Keep other writers waiting, so that the block can load, change and save the folder."""
        with locked(folder):
            self._move_into_place(folder)
            self.check_writable(folder, force)
            yield

    @contextmanager
    def occupying(self, folder: Path) -> Iterator[None]:
        """Refuse other writers, during work that takes too long to wait for."""
        with occupied(folder):
            self._move_into_place(folder)
            yield

    @contextmanager
    def writing(
        self,
        folder: Path,
        manifest: Mapping[str, Any],
        force: bool,
        origin: Origin | None = None,
        content: object = None,
    ) -> Iterator[Path]:
        """Yield an empty draft folder, whose files become ``folder``'s if the block succeeds.

        Changed ``content`` does not replace what another writer has saved at its ``origin`` since.
        """
        target = folder.resolve()
        origin = origin if origin and origin.folder == target else None
        with self.claiming(folder, force):
            if origin and content != origin.content:
                self._check_unchanged(folder, origin)
            # An existing folder may be a mount point, and a rename cannot cross one.
            with scratch_folder(target if target.is_dir() else target.parent) as scratch:
                draft = scratch / self.kind
                draft.mkdir()
                yield draft
                self.write_manifest(draft, {**manifest, **self._listing(draft)})
                revision = sha256_of(self.manifest_path(draft))
                self._commit(folder, draft, force)
            if self._is_pending(folder):
                with locked(folder):
                    self._move_into_place(folder)
        if origin:
            origin.revision, origin.content = revision, content

    def write_manifest(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        header = {"format": f"kgrec-{self.kind}", "format_version": self.version}
        with staged(self.manifest_path(folder)) as draft:
            write_json(draft, header | dict(manifest), indent=1)

    @contextmanager
    def reading(self, folder: Path | Snapshot) -> Iterator[tuple[dict[str, Any], Snapshot]]:
        """Yield the manifest and the files, all of one save. This takes no lock and writes nothing.

        Whatever the block cannot read is reported as damage.
        """
        path = folder if isinstance(folder, Path) else folder.path
        if isinstance(folder, Path) and not self.holds(folder):
            raise DataError(
                f"No {self.kind} at {path}: give the folder that holds {self.kind}.json."
            )
        try:
            with ExitStack() as stack:
                files = self._snapshot(folder, stack) if isinstance(folder, Path) else folder
                manifest = read_json(files / f"{self.kind}.json")
                if manifest["format_version"] > self.version:
                    raise DataError(
                        f"{path} has {self.kind} format {manifest['format_version']}, newer than "
                        f"this release's {self.version}; upgrade kgrec-dpao."
                    )
                self._check_content(files, manifest)
                yield {key: value for key, value in manifest.items() if key != "files"}, files
        except DataError:
            raise
        except PermissionError as error:
            raise DataError(f"This account may not read {error.filename}.") from error
        except _UNREADABLE as error:
            raise DataError(
                f"The {self.kind} at {path} is damaged ({type(error).__name__}: {error}); "
                "restore it from a copy or make it again."
            ) from error

    def origin(self, files: Snapshot, content: object) -> Origin:
        return Origin(files.path.resolve(), sha256_of(files / f"{self.kind}.json"), content)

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

    def _check_content(self, files: Snapshot, manifest: Mapping[str, Any]) -> None:
        """A format may raise ``ValueError`` here for damage that reading would not notice."""

    def _check_unchanged(self, folder: Path, origin: Origin) -> None:
        if self.holds(folder) and sha256_of(self.manifest_path(folder)) != origin.revision:
            raise DataError(
                f"Another {self.kind} was saved in {folder} after this one was loaded, and would "
                f"be lost; load it and make the change again. Within kg.locked({str(folder)!r}), "
                "other writers wait."
            )

    def _commit(self, folder: Path, draft: Path, force: bool) -> None:
        if not folder.exists():
            try:
                return publish(draft, folder.resolve())
            except OSError:
                if not draft.exists() or not folder.exists():
                    raise  # otherwise another writer has just made the folder
        with self.claiming(folder, force):
            check_free(folder, names_below(draft), self.own_names(folder))
            publish(draft, folder / _PENDING)

    def _snapshot(self, folder: Path, stack: ExitStack) -> Snapshot:
        """Open every file, and start again if the manifest is then no longer the current one."""
        name = self.manifest_path(folder).name
        while True:
            manifest = _opened(folder, name, stack)
            files = Snapshot(folder, {folder / name: manifest})
            for listed in self._readable_names(files):
                with suppress(FileNotFoundError):  # an error only if it is read
                    files.files[folder / listed] = _opened(folder, listed, stack)
            now = _opened(folder, name, stack)
            if os.path.sameopenfile(manifest.fileno(), now.fileno()):
                return files
            stack.close()

    def _readable_names(self, files: Snapshot) -> list[str]:
        listed = dict(read_json(files / f"{self.kind}.json")).get("files")
        names = self._unlisted(files.path) if listed is None else listed
        return [name for name in names if not Path(name).anchor and ".." not in Path(name).parts]

    def _listing(self, draft: Path) -> dict[str, Any]:
        return {"files": {name: sha256_of(draft / name) for name in names_below(draft)}}

    def _has_own_manifest(self, folder: Path) -> bool:
        """Searched, not parsed, so that a folder whose manifest was cut short can be replaced."""
        header = rf'"format":\s*"kgrec-{self.kind}"'.encode()
        path = self.manifest_path(folder)
        with suppress(FileNotFoundError):  # a pending one may move on meanwhile
            return path.is_file() and re.search(header, path.read_bytes()) is not None
        return False

    def _listed(self, folder: Path) -> list[str]:
        with suppress(*_UNREADABLE):
            return [str(name) for name in read_json(self.manifest_path(folder))["files"]]
        return self._unlisted(folder)

    def _unlisted(self, folder: Path) -> list[str]:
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
        for parent in {(folder / name).parent for name in names}:
            if parent.is_dir():
                flush(parent)
        publish(pending / manifest, folder / manifest)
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

    def _readable_names(self, files: Snapshot) -> list[str]:
        """None, as each of its files stands alone and is read by its path."""
        return []

    def _list_path(self, folder: Path) -> Path:
        return folder / f"{self.kind}.files"

    def _listing(self, draft: Path) -> dict[str, Any]:
        self.file_list(draft)
        return {}

    def _has_own_manifest(self, folder: Path) -> bool:
        has_both = self._list_path(folder).exists() and self.manifest_path(folder).is_file()
        return has_both or super()._has_own_manifest(folder)

    def _listed(self, folder: Path) -> list[str]:
        path = self._list_path(folder)
        if path.exists():
            return [path.name, *FileList(path).names()]
        return super()._listed(folder)


def visible_names(folder: Path) -> set[str]:
    """A folder's entries, without drafts and locks."""
    names = {entry.name for entry in folder.iterdir()} - {*LOCK_NAMES}
    return {name for name in names if not name.startswith(SCRATCH_PREFIX)}


def sha256_of(path: Readable) -> str:
    file: Any
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _opened(folder: Path, name: str, stack: ExitStack) -> IO[bytes]:
    """A file moves only from the pending folder into place, so this order cannot miss it."""
    for path in (folder / _PENDING / name, folder / name):
        with suppress(FileNotFoundError):
            if path.is_file():
                return stack.enter_context(path.open("rb"))
    raise FileNotFoundError(f"{name} is missing")
