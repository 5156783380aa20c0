"""``forget``: users leave all that was written from one graph."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kgrec_dpao.caller import option
from kgrec_dpao.data.datasets.folder import data_folder
from kgrec_dpao.errors import DataError, KgrecError, UnknownId
from kgrec_dpao.graph.ckg_format import CKG_FORMAT, peek_manifest
from kgrec_dpao.graph.forgetting import fingerprints_in, user_ids
from kgrec_dpao.graph.forgotten import Forgotten, forgotten_under, keep_out_under, places_of
from kgrec_dpao.graph.store import graph_folder, read_ckg
from kgrec_dpao.live.places import OWN, stores_of
from kgrec_dpao.live.store import Store, public_address
from kgrec_dpao.reports.page import is_report
from kgrec_dpao.reports.redaction import (
    is_sample_table,
    page_graph,
    redact_page,
    remove_sample_table,
)
from kgrec_dpao.runs.folders import RUN_FORMAT, graphs_in, run_around
from kgrec_dpao.runs.store import forget_in_folder
from kgrec_dpao.storage import PathLike, read_json
from kgrec_dpao.storage.files import remove_dead_drafts
from kgrec_dpao.storage.locks import FolderInUse
from kgrec_dpao.studies.forgetting import forget_in_study
from kgrec_dpao.studies.study import STUDY_FORMAT

if TYPE_CHECKING:
    from kgrec_dpao.models.base import Model

_FORMATS = RUN_FORMAT, CKG_FORMAT, STUDY_FORMAT
_TEXT = (".csv", ".tsv", ".json", ".jsonl", ".txt")  # the exports that can be searched


@dataclass
class Erasure:
    """What ``forget`` did. It is complete if nothing has ``failed``."""

    changed: list[Path | str] = field(default_factory=list)  # or removed; text for a database
    failed: dict[Path | str, str] = field(default_factory=dict)  # with the reason
    left: list[Path] = field(default_factory=list)  # files of yours that may name the users

    def attempt(self, place: Path | str, change: Callable[[], bool]) -> None:
        try:
            self.changed += [place] * change()
        except FolderInUse:
            self.failed[place] = "Another command is writing there; repeat this afterwards."
        except (KgrecError, OSError, UnicodeError) as error:
            self.failed[place] = str(error)

    def clear_stores(self, addresses: Iterable[str], forgotten: Forgotten) -> None:
        """Of two spellings of one database, the first counts; it may have the password."""
        distinct = {public_address(address): address for address in reversed([*addresses])}
        for name, address in distinct.items():
            place = name if "://" in name else Path(name)
            self.attempt(place, partial(_forget_in_store, address, forgotten))


def forget(
    source: PathLike,
    users: str | Iterable[str],
    *,
    search: PathLike | Iterable[PathLike] = (),
    store: PathLike | None = None,
    lift: bool = False,
    force: bool = False,
    backbone: str | type[Model] | None = None,
) -> Erasure:
    """Remove users from a graph and from its runs, stores, studies and reports, and keep them out.

    Args:
        source: The graph's name or folder, or the folder of any run of it.
        search: Folders in which to look for copies, besides the data folder and ``runs``.
        store: A server's store, besides those that its runs were served with.
        lift: Let forgotten users back in, from the next build or update on.
        force: Also keep out an id that no graph or run has.
        backbone: For a run of your own backbone, its class.

    >>> import pandas as pd
    >>> import kgrec_dpao as kg
    >>> log = pd.DataFrame({"user": ["ann", "bo"], "item": ["hat", "cap"]})
    >>> kg.build_ckg(log, split="none").save("graphs/two")
    >>> [path.name for path in kg.forget("graphs/two", "ann").changed]
    ['two']
    """
    ids, start = user_ids(users), Path(source)
    start = (start if RUN_FORMAT.is_ours(start) else graph_folder(source)).resolve()
    graphs = _graphs(start)
    name = read_ckg(graphs[0], mapped=True).name if graphs else None
    given = [search] if isinstance(search, str | os.PathLike) else search
    family = _Family(start, name, [*map(Path, given)])

    known = forgotten_under(name)
    for graph in family.graphs:
        known |= Forgotten.from_json(peek_manifest(graph).get("forgotten", {}))
    stores = [*([os.fspath(store)] if store else []), *stores_of(Path(source)), *family.stores]
    _check_known(ids, known, family.graphs, stores, lift, force)
    forgotten = known.deciding(ids, keep_out=not lift)
    keep_out_under(name, forgotten)
    # What is saved from here on lacks the users, so a second look misses nothing.
    family, erasure = _Family(start, name, family.searched), Erasure()
    attempt = erasure.attempt
    erasure.clear_stores(stores, forgotten)
    for folder in family.folders:
        if STUDY_FORMAT.is_ours(folder):
            if not lift:
                attempt(folder, partial(forget_in_study, folder, ids))
        elif CKG_FORMAT.is_ours(folder):
            attempt(folder, partial(_forget_in_graph, folder, forgotten))
        else:
            attempt(folder, partial(forget_in_folder, folder, forgotten, backbone))
    if lift:
        return erasure
    for folder in family.visited:
        erasure.changed += remove_dead_drafts(folder)
    for path in family.files():
        if is_report(path):
            attempt(path, partial(redact_page, path, ids))
        elif is_sample_table(path):
            attempt(path, partial(remove_sample_table, path, ids))
        elif (path in family.noted and path.suffix not in _TEXT) or _mentions(path, ids):
            erasure.left.append(path)
    return erasure


class _Family:
    """What has the graph's name or one of its fingerprints, wherever it can be found."""

    def __init__(self, start: Path, name: str | None, searched: list[Path]) -> None:
        for folder in searched:
            if not folder.is_dir():
                raise DataError(f"{folder} is not a folder, so it cannot be searched.")
        self.name, self.searched = name and name.lower(), searched
        self.noted = {run_around(path) for path in places_of(name) if path.exists()}
        trees = [data_folder(), Path("runs"), *searched]
        # These may be a home folder, so only their own entries are looked at.
        shelves = {Path.cwd(), start.parent, *(path.parent for path in places_of(name))}
        self.visited = {folder for tree in trees for folder in _below(tree.resolve())} | shelves
        entries = {path.resolve() for folder in self.visited for path in _entries(folder)}
        found = {run_around(path) for path in {start, *self.visited, *entries, *self.noted}}
        marks = {path: _marks(path) for path in sorted(found) if _is_ours(path)}

        own = marks.get(start, set()) | ({f"name {self.name}"} if name else set())
        own = own.union(*(other for other in marks.values() if other & own))
        own -= {mark for mark in own if mark.startswith("name ")} - {f"name {self.name}"}
        self.folders = [
            path
            for path, other in marks.items()
            if other & own or (not other and path in {start, *self.noted})  # too damaged to tell
        ]
        self.graphs = [graph for folder in self.folders for graph in _graphs(folder)]
        runs = [
            p for folder in self.visited for p in _entries(folder) if p.resolve() in self.folders
        ]
        own_stores = {path for path in self.noted if path.name.endswith(OWN)}
        self.stores = [
            *map(str, own_stores),
            *(a for run in self.folders + runs for a in stores_of(run)),
        ]
        self.noted -= own_stores
        self._inside = {below for folder in self.folders for below in _below(folder, True)}
        self._loose, self._trainings = entries, {path / "unfinished" for path in self.folders}
        self.visited |= self._inside

    def files(self) -> list[Path]:
        """Its pages and tables, and other files among them that are no part of a stored folder."""
        stored = {
            folder / name
            for folder in self.folders
            for kind in _FORMATS
            for name in kind.own_names(folder)
        }
        inside = {path for folder in self._inside for path in _entries(folder)}
        inside -= {path for path in stored if path.suffix != ".html" and not is_sample_table(path)}
        inside -= {path for path in inside if not self._trainings.isdisjoint(path.parents)}
        inside |= {p for folder in self.noted for p in _entries(folder) if is_sample_table(p)}
        pages = {path for path in self._loose if path.suffix == ".html" and self._is_own_page(path)}
        # A path that was noted may since hold the page of another graph.
        noted = {path for path in self.noted if not is_report(path) or self._is_own_page(path)}
        return sorted(path for path in inside | pages | noted if path.is_file())

    def _is_own_page(self, path: Path) -> bool:
        with suppress(OSError):
            return is_report(path) and page_graph(path).lower() == self.name
        return False


