"""One view of a table, whether it is delimited text, Excel, Parquet or a DataFrame."""

import logging
import os
import re
import zipfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.columns import Role, column_name, name_key
from kgrec_dpao.data.files import expansion_limit, readable
from kgrec_dpao.data.headers import (
    SAMPLE_ROWS,
    Expected,
    Rows,
    find_header,
    first_full_row,
    split_sample,
)
from kgrec_dpao.data.ids import as_ids, as_text
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.storage import PathLike

TableSource: TypeAlias = pd.DataFrame | PathLike

_SAMPLE_CHARACTERS = 2**18
_CELLS_PER_CHUNK = 2_000_000
_UNREAD_FORMATS = (
    ".xls",
    ".xlsb",
    ".ods",
    ".numbers",
    ".json",
    ".jsonl",
    ".pkl",
    ".pickle",
    ".xml",
)
_FOOTER = r"(?i)\s*((grand |sub)?totals?:?|sum|```)(\t[-\d.,%\s]*)?\s*"


@dataclass
class Table:
    """Column names, and rows that are yet to be read. A row's index is its place in the source."""

    source: str
    columns: list[str]
    chunks: Iterable[pd.DataFrame]
    unit: str = "row"
    has_header: bool = True
    separator: str | None = None
    second_row: Sequence[str] = ()
    is_typed: bool = False  # a DataFrame or Parquet, whose header is never in doubt

    def __post_init__(self) -> None:
        limits.check_limit(self.source, len(self.columns), limits.MAX_COLUMNS, "columns")
        self.first_row = self.columns
        self.name_columns(self.columns if self.has_header else [""] * len(self.columns))

    def name_columns(self, names: list[str]) -> None:
        """Use ``names``; a missing or repeated one is told apart by its position."""
        self.columns = []
        for position, name in enumerate(map(column_name, names), 1):
            is_usable = name and name not in self.columns
            self.columns.append(name if is_usable else f"{name or 'column'} {position}")

    def find(self, role: Role) -> str | None:
        """The one column for ``role``, if there is one."""
        if role.given in self.columns:
            return role.given
        found = role.candidates(self.columns)
        if len(found) > 1:
            raise self.column_error(role, f"could take {' or '.join(map(repr, found))} as the")
        if found or role.given is None:
            return found[0] if found else None
        if role.given.isdecimal() and 0 < int(role.given) <= len(self.columns):
            return self.columns[int(role.given) - 1]
        raise self.column_error(role, f"has no {role.given!r} to be the")

    def require(self, role: Role) -> str:
        column = self.find(role)
        if column is None:
            raise self.column_error(role, "has no recognisable")
        return column

    def column_error(self, role: Role, problem: str) -> DataError:
        listing = ", ".join(repr(name[:40]) for name in self.first_row[:40])
        return DataError(
            f"{self.source} {problem} {role.name} column. Its columns are {listing}; "
            f"{role.remedy or f'name the right one {role.name!r}'}."
        )

    def read(self, columns: list[str]) -> pd.DataFrame:
        """These columns of every row that holds data."""
        parts, n_rows, last = [], 0, None
        for chunk in self.chunks:
            n_rows += len(chunk)
            limits.check_limit(self.source, n_rows, limits.MAX_ROWS, "rows")
            chunk = self._data_rows(chunk.set_axis(self.columns, axis="columns"), columns)
            parts.append(chunk[columns])
            last = chunk.iloc[-1] if len(chunk) else last
        cells = pd.concat(parts) if parts else pd.DataFrame()
        if last is not None and not self.is_typed and re.fullmatch(_FOOTER, "\t".join(last)):
            notes.dropped(1, f"a closing row of totals ({self.place(last.name)})", logging.WARNING)
            cells = cells.iloc[:-1]
        if cells.empty:
            raise DataError(f"{self.source} has no rows of data; check that the export worked.")
        return cells

    def ids(self, cells: pd.Series, role: str) -> pd.Series:
        ids = as_ids(cells)
        spelled = ids.cat.categories
        if (spelled == "").any():
            raise self.error(
                (ids == "").idxmax(),
                f"the {role} id is empty; fill it in or remove the {self.unit}",
            )
        if len(broken := spelled[spelled.str.contains("\n", regex=False)]):
            raise self.error(
                ids.isin(broken).idxmax(),
                f"the {role} id holds a line break; remove it, or close the quote before it",
            )
        return ids

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {row}"

    def error(self, row: int, problem: str) -> DataError:
        return DataError(f"{self.place(row)}: {problem}.")

    def _data_rows(self, chunk: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
        """The rows that are neither blank nor the header again, as where exports were joined."""
        header = dict(zip(self.columns, self.first_row, strict=True))
        probe = (as_ids if self.is_typed else as_text)(chunk[columns[0]])  # the quicker of the two
        suspects = chunk[(probe == "") | (probe == header[columns[0]])]
        if suspects.empty:
            return chunk
        text = suspects.apply(as_text)
        is_header = (text == pd.Series(header)).all(axis=1) & self.has_header
        return chunk.drop(text.index[(text == "").all(axis=1) | is_header])


@contextmanager
def open_table(source: TableSource, what: str, expected: Expected) -> Iterator[Table]:
    """Open ``source``, which messages call ``what`` if it is a DataFrame.

    If no row names what is ``expected``, the table has no header, and starts at its first full row.
    """
    if isinstance(source, pd.DataFrame):
        yield _frame_table(source, f"The {what} table")
        return
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"Give the {what} as a DataFrame or a path, not {type(source).__name__}.")
    path, sheet = Path(source).expanduser(), None
    if chosen := re.fullmatch(r"(.*\.xls[xm])#(.+)", str(path), re.IGNORECASE):
        path, sheet = Path(chosen[1]), chosen[2]
    with readable(path) as plain:
        suffix = plain.suffix.lower()
        if suffix in _UNREAD_FORMATS:
            raise DataError(f"{path}: {suffix} is not read; save it as CSV, .xlsx or Parquet.")
        if suffix in (".parquet", ".pq"):
            yield _frame_table(_read_parquet(plain, str(path)), str(path))
        elif suffix in (".xlsx", ".xlsm"):
            yield _sheet_table(_read_sheet(plain, str(path), sheet, expected), str(path), expected)
        else:
            table, chunks = _text_table(plain, str(path), expected)
            with closing(chunks):
                yield table


