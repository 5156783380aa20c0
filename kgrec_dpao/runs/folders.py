"""A run's folder while it is being trained. Nothing here needs torch, so it is there at once."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kgrec_dpao.errors import DataError, KgrecError
from kgrec_dpao.storage import FolderFormat, locked

_TRAINING_FORMAT = FolderFormat("training", version=1)
_UNFINISHED = "unfinished"


class _RunFormat(FolderFormat):
    def is_empty(self, folder: Path) -> bool:
        return all(entry.name == _UNFINISHED for entry in folder.iterdir())

    def check_writable(self, folder: Path, force: bool) -> None:
        if is_unfinished(folder) and not force:
            raise DataError(
                f"{folder} holds an unfinished run; go on with --resume {folder}, or pass --force "
                "to start afresh."
            )
        super().check_writable(folder, force)


RUN_FORMAT = _RunFormat("run", version=2)


def is_unfinished(folder: Path) -> bool:
    return _TRAINING_FORMAT.holds(folder / _UNFINISHED)


@dataclass(frozen=True)
class Request:
    """What ``train`` was asked for."""

    dataset: str | None
    backbone: str
    dpao: bool
    settings: dict[str, Any]
    time_budget: float | None
    refit: bool
    seed: int
    threads: int | None
    device: str


@dataclass(frozen=True)
class Unfinished:
    folder: Path  # the run's
    request: Request

    @classmethod
    def at(cls, folder: Path) -> "Unfinished":
        if not is_unfinished(folder):
            raise DataError(f"No unfinished run at {folder}; give the folder that train named.")
        with _TRAINING_FORMAT.reading(folder / _UNFINISHED) as manifest:
            return cls(folder, Request(**manifest["request"]))

    @property
    def state(self) -> Path:
        """The folder of its graph and its checkpoints."""
        return self.folder / _UNFINISHED / "state"

    def discard(self) -> None:
        _TRAINING_FORMAT.manifest_path(self.folder / _UNFINISHED).unlink(missing_ok=True)
        shutil.rmtree(self.folder / _UNFINISHED, ignore_errors=True)


@contextmanager
def starting(folder: Path, request: Request, force: bool) -> Iterator[Unfinished]:
    """Claim ``folder``. A finished run there stays whole until the new one replaces it."""
    RUN_FORMAT.check_writable(folder, force)
    own, unfinished, is_new = folder / _UNFINISHED, Unfinished(folder, request), not folder.exists()
    own.mkdir(parents=True, exist_ok=True)
    with locked(own, wait=False):
        RUN_FORMAT.check_writable(folder, force)
        _TRAINING_FORMAT.manifest_path(own).unlink(missing_ok=True)
        shutil.rmtree(unfinished.state, ignore_errors=True)
        try:
            _TRAINING_FORMAT.write_manifest(own, {"request": asdict(request)})
            yield unfinished
        except KgrecError as error:
            if isinstance(error, DataError) and any(unfinished.state.rglob("epochs.npz")):
                raise  # the training is sound, and can be saved once the folder is put right
            unfinished.discard()  # going on would only meet the error again
            if is_new:
                with suppress(OSError):
                    folder.rmdir()
            raise


@contextmanager
def resuming(folder: Path) -> Iterator[Unfinished]:
    unfinished = Unfinished.at(folder)
    with locked(folder / _UNFINISHED, wait=False):
        yield unfinished