def _check_known(
    ids: list[str], known: Forgotten, graphs: list[Path], stores: list[str], lift: bool, force: bool
) -> None:
    """A mistyped id must not pass for an erasure."""
    unknown = [id_ for id_, is_out in zip(ids, known.covers(ids), strict=True) if not is_out]
    if unknown and lift:
        raise UnknownId(f"{unknown[0]!r} is not a forgotten user; check the id. Nothing changed.")
    for graph in graphs:
        with suppress(DataError):  # which is reported when its turn comes
            if unknown:
                users = read_ckg(graph, mapped=True).users
                unknown = [id_ for id_ in unknown if id_ not in users]
    for address in stores:
        with suppress(DataError):
            if unknown:
                with closing(Store(address)) as store:
                    unknown = [*{*unknown}.difference(store.users())]
    if unknown and not force:
        raise UnknownId(
            f"There is no user {unknown[0]!r}, so nobody was forgotten; check the id, or keep it "
            f"out all the same with {option('force', True)}."
        )


def _forget_in_graph(folder: Path, forgotten: Forgotten) -> bool:
    with CKG_FORMAT.claiming(folder, force=True):
        read_ckg(folder).keeping_out(forgotten).save(folder, force=True)
    return True


def _forget_in_store(address: str, forgotten: Forgotten) -> bool:
    with closing(Store(address)) as store:
        store.keep_out(forgotten)
        store.rewrite()  # whatever was deleted just now, since an earlier try may have failed here
    return True


