"""A run's folder, finished or not.

- ``run.json`` has the format's version, the settings, history and metrics, and each file's SHA-256.
- ``graph/`` is a copy of the graph.
- ``scorer.npz`` has all that scoring needs, such as final vectors, item × item weights or trees.
- ``model.npz`` has a trained model's weights, each node's depth and DPAO's networks.
- ``fold_in.npz`` has the items' layers, from which new users are scored without torch.
- ``unfinished/`` is there while it trains, with the flags, the graph and the checkpoints.
"""

import logging
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kgrec_dpao.caller import option, spelled
from kgrec_dpao.errors import DataError, KgrecError
from kgrec_dpao.graph.ckg_format import CKG_FORMAT
from kgrec_dpao.graph.forgotten import Forgotten
from kgrec_dpao.graph.store import read_ckg
from kgrec_dpao.runs.migrations import migrated_request
from kgrec_dpao.storage import FileList, FolderFormat, GrowingFolderFormat, read_json
from kgrec_dpao.storage.files import Snapshot, make_folder, remove_dead_drafts
from kgrec_dpao.storage.folders import sha256_of, visible_names
from kgrec_dpao.storage.ownership import check_free, is_inside

logger = logging.getLogger(__name__)
_TRAINING_FORMAT = GrowingFolderFormat(
    "training",
    version=2,
    unlisted_names=r"state/((fit|refit|trial-\d+)/)?(sizes|closed-form|epochs|rounds|check)\.npz",
)
SAVED_AT = "saved_at"  # a key of the manifest, and not of the record
TRAINING_OPTIONS = ("time_budget", "refit", "final", "seed", "threads", "device")
_REQUEST = ("dataset", "backbone", "dpao", "settings", *TRAINING_OPTIONS)
_UNFINISHED = "unfinished"
_GRAPH_COPY = "state/graph"
_GRAPHS = "graph", f"{_UNFINISHED}/{_GRAPH_COPY}"
_FIRST_WITH_CHECKSUMS = 3
# What every run writes, so that an obstacle is reported before the training and not after it.
_USUAL_NAMES = ("run.json", "scorer.npz", "model.npz", "fold_in.npz", "graph/ckg.json")


