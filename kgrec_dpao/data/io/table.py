"""The one reader of tables. It follows a ``TableSpec``, and stops where the table differs."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.ids import as_ids, as_text
from kgrec_dpao.data.io.cells import SAMPLE_CELLS, cells_as_text, sampled
from kgrec_dpao.data.io.columns import distinct_names
from kgrec_dpao.data.io.delimited import split_rows
from kgrec_dpao.data.io.files import open_text
from kgrec_dpao.data.io.json_records import read_records
from kgrec_dpao.data.io.sources import Source
from kgrec_dpao.data.io.spec import ColumnSpec, TableSpec
from kgrec_dpao.data.io.workbook import UNCALCULATED, read_sheets
from kgrec_dpao.errors import DataError, EmptyTable, quoted

# These match a row whose filled cells are joined by tabs.
_TOTALS = (
    r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt(summe)?|average|mean):?( ?\(?\d[^\t]*)?"
    r"(\t[^\t]{0,4}\d[^\t]*)*"
)
_LAST_TOTAL = r"(?i:(grand )?totals?:?\t.*\d.*)"  # in the last row it may have words too
_REMARK = r"\(\d+ rows?( affected)?\)|# [^\t]*|```|\x1a"
_RULE = r"[-+=:\s]*(---|===)[-+=:\s]*"
_CLOSING = f"{_TOTALS}|{_LAST_TOTAL}|{_REMARK}|{_RULE}"
_MOST_CLOSING_ROWS = 5
_GUARDED = r"^'('*[=+@-])"  # as an export keeps a spreadsheet from running an id
_ROUNDED_ID = r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}"


@dataclass
class Table:
    """The cells of a table, indexed by their line or row in the source."""

    name: str
    unit: str
    cells: pd.DataFrame
    skip_bad_rows: bool = False
    separator: str | None = None
    names: Sequence[str] = ()  # of all columns, whether or not they were read
    locate: Callable[[int], str] | None = None  # where rows are not numbered by their lines

    def text(self, column: str) -> pd.Series:
        return cells_as_text(self.cells[column]).rename(column)

    def distinct(self, column: str) -> pd.Series:
        """Each text of the column once, under the first row that has it."""
        cells = self.cells[column]
        is_hashable = cells.dtype != object and not isinstance(cells.dtype, pd.ArrowDtype)
        return cells_as_text(cells.drop_duplicates() if is_hashable else cells).drop_duplicates()

    def sample(self, column: str, size: int = SAMPLE_CELLS) -> pd.Series:
        """The text of some cells from all over the column."""
        return cells_as_text(sampled(self.cells[column], size))

    def place(self, row: int) -> str:
        return self.locate(row) if self.locate else f"{self.name}, {self.unit} {row}"

    def error(self, row: int, problem: str) -> DataError:
        return DataError(f"{self.place(row)}: {problem}.")

    def reject(self, is_bad: pd.Series, problem: str, what: str) -> None:
        """Stop at the first bad row. With ``skip_bad_rows``, drop them all and count them."""
        rows = is_bad.index[is_bad.to_numpy()].unique()
        if rows.empty:
            return
        if len(rows) == len(self.cells):
            raise self.error(rows[0], f"{problem}, and no row is better; check the columns")
        if not self.skip_bad_rows:
            raise self.error(
                rows[0],
                f"{problem}. Rows {what}: {len(rows):,} of {len(self.cells):,}; "
                f"correct them, or pass {option('skip_bad_rows', True)} to skip and count them",
            )
        notes.dropped(len(rows), f"rows {what}", logging.WARNING)
        self.cells = self.cells.drop(rows)

    def ids(self, *columns: ColumnSpec, of: str | None = None) -> pd.DataFrame:
        """These columns as ids, named by their roles. A row that lacks one is a bad row."""
        found = {}
        for column in columns:
            role, cells = of or column.role, self.cells[column.name]
            ids = as_ids(cells_as_text(cells) if cells.dtype == object else cells)
            if self.unit == "line" and ids.cat.categories.str.match(_GUARDED).any():
                ids = as_ids(as_text(ids).str.replace(_GUARDED, r"\1", regex=True))
            article = "a" if role[0] not in "aeio" else "an"
            is_empty = ids.isin(["", *column.missing])
            marks = ids[is_empty].head(1).tolist()
            problem = f"{marks[0]!r} stands for none" if any(marks) else "is empty"
            self.reject(is_empty, f"the {role} id {problem}", f"without {article} {role}")
            self._check_spelling(self.kept(ids), self.kept(cells), role)
            if column.prefix:
                ids = ids.cat.rename_categories(column.prefix + ids.cat.categories)
            found[role] = ids
        return pd.DataFrame({role: self.kept(ids) for role, ids in found.items()})

    def kept(self, values: pd.Series) -> pd.Series:
        """``values`` without the rows that were rejected since they were read."""
        if len(values) == len(self.cells):
            return values
        values = values[values.index.isin(self.cells.index)]
        return values.cat.remove_unused_categories() if values.dtype == "category" else values

    def _check_spelling(self, ids: pd.Series, cells: pd.Series, role: str) -> None:
        spelled = ids.cat.categories
        if len(broken := spelled[spelled.str.contains("\n", regex=False)]):
            raise self.error(
                ids.isin(broken).idxmax(),
                f"the {role} id holds a line break; remove it, or close the quote before it",
            )
        is_rounded = ids.isin(spelled[spelled.str.fullmatch(_ROUNDED_ID)])
        if cells.dtype.kind == "f":
            exact = 2.0 ** (np.finfo(f"f{cells.dtype.itemsize}").nmant + 1)
            is_rounded |= (cells.abs() > exact).fillna(False).astype(bool)
        if is_rounded.any():
            problem = (
                f"the {role} id {ids[is_rounded].iloc[0]!r} is a rounded number, which may stand "
                "for several ids (export the column as text)"
            )
            self.reject(is_rounded, problem, f"with a rounded {role} id")


def read_table(
    source: Source, spec: TableSpec, columns: Sequence[str], skip_bad_rows: bool = False
) -> Table:
    """These columns of every row that holds data."""
    if source.format != spec.format:
        raise _changed(source, f"its format is {source.format}, not {spec.format}")
    limits.check_limit(source.name, len(spec.columns), limits.MAX_COLUMNS, "columns")
    table = Table(
        source.name, source.unit, pd.DataFrame(), skip_bad_rows, spec.separator, spec.names
    )
    if source.flat is not None:
        assert source.frame is not None
        table.cells = _checked(source.frame, source, spec)[list(columns)]
        table.locate = replace(source, frame=None).place_of_row
    elif source.format in ("text", "excel"):
        table.cells = _read_grid(source, spec, list(columns), table)
    else:
        frame = named_rows(source, spec.encoding)
        names = distinct_names(map(str, frame.columns) if spec.header else [""] * frame.shape[1])
        frame = _checked(frame.set_axis(names, axis=1), source, spec)
        table.cells = _without_blank_rows(frame, columns[0])[list(columns)]
    limits.check_limit(source.name, len(table.cells), limits.MAX_ROWS, "rows")
    if table.cells.empty:
        raise EmptyTable(f"{source.name} has no rows of data; check that the export worked.")
    return table


def named_rows(source: Source, encoding: str) -> pd.DataFrame:
    """The rows of a format that names its own columns. A named index is a column too."""
    if source.frame is None:
        with open_text(source.path, encoding, source.name) as file:
            source.frame = read_records(file, source.name)
    frame = source.frame
    if source.format == "json" and frame.index.is_unique:
        return frame  # indexed by line
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _checked(frame: pd.DataFrame, source: Source, spec: TableSpec) -> pd.DataFrame:
    if source.format in ("json", "xml"):  # a key that no record has tonight is a column of gaps
        frame = frame.assign(**{name: "" for name in spec.names_of("ignore") if name not in frame})
    _check_names(source, list(frame.columns), spec)
    return frame


def _without_blank_rows(frame: pd.DataFrame, probe: str) -> pd.DataFrame:
    cells = frame[probe]
    is_gap = cells.isna() | (pd.api.types.is_string_dtype(cells) and cells.isin([""]))
    suspects = frame[is_gap.to_numpy(bool)]
    if suspects.empty:
        return frame
    return frame.drop(suspects.index[(suspects.apply(cells_as_text) == "").all(axis=1)])


def _read_grid(source: Source, spec: TableSpec, columns: list[str], table: Table) -> pd.DataFrame:
    """Text and sheets hold more than data: a header, repeats of it, rules, totals and remarks."""
    parts, header, names, n_rows = [], None, spec.names, 0
    closing, too_long = pd.DataFrame(), []
    for chunk in _chunks(source, spec):
        chunk, overflow = chunk.iloc[:, :-1], chunk.iloc[:, -1]
        if spec.header and header is None and len(chunk):
            header = as_text(chunk.iloc[0]).tolist()
            names = distinct_names(header)
            _check_names(source, names + ["more columns"] * bool(overflow.iloc[0]), spec)
            chunk = chunk.iloc[1:]
            if len(chunk) and re.fullmatch(_RULE, "".join(chunk.iloc[0])):
                chunk = chunk.iloc[1:]  # SQL clients and Markdown underline a header
        too_long += list(overflow.index[overflow != ""])
        chunk = _data_rows(chunk.set_axis(names, axis=1), columns[0], header, spec, table)
        n_rows += len(chunk)
        limits.check_limit(source.name, n_rows, limits.MAX_ROWS, "rows")
        parts.append(chunk[columns])
        closing = pd.concat([closing, chunk.tail(_MOST_CLOSING_ROWS)]).tail(_MOST_CLOSING_ROWS)
    table.cells = pd.concat(parts) if parts else pd.DataFrame()
    for row in reversed(closing.index if spec.skip_totals else []):
        if not re.fullmatch(_CLOSING, _joined(closing.loc[row])):
            break
        notes.dropped(
            1, f"a closing row of totals or remarks ({table.place(row)})", logging.WARNING
        )
        table.cells = table.cells.iloc[:-1]
    for name in columns if source.format == "excel" and len(table.cells) else ():
        if (is_unknown := table.cells[name] == UNCALCULATED).any():
            raise table.error(
                is_unknown.idxmax(),
                f"{name!r} holds a formula that was never calculated; open the workbook in a "
                "spreadsheet program and save it",
            )
    if too_long:
        problem = (
            f"more cells than the {len(names)} of {source.unit} {spec.first_row}; a cell that "
            f"holds {spec.separator!r} needs quotes around it"
        )
        is_long = pd.Series(table.cells.index.isin(too_long), table.cells.index)
        table.reject(is_long, problem, "with too many cells")
    return table.cells


def _chunks(source: Source, spec: TableSpec) -> Iterator[pd.DataFrame]:
    """The rows from the first on, each with one more cell for what lies beyond the columns."""
    if source.format == "text":
        with open_text(source.path, spec.encoding, source.name) as file:
            yield from split_rows(file, spec, source.name)
        return
    sheets = read_sheets(source.path, source.name, spec.sheet)
    if not sheets:
        raise _changed(source, f"it has no sheet {spec.sheet!r}")
    cells, width = next(iter(sheets.values())).loc[spec.first_row :], len(spec.columns)
    beyond = ["".join(row) for row in cells.iloc[:, width:].to_numpy()]
    yield cells.reindex(columns=range(width), fill_value="").assign(beyond=beyond)


def _data_rows(
    chunk: pd.DataFrame, probe: str, header: list[str] | None, spec: TableSpec, table: Table
) -> pd.DataFrame:
    """The rows that are not blank, subtotals, or the header again, as where exports were joined."""
    words = [cell.lower() for cell in header or ()]
    keys = chunk[probe].str.strip().str.lower()
    suspects = chunk[keys.isin(["", "total", "subtotal", *words])]
    if suspects.empty:
        return chunk
    text = suspects.apply(lambda cells: as_text(cells).str.lower())
    is_left_out = (text == "").all(axis=1)
    if header:
        is_header = (text == words).all(axis=1)
        is_left_out |= is_header
        for row, cells in text[text.isin(words).all(axis=1) & ~is_left_out].iterrows():
            if sorted(cells) == sorted(words):
                raise table.error(
                    row, "the header again, in another order; give the two parts as two files"
                )
    if spec.skip_totals:
        is_sparse_total = (text == "total").any(axis=1) & ((text == "").mean(axis=1) >= 0.5)
        labelled = text[(text == "subtotal").any(axis=1) | is_sparse_total]
        totals = [
            row for row, cells in labelled.iterrows() if re.fullmatch(_TOTALS, _joined(cells))
        ]
        if totals:
            notes.dropped(
                len(totals), f"rows of totals ({table.place(totals[0])})", logging.WARNING
            )
            is_left_out[totals] = True
    return chunk.drop(text.index[is_left_out])


def _joined(cells: pd.Series) -> str:
    return "\t".join(filter(None, map(str.strip, cells)))


def _check_names(source: Source, names: list[str], spec: TableSpec) -> None:
    """Columns are found by name, so their order may change."""
    differences = {
        "lacks": [name[:60] for name in spec.names if name not in names],
        "has the unknown": [name[:60] for name in names if name not in spec.names],
    }
    if told := [f"{verb} {quoted(found, 10)}" for verb, found in differences.items() if found]:
        raise _changed(source, f"its header {' and '.join(told)}")


def _changed(source: Source, difference: str) -> DataError:
    return DataError(
        f"{source.name} differs from its spec: {difference}. Correct the export or the spec, or "
        f"write a new one with {option('save_spec')}."
    )