def _is_ours(path: Path) -> bool:
    with suppress(OSError):  # another account's
        return path.is_dir() and any(kind.is_ours(path) for kind in _FORMATS)
    return False


def _graphs(folder: Path) -> list[Path]:
    return [folder] if CKG_FORMAT.holds(folder) else graphs_in(folder)


def _marks(folder: Path) -> set[str]:
    """The names and the fingerprints of the graphs that a stored folder was made from."""
    graphs = [*map(peek_manifest, _graphs(folder))]
    names = [_manifest(folder / "results.json").get("dataset"), *(g.get("name") for g in graphs)]
    marks = {f"name {name}".lower() for name in names if name}.union(*map(fingerprints_in, graphs))
    built = _manifest(RUN_FORMAT.manifest_path(folder)).get("built_fingerprint")
    studied = _manifest(STUDY_FORMAT.manifest_path(folder)).get("question", {}).get("graph")
    return marks | set(filter(None, [built, studied]))


def _manifest(path: Path) -> dict[str, Any]:
    with suppress(OSError, TypeError, ValueError):
        return dict(read_json(path))
    return {}


def _is_hidden(name: str) -> bool:
    """Whether it is a draft, a lock or a replacement under way."""
    return name.startswith(".") and "-kgrec" in name


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [path for path in folder.iterdir() if not _is_hidden(path.name)]
    return []


def _below(root: Path, is_own: bool = False) -> Iterator[Path]:
    """A folder and those below it. With ``is_own``, not the stored ones that a user put there."""
    for parent, folders, _ in os.walk(root):
        paths = [Path(parent, name) for name in folders if not _is_hidden(name)]
        foreign = {p for p in paths if is_own and run_around(p) == p and _is_ours(p)}
        folders[:] = [p.name for p in paths if p not in foreign]
        yield Path(parent)


def _mentions(path: Path, ids: list[str]) -> bool:
    words = b"|".join(re.escape(id_.encode()) for id_ in ids)
    pattern = re.compile(rb"(?<![\w.-])(?:%b)(?![\w-])" % words)
    with suppress(OSError), path.open("rb") as file:
        return any(map(pattern.search, file))
    return True
