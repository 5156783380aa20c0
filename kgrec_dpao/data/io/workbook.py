"""The sheets of an Excel workbook, as text."""

import zipfile
import zlib
from pathlib import Path

import pandas as pd

from kgrec_dpao.data import limits
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.data.io.files import expansion_limit
from kgrec_dpao.errors import DataError


def read_sheets(
    path: Path, name: str, only: str | None = None, n_rows: int | None = None
) -> dict[str, pd.DataFrame]:
    """The cells of every sheet, or ``only`` of one, indexed by row number."""
    try:
        with zipfile.ZipFile(path) as zipped:
            size = sum(entry.file_size for entry in zipped.infolist())
            room = min(expansion_limit(path), limits.MAX_DOCUMENT_BYTES)
            limits.check_limit(name, size, room, "bytes when unpacked")
            has_merged = any(b"mergeCell " in zipped.read(part) for part in zipped.namelist())
        # openpyxl's read-only mode does not see merged cells.
        with pd.ExcelFile(path, "openpyxl", engine_kwargs={"read_only": not has_merged}) as book:
            return {
                sheet: _cells(book, sheet, n_rows, has_merged)
                for sheet in book.sheet_names
                if only in (None, sheet)
            }
    except DataError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, KeyError, ValueError, SyntaxError) as error:
        raise DataError(f"{name} is not a readable workbook ({error}); save it again.") from error


def _cells(book: pd.ExcelFile, sheet: str, n_rows: int | None, has_merged: bool) -> pd.DataFrame:
    frame = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False, nrows=n_rows)
    frame = frame.set_axis(frame.index + 1).apply(as_text)
    for merged in book.book[sheet].merged_cells.ranges if has_merged else ():
        top, column = merged.min_row, merged.min_col - 1
        if top in frame.index and column in frame:  # the value holds for each row it spans
            frame.loc[top : merged.max_row, column] = frame.loc[top, column]
    return frame
