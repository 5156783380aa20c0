"""Folders and archives as other toolkits and publishers lay them out."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.datasets.kgat import read_kgat
from kgrec_dpao.data.guess.headers import Expected
from kgrec_dpao.data.guess.layout import guess_encoding, guess_layout
from kgrec_dpao.data.guess.roles import ITEM, TITLE
from kgrec_dpao.data.io.files import is_packed, readable, unpacked, visible_files
from kgrec_dpao.data.io.sources import open_source
from kgrec_dpao.data.io.urls import is_database_url
from kgrec_dpao.data.readers import read_interactions
from kgrec_dpao.errors import DataError
from kgrec_dpao.storage import PathLike

Files = dict[str, Path]  # one folder's files, by lower-case name
Inputs = dict[str, Any]  # arguments of build_ckg

_ML_100K_GENRES = """unknown Action Adventure Animation Children's Comedy Crime Documentary Drama
    Fantasy Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"""


@contextmanager
def open_layout(given: PathLike) -> Iterator[Inputs]:
    """Yield the tables of the one data set in a folder or archive, at whatever depth it lies."""
    as_log = option("interactions")
    if is_database_url(str(given)):
        raise DataError(f"{option('source')} takes no database; pass it as {as_log}.")
    source = Path(given).expanduser()
    with ExitStack() as stack:
        if source.is_file() and is_packed(source):
            root = stack.enter_context(unpacked(source))
        elif source.is_dir():
            root = source
        elif source.exists():
            raise DataError(f"{source} is no folder or archive; pass a table as {as_log}.")
        else:
            raise DataError(f"{source} does not exist; check the path.")
        found = _find_layouts([path for path in root.iterdir() if path.name[0] != "."])
        found = found or _find_layouts(visible_files(root))
        if len(found) > 1:
            names = ", ".join(str(folder.relative_to(root)) for folder in list(found)[:10])
            raise DataError(f"{source} holds several data sets ({names}); give one's folder.")
        if not found:
            raise DataError(
                f"{source} is in no known layout: it needs train.txt (KGAT), NAME.inter (RecBole), "
                "ratings_final.txt or item_index2entity_id.txt (KGCN), or ratings.csv, ratings.dat "
                f"or u.data (MovieLens). Pass other tables as {as_log} and {option('items')}."
            )
        [(layout, files)] = found.values()
        notes.chose(f"{source}: {layout} layout.")
        yield _LAYOUTS[layout][1](files)


def _find_layouts(paths: list[Path]) -> dict[Path, tuple[str, Files]]:
    folders: dict[Path, Files] = {}
    for path in sorted(paths):
        folders.setdefault(path.parent, {})[path.name.lower()] = path
    found: dict[Path, tuple[str, Files]] = {}
    for folder, files in folders.items():
        for layout, (marks, _) in _LAYOUTS.items():
            if any(Path(name).match(mark) for name in files for mark in marks):
                found.setdefault(folder, (layout, files))
    return found


def _recbole(files: Files) -> Inputs:
    def ending(suffix: str) -> Path | None:
        paths = [path for name, path in files.items() if name.endswith(suffix)]
        if len(paths) > 1:
            raise DataError(f"{paths[0].parent} holds several {suffix} files; keep one there.")
        return paths[0] if paths else None

    inputs: Inputs = {"triples": ending(".kg"), "items": ending(".item")}
    inputs["links"] = inputs["triples"] and ending(".link")
    if train := ending(".train.inter"):
        inputs |= {
            "interactions": train,
            "valid": ending(".valid.inter"),
            "test": ending(".test.inter"),
        }
    else:
        inputs["interactions"] = ending(".inter")
    if inputs["items"] and inputs["triples"]:
        with open_source(inputs["items"], "items") as source:
            encoding = guess_encoding(source.path, "latin-1")  # any will do for the header
            fields = guess_layout(source, Expected([ITEM], needed=1), encoding).spec.names
        # As in RecBole, a knowledge graph takes the place of the items' attributes.
        kept = (*ITEM.candidates(fields), *TITLE.candidates(fields))
        inputs["item_attrs"] = {field: "ignore" for field in fields if field not in kept}
    return inputs


def _kgcn(files: Files) -> Inputs:
    if "ratings_final.txt" not in files:
        ratings = (
            files.get("ratings.csv") or files.get("user_artists.dat") or files.get("ratings.dat")
        )
        if ratings is None or "kg.txt" not in files:
            folder = files["item_index2entity_id.txt"].parent
            raise DataError(
                f"{folder} needs kg.txt, and ratings.csv or user_artists.dat; add them."
            )
        links = files["item_index2entity_id.txt"]
        return {"interactions": ratings, "triples": files["kg.txt"], "links": links}
    rows = read_interactions(files["ratings_final.txt"], with_rating=True)
    notes.dropped((rows["rating"] != 1).sum(), "sampled negatives (label 0)")
    items = rows["item"].unique()
    return {
        "interactions": rows.loc[rows["rating"] == 1, ["user", "item"]],
        "triples": files.get("kg_final.txt"),
        "links": pd.DataFrame({"item": items, "entity": items}),
    }


def _movielens(files: Files) -> Inputs:
    if "ratings.csv" in files:
        return {"interactions": files["ratings.csv"], "items": files.get("movies.csv")}
    inputs: Inputs = {"interactions": files.get("ratings.dat") or files["u.data"]}
    if "movies.dat" in files:
        # MovieLens 10M, the one with tags, is in UTF-8; the older sets are in Latin-1.
        encoding = "utf-8" if "tags.dat" in files else "latin-1"
        inputs["items"] = _read_films(files["movies.dat"], "::", encoding, ["title", "genres"])
    elif "u.item" in files:
        flags = _ML_100K_GENRES.split()
        names = ["title", "released", "video", "url", *flags]
        films = _read_films(files["u.item"], "[|]", "latin-1", names)
        genres = [list(row.index[row == "1"]) for _, row in films[flags].iterrows()]
        inputs["items"] = films[["item", "title", "released"]].assign(genres=genres)
    return inputs


def _read_films(path: Path, separator: str, encoding: str, names: list[str]) -> pd.DataFrame:
    with readable(path) as plain:
        try:
            return pd.read_csv(
                plain,
                sep=separator,
                engine="python",
                encoding=encoding,
                names=["item", *names],
                dtype="str",
                na_filter=False,
            )
        except pd.errors.ParserError as error:
            raise DataError(
                f"{path} is not as MovieLens has it ({error}); get it again."
            ) from error


# The files that mark each layout, and its reader. The first that fits a folder is used.
_LAYOUTS: dict[str, tuple[tuple[str, ...], Callable[[Files], Inputs]]] = {
    "KGAT": (("train.txt",), read_kgat),
    "RecBole": (("*.inter",), _recbole),
    "KGCN": (("ratings_final.txt", "item_index2entity_id.txt"), _kgcn),
    "MovieLens": (("ratings.csv", "ratings.dat", "u.data"), _movielens),
}
