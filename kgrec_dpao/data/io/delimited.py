"""Delimited text, split into cells a block of lines at a time.

Python's ``csv`` module defines the result. Arrow splits the blocks in which every line is one
full row, which is nearly all of a large export, about ten times faster.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from kgrec_dpao.data.io.files import open_text
from kgrec_dpao.data.io.spec import TableSpec
from kgrec_dpao.errors import DataError

BLOCK_CHARACTERS = 2**23
_MAX_CELL_CHARACTERS = 2**26
_ONE_CHARACTER = "\x1f"  # stands in for a longer separator, which csv does not take


def split_rows(file: TextIO, spec: TableSpec, name: str) -> Iterator[pd.DataFrame]:
    """The rows from ``spec.first_row`` on, indexed by line.

    There is one column more than the spec has, with whatever a row holds beyond its last column.
    """
    line = spec.first_row
    for _ in islice(file, line - 1):
        pass
    while block := file.read(BLOCK_CHARACTERS) + file.readline():
        n_lines = block.count("\n") + (not block.endswith("\n"))
        rows = split_with_arrow(block, n_lines, spec)
        if rows is None:  # a quoted cell may run on into the next block
            lines = chain(io.StringIO(block), file)
            rows, n_lines = split_with_csv(lines, n_lines, spec, name, line)
        rows.index += line
        line += n_lines
        yield rows


def split_with_arrow(block: str, n_lines: int, spec: TableSpec) -> pd.DataFrame | None:
    """The block's rows, or ``None`` unless each line is plainly one row."""
    separator, has_quotes = spec.separator, spec.quotes != "none" and '"' in block
    if len(separator.encode()) > 1 or spec.quotes == "backslash" or "\ufeff" in block:
        return None
    if separator == " " and re.search("^ |  ", block, re.MULTILINE):
        return None
    if has_quotes:
        # Arrow takes a quote after a space as text, and accepts a last line that stays open.
        is_padded = ' "' in block and re.search(f'(?m)(?:^|{re.escape(separator)}) +"', block)
        last_line = block[block.rfind("\n", 0, -1) + 1 :]
        if is_padded or not is_well_quoted([last_line], separator, spec.quotes):
            return None
    names, data = [str(n) for n in range(len(spec.columns))], block.encode()
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pa.csv.ParseOptions(
                delimiter=separator, quote_char=has_quotes and '"', ignore_empty_lines=False
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != n_lines:
        return None
    return table.to_pandas().assign(**{str(len(names)): ""}).set_axis(range(len(names) + 1), axis=1)


def split_with_csv(
    lines: Iterable[str], n_lines: int, spec: TableSpec, name: str, first_line: int
) -> tuple[pd.DataFrame, int]:
    """The rows that start in the first ``n_lines``, indexed from 0, and the lines they take."""
    width, rows, starts, taken = len(spec.columns), [], [], []

    def remembered() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader = row_reader(remembered(), spec.separator, spec.quotes)
    with _long_cells():
        while (start := reader.line_num) < n_lines:
            taken.clear()
            try:
                cells = next(reader)
            except csv.Error:
                cells = None
            # A stray quote would swallow the lines below it in silence.
            is_open = cells is None or len(taken) > 1 or (cells and cells[-1].endswith("\n"))
            if cells is None or (
                is_open and not is_well_quoted(taken, spec.separator, spec.quotes)
            ):
                end = first_line + reader.line_num - 1
                is_closed = cells is not None and not cells[-1].endswith("\n")
                raise DataError(
                    f"{name}, line {first_line + start}: a quote opens and "
                    f"{f'runs on to line {end}' if is_closed else 'never closes'}; close it or "
                    "remove it."
                )
            if len(cells) != width:
                cells[width:] = ["".join(cells[width:]).strip()]
            rows.append(cells + [""] * (width + 1 - len(cells)))
            starts.append(start)
    frame = pd.DataFrame(rows, starts, dtype="str")
    if len(spec.separator) > 1:
        frame = frame.apply(lambda cells: cells.str.replace(_ONE_CHARACTER, spec.separator))
    return frame, reader.line_num


def row_reader(
    lines: Iterable[str], separator: str, quotes: str, strict: bool = False
) -> "csv._reader":  # type: ignore[name-defined]
    """A ``csv`` reader for any separator and way of quoting."""
    lines = (line.removeprefix("\ufeff") for line in lines)  # where exports were joined
    if len(separator) > 1:
        lines = (line.replace(separator, _ONE_CHARACTER) for line in lines)
    if quotes == "backslash":  # a backslash that escapes nothing stays, as in C:\temp
        lines = (re.sub(r'(\\[\\"])|\\', lambda found: found[1] or "\\\\", line) for line in lines)
    return csv.reader(
        lines,
        delimiter=separator if len(separator) == 1 else _ONE_CHARACTER,
        quoting=csv.QUOTE_NONE if quotes == "none" else csv.QUOTE_MINIMAL,
        escapechar="\\" if quotes == "backslash" else None,
        skipinitialspace=True,
        strict=strict,
    )


def first_cells(path: Path, spec: TableSpec, name: str) -> list[str]:
    """The cells of the line at which the spec says that the table starts."""
    with open_text(path, spec.encoding, name) as file, suppress(csv.Error):
        lines = islice(file, spec.first_row - 1, spec.first_row)
        return next(row_reader(lines, spec.separator, spec.quotes), [])
    return []


def find_quotes(path: Path, spec: TableSpec, name: str) -> str:
    """Quotes in a cell are doubled. Database dumps escape them, and TSV may take them as text."""

    def fits(quotes: str) -> bool:
        with open_text(path, spec.encoding, name) as file:
            for _ in range(spec.first_row - 1):
                file.readline()
            return is_well_quoted(file, spec.separator, quotes)

    has_quotes = has_escapes = False
    with open_text(path, spec.encoding, name) as file:
        while not has_escapes and (block := file.read(2**20) + file.readline()):
            if '"' in block:
                has_quotes, has_escapes = True, '\\"' in block
    if not (has_escapes or (has_quotes and spec.separator in "\t\x01")) or fits("double"):
        return "double"
    if has_escapes and fits("backslash"):
        return "backslash"
    return "none" if spec.separator in "\t\x01" else "backslash"


def is_well_quoted(lines: Iterable[str], separator: str, quotes: str) -> bool:
    """Whether every quote that opens a cell also closes it, spaces aside."""
    padding = re.compile(f'" +(?={re.escape(separator)}|$)')
    unpadded = (padding.sub('"', line) for line in lines)
    try:
        with _long_cells():
            for _ in row_reader(unpadded, separator, quotes, strict=True):
                pass
    except csv.Error:
        return False
    return True


@contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(_MAX_CELL_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(before)