class _RunFormat(FolderFormat):
    def is_ours(self, folder: Path) -> bool:
        return super().is_ours(folder) or is_unfinished(folder)

    def is_empty(self, folder: Path) -> bool:
        """A training that was killed as it began leaves ``unfinished`` with nothing in it."""
        work = folder / _UNFINISHED
        if visible_names(folder) == {_UNFINISHED} and work.is_dir() and not work.is_symlink():
            return _TRAINING_FORMAT.is_empty(work)
        return super().is_empty(folder)

    def check_writable(self, folder: Path, force: bool) -> None:
        if is_unfinished(folder) and not force:
            resume = spelled(python="the same call", shell=f"--resume {shlex.quote(str(folder))}")
            raise DataError(
                f"{folder} holds an unfinished run; go on with {resume}, or pass "
                f"{option('force', True)} to start afresh."
            )
        super().check_writable(folder, force)

    def write_manifest(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        super().write_manifest(folder, {SAVED_AT: now, **manifest})

    def _check_content(self, files: Snapshot, manifest: Mapping[str, Any]) -> None:
        if manifest["format_version"] >= _FIRST_WITH_CHECKSUMS:
            for name, checksum in dict(manifest["files"]).items():
                if not (files / name).exists():
                    raise ValueError(f"{name} is missing")
                if sha256_of(files / name) != checksum:
                    raise ValueError(f"{name} is not the file that was saved with it")


RUN_FORMAT = _RunFormat(
    "run",
    version=4,
    unlisted_names=rf"(scorer|model|fold_in)\.npz|graph/(ckg\.json|{CKG_FORMAT.unlisted_names})",
    landmarks=("scorer.npz", "graph/ckg.json", "graph/arrays.npz"),
)


def is_unfinished(folder: Path) -> bool:
    return is_inside(folder, _UNFINISHED) and _TRAINING_FORMAT.is_ours(folder / _UNFINISHED)


def saved_at(folder: Path) -> datetime:
    """When the run was written. For one from before that was recorded, its manifest's date."""
    manifest = RUN_FORMAT.manifest_path(folder)
    with suppress(KeyError, TypeError, ValueError):
        return datetime.fromisoformat(read_json(manifest)[SAVED_AT])
    return datetime.fromtimestamp(int(manifest.stat().st_mtime), UTC)


@dataclass(frozen=True)
class Unfinished:
    folder: Path  # the run's
    request: dict[str, Any]  # the arguments of ``train``, with its plan's ``question``

    @classmethod
    def at(cls, folder: Path) -> "Unfinished":
        if not _TRAINING_FORMAT.holds(folder / _UNFINISHED):
            raise DataError(f"No unfinished run at {folder}; give the folder that train named.")
        with _TRAINING_FORMAT.reading(folder / _UNFINISHED) as (manifest, _):
            request = manifest["request"]
            if manifest["format_version"] == 1:
                request = migrated_request(
                    request, any(folder.glob(f"{_UNFINISHED}/state/*/rounds.npz"))
                )
            return cls(
                folder, {key: request[key] for key in (*_REQUEST, *request.keys() & {"code"})}
            )

    @property
    def state(self) -> Path:
        """The folder of its graph and its checkpoints."""
        return self.folder / _UNFINISHED / "state"

    @property
    def graph_copy(self) -> Path:
        """The graph of that name may be rebuilt before the training is resumed."""
        return self.folder / _UNFINISHED / _GRAPH_COPY

    def file_list(self) -> FileList:
        """The list in which its checkpoints are entered."""
        return _TRAINING_FORMAT.file_list(self.folder / _UNFINISHED)


@contextmanager
def starting(folder: Path, request: dict[str, Any], force: bool) -> Iterator[Unfinished]:
    """Claim ``folder``. A finished run there stays whole until the new one replaces it."""
    if is_new := not folder.is_dir():
        RUN_FORMAT.check_writable(folder, force)
        make_folder(folder)
    try:
        with RUN_FORMAT.occupying(folder), _unfinished(folder, request, force) as unfinished:
            yield unfinished
    except KgrecError:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


@contextmanager
def _unfinished(folder: Path, request: dict[str, Any], force: bool) -> Iterator[Unfinished]:
    RUN_FORMAT.check_writable(folder, force)
    check_free(folder, _USUAL_NAMES, RUN_FORMAT.own_names(folder))
    if not is_unfinished(folder):
        names = "training.json", "training.files", f"{_GRAPH_COPY}/ckg.json"
        check_free(folder, [f"{_UNFINISHED}/{name}" for name in names], ())
    unfinished = Unfinished(folder, request)
    _remove_state(folder)
    try:
        _TRAINING_FORMAT.write_manifest(folder / _UNFINISHED, {"request": request})
        unfinished.file_list()
        yield unfinished
    except KgrecError as error:
        # After a DataError, sound epochs can be saved once the folder is put right.
        if not (isinstance(error, DataError) and any(unfinished.state.rglob("epochs.npz"))):
            remove_unfinished(folder)  # going on would only meet the error again
        raise


@contextmanager
def resuming(folder: Path) -> Iterator[Unfinished]:
    unfinished = Unfinished.at(folder)
    with RUN_FORMAT.occupying(folder):
        yield unfinished


def graphs_in(folder: Path) -> list[Path]:
    """The folders of a run's graph, and of an unfinished training's."""
    return [folder / name for name in _GRAPHS if CKG_FORMAT.holds(folder / name)]


def run_around(path: Path) -> Path:
    """The run whose graph is at ``path``, or else ``path``."""
    for parent in path.parents[:3]:
        if path.relative_to(parent).as_posix() in _GRAPHS and RUN_FORMAT.is_ours(parent):
            return parent
    return path


def forget_in_training(folder: Path, forgotten: Forgotten) -> None:
    """If its graph loses users, its checkpoints go, and a resume starts from the beginning."""
    if CKG_FORMAT.holds(copy := folder / _UNFINISHED / _GRAPH_COPY):
        before = read_ckg(copy)
        after = before.keeping_out(forgotten)
        if after.fingerprint != before.fingerprint:
            _TRAINING_FORMAT.file_list(folder / _UNFINISHED).remove_below("state")
        after.save(copy, force=True)


def tidy(folder: Path) -> None:
    """After a save: remove the training that it ends or replaces, and name what else is there."""
    remove_unfinished(folder)
    own = {name.partition("/")[0] for name in RUN_FORMAT.own_names(folder)}
    if others := sorted(visible_names(folder) - own):
        shown = ", ".join(others[:5]) + ", ..." * (len(others) > 5)
        logger.info("Left as it was, and no part of the new run: %s", shown)


def _remove_state(folder: Path) -> None:
    """Remove an unfinished run's checkpoints, then its graph, and what killed writers left.

    If this is killed too, what remains can still be resumed or replaced.
    """
    if not is_unfinished(folder):
        return
    work = folder / _UNFINISHED
    files = _TRAINING_FORMAT.file_list(work)
    for subfolder in {"", "state", *(str(Path(name).parent) for name in files.names())}:
        if is_inside(folder, f"{_UNFINISHED}/{subfolder}"):
            remove_dead_drafts(work / subfolder, is_only_writer=True)
    remove_dead_drafts(folder)
    files.remove_below("state")
    if is_inside(work, _GRAPH_COPY):
        CKG_FORMAT.remove(work / _GRAPH_COPY)
    with suppress(OSError):
        (work / "state").rmdir()


def remove_unfinished(folder: Path) -> None:
    if is_unfinished(folder):
        _remove_state(folder)
        _TRAINING_FORMAT.remove(folder / _UNFINISHED)
