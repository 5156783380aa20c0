"""Finding where a table starts, and its separator, from the first rows of a file."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from statistics import mode

from kgrec_dpao.data.guess.roles import Role

SAMPLE_ROWS = 100
_SEPARATORS = ("\t", ";", ",", "::", "|")
_HIVE_SEPARATOR = "\x01"  # which no text holds

Rows = dict[int, list[str]]  # the cells of each row that holds anything, by its first line


@dataclass(frozen=True)
class Expected:
    """The roles that a header may name, and how many it takes to tell it from a row of data."""

    roles: Sequence[Role]
    needed: int
    by_shape: bool = True  # whether words above numbered ids are enough to make a header

    def count_in(self, cells: list[str]) -> int:
        by_name = [role for role in self.roles if not (role.given or "").isdigit()]
        return sum(bool(role.candidates(cells)) for role in by_name)


def find_header(rows: Rows, expected: Expected) -> int | None:
    """The line of the row that names the most roles, below any title."""
    best, best_score, widest = None, (expected.needed, 0), 0
    for line, cells in islice(rows.items(), 30):
        roles, filled = score = expected.count_in(cells), _filled(cells)
        # One known word proves little below a row as wide: "book" may well be a value.
        if score > best_score and (
            roles > 1 or (filled > widest and not _is_numbered(cells, rows_below(rows, line)))
        ):
            best, best_score = line, score
        widest = max(widest, filled)
    return best


def rows_below(rows: Rows, line: int) -> list[list[str]]:
    return [cells for n, cells in rows.items() if n > line]


def is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether ``row`` is plainly no header: it is numbered, or a column repeats its cell."""
    return _is_numbered(row, below) or any(cell in column for cell, column in _columns(row, below))


def is_names(row: list[str], below: list[list[str]]) -> bool:
    """Whether ``row`` is a header of unknown words, half of which stand over numbered ids."""
    if is_data(row, below) or any(re.search(r"(?i)\d|^(na|nan|null|none)$", cell) for cell in row):
        return False
    numbered = [
        len(column) > 1 and all("0" in _shape(cell) for cell in column)
        for _, column in _columns(row, below)
    ]
    return 2 * sum(numbered) >= len(numbered)


def is_numbering(row: list[str], below: list[list[str]]) -> bool:
    """Whether ``row`` is the 0, 1, 2 that pandas writes over columns without names."""
    columns = _columns(row, below)
    counts_up = len(columns) > 1 and all(cell == str(n) for n, (cell, _) in enumerate(columns))
    # pandas heads its index with a blank, or with the index's name.
    if (counts_up and not row[0]) or (row[1:4] == ["0", "1", "2"] and _shape(row[0]) == row[0]):
        return True
    return counts_up and any(column and "0" not in map(_shape, column) for _, column in columns)


def _is_numbered(row: list[str], below: list[list[str]]) -> bool:
    """Whether a cell is a number, or is numbered like the next, as sku-1 is above sku-2."""
    return any(
        "0" in _shape(cell) and _shape(cell) in ("0", *map(_shape, column))
        for cell, column in _columns(row, below[:1])
    )


def _columns(row: list[str], below: list[list[str]]) -> list[tuple[str, list[str]]]:
    """Each filled cell of ``row``, with the filled cells under it."""
    return [
        (cell, [cells[n] for cells in below if n < len(cells) and cells[n]])
        for n, cell in enumerate(row)
        if cell
    ]


def _shape(cell: str) -> str:
    return re.sub(r"\d+(\.\d+)?", "0", cell)


def first_full_row(rows: Rows) -> int:
    """The line at which rows of the usual width begin."""
    width = mode(map(len, reversed(rows.values())))
    full = (n for n, cells in rows.items() if len(cells) >= width and _filled(cells) > 1)
    return next(full, min(rows))


def split_sample(sample: str, expected: Expected, escape: str | None = None) -> tuple[str, Rows]:
    """The separator that gives a known header, else the most even rows; and those rows."""
    if _HIVE_SEPARATOR in sample.partition("\n")[0]:
        return _HIVE_SEPARATOR, _rows(sample, _HIVE_SEPARATOR, escape)
    splits = {separator: _rows(sample, separator, escape) for separator in (*_SEPARATORS, " ")}

    def merit(separator: str) -> tuple[int, bool, bool, int, int]:
        rows = splits[separator]
        header = rows.get(find_header(rows, expected) or 0, [])
        widths = [len(cells) for cells in rows.values() if len(cells) > 1]
        divides_most = 2 * len(widths) >= len(rows) > 0
        named = expected.count_in(header) if len(header) > 1 and len(widths) > 1 else 0
        even = widths.count(mode(widths)) if widths else 0
        # Spaces occur in text of every kind, so they separate only where nothing else does.
        is_mark = separator != " "
        return named * is_mark, divides_most, is_mark, len(widths), even

    best = max(splits, key=merit)
    return best, splits[best]


def _rows(sample: str, separator: str, escape: str | None) -> Rows:
    if len(separator) > 1:
        sample, separator = sample.replace(separator, "\x1f"), "\x1f"
    reader = csv.reader(
        io.StringIO(sample), delimiter=separator, escapechar=escape, skipinitialspace=True
    )
    rows: Rows = {}
    line = 1
    with suppress(csv.Error):  # an endless cell ends the sample; the full read judges it
        for cells in reader:
            if _filled(cells):
                rows[line] = [cell.strip() for cell in _without_padding(cells)]
            if len(rows) == SAMPLE_ROWS:
                break
            line = reader.line_num + 1
    return rows


def _without_padding(cells: list[str]) -> list[str]:
    """A spreadsheet may write thousands of empty cells after a row."""
    last = max(n for n, cell in enumerate(cells) if cell.strip())
    return cells[: last + 1] if len(cells) - last > SAMPLE_ROWS else cells


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
