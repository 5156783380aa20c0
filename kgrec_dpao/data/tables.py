"""One view of a table, whether it is delimited text, Excel, Parquet or a DataFrame."""

import csv
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.columns import Role, column_name, name_key
from kgrec_dpao.data.files import codec, expansion_limit, readable
from kgrec_dpao.data.headers import (
    SAMPLE_ROWS,
    Expected,
    Rows,
    find_header,
    first_full_row,
    is_names,
    is_numbering,
    rows_below,
    split_sample,
)
from kgrec_dpao.data.ids import as_ids, as_text, cell_text
from kgrec_dpao.data.quotes import stray_quotes
from kgrec_dpao.errors import DataError, EmptyTable, UsageError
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
    ".7z",
    ".rar",
    ".zst",
)
# These two match a row whose cells are joined by tabs.
_FOOTER = (
    r"(?i)\s*(((grand |sub)?totals?:?|sum|```)(\t[-\d.,%$€£¥\s]*)?"
    r"|\(\d+ rows?( affected)?\)|# [^\t]*)\s*"
)
_RULE = r"[-+=:\s]*(---|===)[-+=:\s]*"
_ROUNDED_ID = r"[0-9][.,][0-9]{1,5}E\+[1-9][0-9]"


@dataclass
class Table:
    """Column names, and rows that are yet to be read. A row's index is its place in the source."""

    source: str
    columns: list[str]
    chunks: Iterable[pd.DataFrame]
    unit: str = "row"
    has_header: bool = True
    separator: str | None = None
    sample: list[list[str]] = field(default_factory=list)  # some rows below the first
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
        if last is not None and not self.is_typed:
            if re.fullmatch(_FOOTER, "\t".join(last)):
                what = f"a closing row of totals or remarks ({self.place(last.name)})"
                notes.dropped(1, what, logging.WARNING)
                cells = cells.iloc[:-1]
            if self.has_header and self.sample and re.fullmatch(_RULE, "\t".join(self.sample[0])):
                cells = cells.iloc[1:]  # SQL clients and Markdown underline a header
        if cells.empty:
            raise EmptyTable(f"{self.source} has no rows of data; check that the export worked.")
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
        if len(rounded := spelled[spelled.str.fullmatch(_ROUNDED_ID)]):
            notes.warn(
                f"{self.place(ids.isin(rounded).idxmax())}: the {role} id {rounded[0]!r} looks "
                "rounded by a spreadsheet, which merges ids; export the column as text."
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
def open_table(
    source: TableSource, what: str, expected: Expected, encoding: str
) -> Iterator[Table]:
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
    text_codec = codec(encoding)
    with readable(path, encoding) as plain:
        suffix = plain.suffix.lower()
        if suffix in _UNREAD_FORMATS:
            raise DataError(f"{path}: {suffix} is not read; save it as CSV, .xlsx or Parquet.")
        if suffix in (".parquet", ".pq"):
            yield _frame_table(_read_parquet(plain, str(path)), str(path))
        elif suffix in (".xlsx", ".xlsm"):
            yield _sheet_table(_read_sheet(plain, str(path), sheet, expected), str(path), expected)
        else:
            table, chunks = _text_table(plain, text_codec, str(path), expected)
            with closing(chunks):
                yield table


def _frame_table(frame: pd.DataFrame, source: str) -> Table:
    has_header = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    named_levels = [name for name in frame.index.names if name is not None and name not in frame]
    if named_levels:
        frame = frame.reset_index(named_levels)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    names = list(map(str, frame.columns))
    sample = [list(map(cell_text, row)) for row in frame.head().itertuples(index=False)]
    return Table(source, names, [frame], has_header=has_header, sample=sample, is_typed=True)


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
        frame = frame.set_axis(frame.index + 1).apply(as_text)
        for merged in book.book[name].merged_cells.ranges if has_merged else ():
            top, column = merged.min_row, merged.min_col - 1
            if top in frame.index and column in frame:  # the value holds for each row it spans
                frame.loc[top : merged.max_row, column] = frame.loc[top, column]
        return frame

    try:
        with zipfile.ZipFile(path) as zipped:
            size = sum(entry.file_size for entry in zipped.infolist())
            room = min(expansion_limit(path), limits.MAX_DOCUMENT_BYTES)
            limits.check_limit(source, size, room, "bytes when unpacked")
            has_merged = any(b"mergeCell " in zipped.read(part) for part in zipped.namelist())
        # openpyxl's lean mode does not see merged cells.
        with pd.ExcelFile(path, "openpyxl", engine_kwargs={"read_only": not has_merged}) as book:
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
    except (zipfile.BadZipFile, zlib.error, OSError, KeyError, ValueError, SyntaxError) as error:
        raise DataError(f"{source} is not a readable workbook ({error}); save it again.") from error


def _sample(cells: pd.DataFrame) -> Rows:
    return {n: row for n, *row in cells.head(SAMPLE_ROWS).itertuples() if any(row)}


def _sheet_table(cells: pd.DataFrame, source: str, expected: Expected) -> Table:
    rows = _sample(cells)
    start, has_header = _table_start(rows, source, "row", expected)
    chunks, sample = [cells.loc[start + has_header :]], rows_below(rows, start)
    return Table(source, rows[start], chunks, has_header=has_header, sample=sample)


def _table_start(rows: Rows, source: str, unit: str, expected: Expected) -> tuple[int, bool]:
    if not rows:
        raise DataError(f"{source} is empty; check that the export worked.")
    header = find_header(rows, expected)
    start = header or first_full_row(rows)
    if start > min(rows):
        report = notes.chose if header else notes.warn
        report(f"{source}: the table starts at {unit} {start}; what stands above it is left out.")
    if header is not None:
        return start, True
    first, below = rows[start], rows_below(rows, start)
    if not ((expected.by_shape and is_names(first, below)) or is_numbering(first, below)):
        return start, False
    notes.warn(f"{source}, {unit} {start} is taken as a header of unknown names: {first[:8]}.")
    if first[0] == "0":  # as names, these numbers would be mistaken for positions
        return min(n for n in rows if n > start), False
    return start, True


def _text_table(
    path: Path, encoding: str, source: str, expected: Expected
) -> tuple[Table, Generator[pd.DataFrame, None, None]]:
    with path.open(encoding=encoding) as file:
        sample = file.read(_SAMPLE_CHARACTERS)
    separator, rows = split_sample(sample, expected)
    start, has_header = _table_start(rows, source, "line", expected)
    chunks = _text_chunks(path, encoding, source, separator, rows, start, has_header)
    below = rows_below(rows, start)
    return Table(source, rows[start], chunks, "line", has_header, separator, below), chunks


def _text_chunks(
    path: Path, encoding: str, source: str, separator: str, rows: Rows, start: int, has_header: bool
) -> Generator[pd.DataFrame, None, None]:
    def too_long(line: int) -> DataError:
        return DataError(
            f"{source}, line {line}: more cells than the {width} of line {start}; put quotes "
            f"around a cell that holds {separator!r}, or correct the line."
        )

    # pandas cuts a long row short without a word if it opens a chunk. A spare column catches it.
    width, spare_width = len(rows[start]), max(map(len, rows.values())) + 1
    line, quoting, has_tall_rows = start, _quoting(path, encoding, source, separator), False
    with path.open(encoding=encoding) as file:
        for _ in range(start - 1):
            file.readline()
        try:
            for chunk in pd.read_csv(
                file,
                sep=separator,
                engine="c" if len(separator) == 1 else "python",
                quoting=quoting,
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
                has_tall_rows |= heights.sum() > len(chunk)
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
    if has_tall_rows and len(separator) == 1:
        for lines in stray_quotes(path, encoding, separator):
            if len(lines) > 1:
                raise DataError(
                    f"{source}, line {lines[0]}: a quote opens and runs on to line {lines[-1]}; "
                    "close it or remove it."
                )


def _quoting(path: Path, encoding: str, source: str, separator: str) -> int:
    """Tab-separated files come in two kinds: with cells in quotes, and with quotes as mere text."""
    if separator == "\t" and (lines := next(stray_quotes(path, encoding, separator), None)):
        notes.chose(f"{source}: quotes are read as text, since line {lines[0]} has a stray one.")
        return csv.QUOTE_NONE
    return csv.QUOTE_MINIMAL
