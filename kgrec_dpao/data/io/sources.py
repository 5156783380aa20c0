"""Opening whatever a user gives as a table: a file, a sheet, a database table or a DataFrame."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kgrec_dpao.data import limits
from kgrec_dpao.data.io.database import is_database_url, public_name, read_database
from kgrec_dpao.data.io.files import readable
from kgrec_dpao.data.spec import Format
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.storage import PathLike

TableSource: TypeAlias = pd.DataFrame | PathLike
TableSources: TypeAlias = TableSource | Sequence[TableSource]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".xlsx", ".xlsm"), "excel"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
_RDF_ENDING = r"\.(nt|n3|ttl|turtle)(\.\w+)?$"
_SQLITE = (".db", ".sqlite", ".sqlite3")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".pkl", ".pickle", ".xml", ".7z", ".rar", ".zst")


@dataclass
class Source:
    """An opened table: an unpacked file, or the rows of a format that names its own columns."""

    name: str  # for messages and specs; it never holds a password
    format: Format
    path: Path = field(default_factory=Path)
    sheet: str | None = None
    frame: pd.DataFrame | None = None

    @property
    def unit(self) -> str:
        return "line" if self.format in ("text", "json") else "row"


def as_list(sources: TableSources) -> list[TableSource]:
    """One source or several, as a list."""
    return (
        list(sources)
        if isinstance(sources, Sequence) and not isinstance(sources, str)
        else [sources]
    )


def is_same_source(first: TableSource, second: TableSource) -> bool:
    if not all(isinstance(source, str | os.PathLike) for source in (first, second)):
        return first is second
    return os.path.realpath(Path(first).expanduser()) == os.path.realpath(Path(second).expanduser())


@contextmanager
def open_source(source: TableSource, what: str) -> Iterator[Source]:
    """Open ``source``, which messages call the ``what`` table if it is a DataFrame."""
    if isinstance(source, pd.DataFrame):
        yield Source(f"The {what} table", "dataframe", frame=source)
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
    with readable(path) as plain:
        suffix = plain.suffix.lower()
        if suffix in _SQLITE:
            raise DataError(f"Give a SQLite table as 'sqlite:///{path}#{sheet or 'TABLE'}'.")
        if suffix in _UNREAD:
            raise DataError(f"{path}: {suffix} is not read; save it as CSV, .xlsx or Parquet.")
        kind = _FORMATS.get(suffix) or ("json" if _opens_an_object(plain) else "text")
        frame = _read_parquet(plain, str(path)) if kind == "parquet" else None
        yield Source(str(path), kind, plain, sheet, frame)


def _opens_an_object(path: Path) -> bool:
    """JSON lines often come as .txt, or as a .gz without an inner ending."""
    with path.open("rb") as file:
        return re.match(rb"""\{ *["'][^\t\n]*:""", file.read(200)) is not None


def _read_parquet(path: Path, name: str) -> pd.DataFrame:
    try:
        with pq.ParquetFile(path) as file:
            limits.check_limit(name, file.metadata.num_rows, limits.MAX_ROWS, "rows")
            return file.read().to_pandas(
                integer_object_nulls=True, date_as_object=False, maps_as_pydicts="lossy"
            )
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{name} is not readable Parquet ({error}); export it again.") from error
