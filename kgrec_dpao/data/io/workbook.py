"""The sheets of an Excel workbook, as text."""

import re
import warnings
import zipfile
import zlib
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from kgrec_dpao.data import limits
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.data.io.files import expansion_limit
from kgrec_dpao.errors import DataError

UNCALCULATED = "#UNCALCULATED!"  # in place of a formula whose value the file does not hold

_KEPT_DIGITS = 15  # a spreadsheet rounds longer numbers
_PADDED = r'("[^"]*"|\\.|[- ])*(0("[^"]*"|\\.|[- ])*){2,}'  # formats such as 00000 and "A-"000


def read_sheets(
    path: Path, name: str, only: str | None = None, n_rows: int | None = None
) -> dict[str, pd.DataFrame]:
    """The cells of every sheet, or ``only`` of one, indexed by row number."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as zipped:
            size = sum(entry.file_size for entry in zipped.infolist())
            room = min(expansion_limit(path), limits.MAX_DOCUMENT_BYTES)
            limits.check_limit(name, size, room, "bytes when unpacked")
            has_merged, has_formulas = (
                any(mark in zipped.read(part) for part in zipped.namelist())
                for mark in (b"mergeCell ", b"f>")
            )
        with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
            # One load gives values or formulas, and the quick, read-only one no merged cells.
            values = load_workbook(path, read_only=not has_merged, data_only=True)
            stack.enter_context(closing(values))
            formulas = has_formulas and stack.enter_context(closing(load_workbook(path, True)))
            return {
                sheet.title: _cells(sheet, formulas and formulas[sheet.title], n_rows)
                for sheet in values.worksheets
                if only in (None, sheet.title)
            }
    except DataError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, KeyError, ValueError, SyntaxError) as error:
        raise DataError(f"{name} is not a readable workbook ({error}); save it again.") from error


def _cells(sheet: Any, formulas: Any, n_rows: int | None) -> pd.DataFrame:
    frame = pd.DataFrame([[*map(_shown, row)] for row in _rows(sheet, n_rows)], dtype=object)
    for row in _rows(formulas, n_rows) if formulas else ():
        for cell in row:
            if cell.data_type == "f" and frame.iat[cell.row - 1, cell.column - 1] is None:
                frame.iat[cell.row - 1, cell.column - 1] = UNCALCULATED
    frame = frame.set_axis(frame.index + 1).apply(_column_text)
    for merged in sheet.merged_cells.ranges if hasattr(sheet, "merged_cells") else ():
        top, column = merged.min_row, merged.min_col - 1
        if top in frame.index and column in frame:  # the value holds for each row it spans
            frame.loc[top : merged.max_row, column] = frame.loc[top, column]
    width = max((column + 1 for column in frame if (frame[column] != "").any()), default=0)
    return frame.iloc[:, :width]


def _rows(sheet: Any, n_rows: int | None) -> Any:
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # some programs declare wrong ones
    return islice(sheet.iter_rows(), n_rows)


def _shown(cell: Any) -> object:
    """The cell's value, with the leading zeros that its format shows."""
    value = cell.value
    if cell.data_type == "e" or (value is None and cell.data_type == "str"):
        return ""
    if type(value) is not int or value < 0 or not re.fullmatch(_PADDED, cell.number_format):
        return value
    parts = re.findall(r'"[^"]*"|\\?.', cell.number_format)
    digits = str(value).zfill(parts.count("0"))
    spare = len(digits) - parts.count("0")
    places = iter([digits[: spare + 1], *digits[spare + 1 :]])
    return "".join(next(places) if part == "0" else part.strip('"\\') for part in parts)


def _column_text(cells: pd.Series) -> pd.Series:
    """Numbers that lost digits are written as 1.23E+18, so that they are never taken for ids."""
    long = cells[[type(cell) in (int, float) and cell >= 10**_KEPT_DIGITS for cell in cells]]
    is_rounded = any(isinstance(number, float) for number in long) or all(
        len(str(number).rstrip("0")) <= _KEPT_DIGITS for number in long
    )
    return as_text(
        cells.mask(cells.index.isin(long.index) & is_rounded, long.map("{:.15E}".format))
    )
