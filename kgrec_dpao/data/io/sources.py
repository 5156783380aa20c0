"""Opening whatever a user gives as a table: a file, a folder, a database or a DataFrame."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from kgrec_dpao.data.io.database import read_database
from kgrec_dpao.data.io.files import readable
from kgrec_dpao.data.io.parts import Parts, partition_keys, parts_in, read_parquet
from kgrec_dpao.data.io.spec import Format, TableSpec
from kgrec_dpao.data.io.urls import is_database_url, public_name
from kgrec_dpao.data.io.xml_records import read_xml
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.storage import PathLike

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".xlsx", ".xlsm"), "excel"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".xml", ".rss", ".atom"), "xml"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
# A warehouse's files have no ending, and JSON lines often come as .txt.
_FIRST_BYTES: dict[bytes, Format] = {
    rb"PAR1[\0\x15]": "parquet",
    rb"""\{ *["'][^\t\n]*:""": "json",
    rb"(\xef\xbb\xbf)?<\?xml": "xml",
}
_UNREAD_BYTES = {rb"ORC[\0-\x1f]": "ORC", rb"Obj\x01": "Avro", rb"\x1f\x8b": "gzip without .gz"}
_RDF_ENDING = r"\.(nt|n3|ttl|turtle)(\.\w+)?$"
_SQLITE = (".db", ".sqlite", ".sqlite3")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".pkl", ".pickle", ".7z", ".rar", ".zst", ".snappy")


@dataclass(eq=False)
class Source:
    """An opened table: an unpacked file, or the rows of a format that names its own columns."""

    name: str  # for messages and specs; it never holds a password
    format: Format
    path: Path = field(default_factory=Path)
    sheet: str | None = None
    frame: pd.DataFrame | None = None
    parts: Sequence[Path] = ()  # if it has several, or partition keys; ``path`` is the first
    is_named: bool = True  # whether its name is enough to open it again
    skip_bad_rows: bool = False
    flat: TableSpec | None = None  # how ``frame`` was made, if it is more than the file's rows
    places: pd.Index | None = None  # then the line, or the file and line, of its rows from 1

    @property
    def unit(self) -> str:
        return "line" if self.format in ("text", "json") else "row"

    def place(self, line: Any) -> str:
        name, line = line if isinstance(line, tuple) else (self.name, line)
        return f"{name}, {self.unit} {line}"

    def place_of_row(self, row: int) -> str:
        return self.place(row if self.places is None else self.places[row - 1])


TableSource: TypeAlias = pd.DataFrame | PathLike | Parts | Source
TableSources: TypeAlias = TableSource | Sequence[TableSource]


def as_list(sources: TableSources) -> list[TableSource]:
    """One source or several, as a list."""
    if isinstance(sources, Sequence) and not isinstance(sources, str):
        return list(sources)
    return [sources]


def is_same_source(first: TableSource, second: TableSource) -> bool:
    if not (isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike)):
        return first is second
    return os.path.realpath(Path(first).expanduser()) == os.path.realpath(Path(second).expanduser())


@contextmanager
def open_source(source: TableSource, what: str) -> Iterator[Source]:
    """Open ``source``, which messages call the ``what`` table if it is a DataFrame."""
    if isinstance(source, Source):
        yield source
        return
    if isinstance(source, pd.DataFrame):
        frame = _with_index(source) if what in ("items", "users", "join") else source
        yield Source(f"The {what} table", "dataframe", frame=frame, is_named=False)
        return
    if isinstance(source, Parts):
        with _open_files(source.name, source.paths) as opened:
            yield replace(opened, is_named=False)
        return
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"Give the {what} as a DataFrame or a path, not {type(source).__name__}.")
    if isinstance(source, str) and is_database_url(source):
        yield Source(public_name(source), "database", frame=read_database(source))
        return
    path, sheet = Path(source).expanduser(), None
    if re.search(_RDF_ENDING, path.name.lower()):
        from kgrec_dpao.data.io.rdf import read_rdf  # rdflib is slow to import

        yield Source(str(path), "rdf", frame=read_rdf(path))
        return
    if chosen := re.fullmatch(r"(.*\.(?:xls[xm]|db|sqlite3?))#(.+)", str(path), re.IGNORECASE):
        path, sheet = Path(chosen[1]), chosen[2]
    with _open_files(str(path), parts_in(path) if path.is_dir() else [path], sheet) as opened:
        yield opened


@contextmanager
def _open_files(name: str, paths: Sequence[Path], sheet: str | None = None) -> Iterator[Source]:
    first = paths[0]
    with readable(first) as plain:
        if plain.suffix.lower() in _SQLITE:
            raise DataError(f"Give a SQLite table as 'sqlite:///{first}#{sheet or 'TABLE'}'.")
        kind = _format_of(plain, first)
        if kind == "parquet":
            yield Source(name, kind, plain, frame=read_parquet([plain, *paths[1:]], name))
            return
        frame = read_xml(plain, str(first)) if kind == "xml" else None
        parts = paths if len(paths) > 1 or partition_keys(first) else ()
        yield Source(name, kind, plain, sheet, frame, parts)


def _format_of(path: Path, name: object) -> Format:
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(200)
    by_bytes = (kind for mark, kind in _UNREAD_BYTES.items() if re.match(mark, start))
    if unread := suffix if suffix in _UNREAD else next(by_bytes, None):
        raise DataError(f"{name}: {unread} is not read; save it as CSV, .xlsx or Parquet.")
    marked = (kind for mark, kind in _FIRST_BYTES.items() if re.match(mark, start))
    return _FORMATS.get(suffix) or next(marked, "text")


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame's index may hold the ids, even without a name."""
    is_plain = frame.index.names != [None] or any(isinstance(a, pd.RangeIndex) for a in frame.axes)
    return frame if is_plain else frame.rename_axis("index")
