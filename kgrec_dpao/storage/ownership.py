"""Which files in a folder this package wrote, and so may replace or remove.

A name is a path below the folder, with forward slashes. The package writes no symbolic links, so a
link, and whatever lies behind one, is always the user's.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kgrec_dpao.errors import DataError
from kgrec_dpao.storage.files import flush


@dataclass(frozen=True)
class FileList:
    """A text file that names the files written below its folder so far, one on each line.

    Lines are only ever appended, so several threads and processes can share one list.
    """

    path: Path

    def names(self) -> set[str]:
        return set(self.path.read_text(encoding="utf-8").splitlines())

    def claim(self, path: Path) -> Path:
        """List ``path`` before it is written. Refuse if a file of the user's is there."""
        name, names = path.relative_to(self.path.parent).as_posix(), self.names()
        check_free(self.path.parent, [name], names)
        if name not in names:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(f"{name}\n")
            flush(self.path)
        return path

    def remove_below(self, subfolder: str) -> None:
        listed = (name for name in self.names() if name.startswith(f"{subfolder}/"))
        remove_files(self.path.parent, listed)


def names_below(folder: Path) -> list[str]:
    """The names of all files below a folder, without following links."""
    paths = (Path(parent, file) for parent, _, files in os.walk(folder) for file in files)
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def is_inside(folder: Path, name: str) -> bool:
    """Whether the name leads below the folder, and through no link. A manifest may say anything."""
    root = folder.resolve()
    return root in (root / name).parents and os.path.realpath(root / name) == str(root / name)


def check_free(folder: Path, names: Iterable[str], own: Collection[str]) -> None:
    """Refuse if writing any of ``names`` would change something that is not among ``own``."""
    for name in names:
        path, parents = folder / name, [folder / parent for parent in Path(name).parents[:-1]]
        obstacles = [p for p in parents if p.is_symlink() or (p.exists() and not p.is_dir())]
        if path.is_symlink() or (path.exists() and not (name in own and path.is_file())):
            obstacles.insert(0, path)
        if obstacles:
            raise DataError(
                f"{obstacles[-1]} is in the way, and kgrec did not write it; move it, or choose "
                "another folder."
            )


def remove_files(folder: Path, names: Iterable[str]) -> None:
    """Remove these files, and the subfolders that this leaves empty."""
    for name in names:
        if is_inside(folder, name) and not (folder / name).is_dir():
            with suppress(FileNotFoundError, NotADirectoryError):
                (folder / name).unlink()
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (folder / parent).rmdir()