def _frame_table(frame: pd.DataFrame, source: str) -> Table:
    has_header = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    named_levels = [name for name in frame.index.names if name is not None and name not in frame]
    if named_levels:
        frame = frame.reset_index(named_levels)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Table(
        source, list(map(str, frame.columns)), [frame], has_header=has_header, is_typed=True
    )


def _read_parquet(path: Path, source: str) -> pd.DataFrame:
    try:
        with pq.ParquetFile(path) as file:
            limits.check_limit(source, file.metadata.num_rows, limits.MAX_ROWS, "rows")
            return file.read().to_pandas(integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{source} is not readable Parquet ({error}); export it again.") from error


def _read_sheet(path: Path, source: str, sheet: str | None, expected: Expected) -> pd.DataFrame:
    """The chosen sheet, or the only one with a known header, as text indexed by row number."""

    def cells(name: str, n_rows: int | None = None) -> pd.DataFrame:
        frame = pd.read_excel(book, name, header=None, dtype=object, na_filter=False, nrows=n_rows)
        return frame.set_axis(frame.index + 1).apply(as_text)

    try:
        with zipfile.ZipFile(path) as zipped:
            size = sum(entry.file_size for entry in zipped.infolist())
        room = min(expansion_limit(path), limits.MAX_DOCUMENT_BYTES)
        limits.check_limit(source, size, room, "bytes when unpacked")
        with pd.ExcelFile(path, engine="openpyxl") as book:
            samples = {name: _sample(cells(name, SAMPLE_ROWS)) for name in book.sheet_names}
            filled = [name for name, rows in samples.items() if rows] or book.sheet_names[:1]
            fitting = [name for name in filled if find_header(samples[name], expected)] or filled
            if sheet is not None:
                fitting = [name for name in samples if name_key(name) == name_key(sheet)]
            if len(fitting) != 1:
                raise DataError(
                    f"{source} has the sheets {', '.join(map(repr, filled))}; choose one, as in "
                    f"'{source}#{filled[0]}'."
                )
            if len(filled) > 1:
                notes.chose(f"{source}: reading the sheet {fitting[0]!r}.")
            return cells(fitting[0])
    except DataError:
        raise
    except (zipfile.BadZipFile, OSError, KeyError, ValueError, SyntaxError) as error:
        raise DataError(f"{source} is not a readable workbook ({error}); save it again.") from error


def _sample(cells: pd.DataFrame) -> Rows:
    return {n: row for n, *row in cells.head(SAMPLE_ROWS).itertuples() if any(row)}


def _sheet_table(cells: pd.DataFrame, source: str, expected: Expected) -> Table:
    rows = _sample(cells)
    start, has_header = _table_start(rows, source, "row", expected)
    return Table(source, rows[start], [cells.loc[start + has_header :]], has_header=has_header)


def _table_start(rows: Rows, source: str, unit: str, expected: Expected) -> tuple[int, bool]:
    if not rows:
        raise DataError(f"{source} is empty; check that the export worked.")
    header = find_header(rows, expected)
    start = header or first_full_row(rows)
    if start > min(rows):
        report = notes.chose if header else notes.warn
        report(f"{source}: the table starts at {unit} {start}; what stands above it is left out.")
    return start, header is not None


def _text_table(
    path: Path, source: str, expected: Expected
) -> tuple[Table, Generator[pd.DataFrame, None, None]]:
    with path.open(encoding="utf-8-sig") as file:
        sample = file.read(_SAMPLE_CHARACTERS)
    separator, rows = split_sample(sample, expected)
    start, has_header = _table_start(rows, source, "line", expected)
    chunks = _text_chunks(path, source, separator, rows, start, has_header)
    return Table(
        source, rows[start], chunks, "line", has_header, separator, rows.get(start + 1, ())
    ), chunks


def _text_chunks(
    path: Path, source: str, separator: str, rows: Rows, start: int, has_header: bool
) -> Generator[pd.DataFrame, None, None]:
    def too_long(line: int) -> DataError:
        return DataError(
            f"{source}, line {line}: more cells than the {width} of line {start}; put quotes "
            f"around a cell that holds {separator!r}, or correct the line."
        )

    # pandas cuts a long row short without a word if it opens a chunk. A spare column catches it.
    width, spare_width = len(rows[start]), max(map(len, rows.values())) + 1
    line = start
    with path.open(encoding="utf-8-sig") as file:
        for _ in range(start - 1):
            file.readline()
        try:
            for chunk in pd.read_csv(
                file,
                sep=separator,
                engine="c" if len(separator) == 1 else "python",
                header=None,
                names=range(spare_width),
                dtype="str",
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=max(1, _CELLS_PER_CHUNK // spare_width),
            ):
                chunk = chunk.fillna("")
                breaks = (pc.count_substring(pa.array(chunk[column]), "\n") for column in chunk)
                heights = 1 + np.sum([counts.to_numpy() for counts in breaks], axis=0)
                chunk.index = line + heights.cumsum() - heights
                line += heights.sum()
                overflows = (chunk.iloc[:, width:].apply(as_text) != "").any(axis=1)
                if overflows.any():
                    raise too_long(overflows.idxmax())
                yield chunk.loc[start + has_header :].iloc[:, :width]
        except pd.errors.ParserError as error:
            if long_row := re.search(r"fields in line (\d+)", str(error)):
                raise too_long(start - 1 + int(long_row[1])) from error
            if open_quote := re.search(r"starting at row (\d+)", str(error)):
                raise DataError(
                    f"{source}, line {start + int(open_quote[1])}: a quote opens and never "
                    "closes; close it or remove it."
                ) from error
            raise DataError(
                f"{source} is not a readable table ({error}); export it again."
            ) from error
