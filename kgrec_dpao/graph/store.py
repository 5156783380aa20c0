"""Built graphs: by path, or by name in the data folder."""

import logging
import os
from pathlib import Path

from kgrec_dpao.caller import called_from, option, spelled
from kgrec_dpao.data.datasets.catalogue import CATALOGUE
from kgrec_dpao.data.datasets.demo import DEMO, SYNTHETIC
from kgrec_dpao.data.datasets.folder import data_folder, dataset_name, is_dataset_name
from kgrec_dpao.errors import DataError, UsageError, unknown_name
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.ckg_format import CKG_FORMAT, peek_manifest, read_fields
from kgrec_dpao.graph.forgetting import fingerprints_in
from kgrec_dpao.storage import PathLike, Readable, staged

logger = logging.getLogger(__name__)

_SUFFIX = ".ckg"
_LAST_BUILT = ".last-built"


def load_ckg(path_or_name: PathLike) -> CKG:
    """Load a graph from its folder, or by the name that it was built under.

    The synthetic graph ``demo`` is built when it is first used.

    >>> import kgrec_dpao as kg
    >>> ckg = kg.load_ckg("demo")
    >>> len(ckg.users), len(ckg.items)
    (600, 400)
    """
    return read_ckg(graph_folder(path_or_name), mapped=True).keeping_out()


def graph_folder(path_or_name: PathLike) -> Path:
    path, text = Path(path_or_name), os.fspath(path_or_name)
    if CKG_FORMAT.holds(path) or not is_dataset_name(text):
        beside = Path(f"{path}{_SUFFIX}")
        is_beside = not CKG_FORMAT.holds(path) and beside.is_dir()
        return beside if is_beside else path
    name = dataset_name(text)
    if CKG_FORMAT.holds(stored_folder(name)):
        return stored_folder(name)
    if name in SYNTHETIC:
        from kgrec_dpao.graph.build import demo_ckg  # needs Arrow

        demo_ckg(name).save(stored_folder(name))
        return stored_folder(name)
    if name in CATALOGUE:
        with called_from("shell"):  # only the command downloads
            command = f"kgrec build-ckg {option('dataset', name)}"
        raise DataError(f"{name} is not built yet; run: {command}")
    known = {*stored_names(), *CATALOGUE, *SYNTHETIC}
    raise UsageError(f"{unknown_name('data set', text, known)} Or make it with build-ckg.")


def read_ckg(folder: Readable, mapped: bool = False) -> CKG:
    """The graph in ``folder``, checked against its fingerprint.

    A run's own graph is never ``mapped``, as a server must outlive a copy over its files.
    """
    with CKG_FORMAT.reading(folder) as (manifest, files):
        origin = CKG_FORMAT.origin(files, manifest["fingerprint"])
        ckg = CKG(**read_fields(files, manifest, mapped), origin=origin)
        if ckg.fingerprint != manifest["fingerprint"]:
            raise ValueError("its content does not match its fingerprint")
    return ckg


def default_ckg() -> CKG:
    """The graph built last, or the demo if there is none."""
    name = last_built()
    if name is None:
        logger.info("No graph is built yet, so using the synthetic data set %r.", DEMO)
        return load_ckg(DEMO)
    logger.info(
        "Using %r, the graph built last. Choose another with %s.",
        name,
        spelled(python="ckg=", shell="--dataset"),
    )
    return load_ckg(stored_folder(name))


def store_ckg(ckg: CKG, name: str, force: bool = False) -> Path:
    """Save ``ckg`` in the data folder, as the graph built last."""
    folder = stored_folder(name)
    ckg.save(folder, force)
    with staged(data_folder() / _LAST_BUILT) as draft:
        draft.write_text(dataset_name(name), encoding="utf-8")
    return folder


def stored_folder(name: str) -> Path:
    return data_folder() / f"{dataset_name(name)}{_SUFFIX}"


def stored_names() -> list[str]:
    names = (folder.stem for folder in data_folder().glob(f"*{_SUFFIX}"))
    return sorted(n for n in names if is_dataset_name(n) and CKG_FORMAT.holds(stored_folder(n)))


def has_been_rebuilt(ckg: CKG, *fingerprints: str) -> bool:
    """Whether the graph stored under its name is another, and not just one with fewer users."""
    if not ckg.name or not is_dataset_name(ckg.name):
        return False
    stored = fingerprints_in(peek_manifest(stored_folder(ckg.name)))
    own = fingerprints_in({"fingerprint": ckg.fingerprint, "provenance": ckg.provenance})
    return bool(stored) and stored.isdisjoint({*own, *fingerprints})


def last_built() -> str | None:
    names, marker = stored_names(), data_folder() / _LAST_BUILT
    marked = marker.read_text(encoding="utf-8", errors="replace") if marker.is_file() else None
    if marked in names:
        return marked
    return max(names, key=lambda name: stored_folder(name).stat().st_mtime, default=None)
