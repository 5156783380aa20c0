"""Where a table's cells are: its encoding, separator, quoting, sheet and header."""

import codecs
import re
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.guess.exports import (
    guess_continued_orders,
    guess_records,
    item_among_records,
    known_export,
)
from kgrec_dpao.data.guess.headers import (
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
from kgrec_dpao.data.guess.roles import Role
from kgrec_dpao.data.io.cells import cells_as_text
from kgrec_dpao.data.io.columns import distinct_names, name_key
from kgrec_dpao.data.io.delimited import find_quotes
from kgrec_dpao.data.io.files import codec, marked_encoding, open_text
from kgrec_dpao.data.io.shapes import flattened
from kgrec_dpao.data.io.sources import Source
from kgrec_dpao.data.io.spec import ColumnSpec, TableSpec, unused_columns
from kgrec_dpao.data.io.table import named_rows
from kgrec_dpao.data.io.workbook import read_sheets
from kgrec_dpao.errors import DataError, EmptyTable, quoted

_SAMPLE_CHARACTERS = 2**18
_SEARCHED_BYTES = 2**26  # how far a file is searched for what its first rows may not show


@dataclass(frozen=True)
class Layout:
    """A spec whose columns have no roles yet, with the rows from which to guess them."""

    name: str
    spec: TableSpec
    first_row: list[str]  # as spelled, whether or not it is a header
    sample: list[list[str]]  # some rows below it
    is_numbered: bool = False  # whether the columns' names were 0, 1, 2 and so on
    known: tuple[ColumnSpec, ...] = ()  # the roles that the kind of export settles

    @property
    def is_typed(self) -> bool:
        """Whether the format names its own columns, so that the header is never in doubt."""
        return self.spec.format not in ("text", "excel")

    def values(self, column: str) -> pd.Series:
        """The filled cells of ``column`` among the first rows of data."""
        rows = self.sample if self.spec.header or self.is_typed else [self.first_row, *self.sample]
        n = self.spec.names.index(column)
        return pd.Series([row[n] for row in rows if n < len(row) and row[n]], dtype="str")

    def find(self, role: Role) -> str | None:
        """The one column for ``role``, if there is one."""
        names = self.spec.names
        if known := self._known(role):
            return known
        found = [role.given] if role.given in names else role.candidates(names)
        if len(found) > 1:
            raise self.error(role, f"could take {' or '.join(map(repr, found))} as the")
        if found:
            self._warn_of_namesakes(found[0], role)
        if found or role.given is None:
            return found[0] if found else None
        if role.given.isdecimal() and 0 < int(role.given) <= len(names):
            return names[int(role.given) - 1]
        raise self.error(role, f"has no {role.given!r} to be the")

    def has(self, role: Role) -> bool:
        is_position = (role.given or "").isdecimal() and int(role.given or 0) <= len(self.first_row)
        return is_position or bool(role.candidates(self.spec.names))

    def require(self, role: Role) -> str:
        column = self.find(role)
        if column is None:
            raise self.error(role, "has no recognisable")
        return column

    def error(self, role: Role, problem: str) -> DataError:
        listing = ", ".join(repr(name[:40]) for name in self.first_row[:40])
        return DataError(
            f"{self.name} {problem} {role.name} column. Its columns are {listing}; "
            f"{role.remedy or f'name the right one {role.name!r}'}."
        )

    def with_header(self) -> "Layout":
        """The same table with its first row as the header."""
        spec = self.spec.but(header=True, columns=_unused(self.first_row))
        return Layout(self.name, spec, self.first_row, self.sample)

    def _known(self, role: Role) -> str | None:
        """The user may name an array of records for its item, or a field as ``items.item_id``."""
        if role.given and (records := self.spec.records):
            if name_key(role.given) != name_key(records.column):
                return records.fields.get(role.given.removeprefix(f"{records.column}."))
        elif role.given:
            return None
        return next((column.name for column in self.known if column.role == role.name), None)

    def _warn_of_namesakes(self, column: str, role: Role) -> None:
        for position, other in enumerate(self.spec.names, 1):
            # The second is how pandas renames a repeated column.
            is_namesake = re.fullmatch(rf"{re.escape(column)}( {position}|\.\d)", other)
            if is_namesake and not self.values(other).equals(self.values(column)):
                notes.warn(
                    f"{self.name} has two columns named {column!r}, and the first is taken as the "
                    f"{role.name}. The other is column {position}; "
                    f"{role.remedy or 'rename one of them'}."
                )


def guess_layout(source: Source, expected: Expected, encoding: str) -> Layout:
    """The table's layout. One with parts, records or continued rows is made flat, in ``source``."""
    if source.flat is None:
        layout = stored_layout(source, expected, encoding)
        spec = guess_shape(layout, expected)
        if not (source.parts or spec.records or spec.family):
            return _with_known_roles(layout)
        vars(source).update(vars(flattened(source, spec)))
    assert source.flat is not None
    assert source.frame is not None
    spec, sample = source.flat, _sample(source.frame)
    if spec.header or spec.format not in ("text", "excel"):
        return _with_known_roles(Layout(source.name, spec, spec.names, sample))
    return Layout(source.name, spec, sample[0][: len(spec.as_stored().columns)], sample[1:])


def guess_shape(layout: Layout, expected: Expected) -> TableSpec:
    """The spec, with how its rows are made flat."""
    spec, roles = layout.spec, {role.name: role for role in expected.roles}
    export = known_export(spec.names)
    family, records = export and export.family, None
    if spec.header and {"user", "item"} <= roles.keys():
        width = len(spec.names)
        rows = [(row + [""] * width)[:width] for row in layout.sample]
        sample = pd.DataFrame(rows, columns=spec.names, dtype="str")
        records = guess_records(sample, roles["item"])
        family = family or guess_continued_orders(sample)
    return spec.but(records=records, family=family)


def stored_layout(source: Source, expected: Expected, encoding: str) -> Layout:
    """If no row names what is ``expected``, the table starts at its first full row."""
    base = TableSpec(
        source=source.name if source.is_named else None, format=source.format, columns=()
    )
    if source.format in ("text", "json"):
        base = base.but(encoding=guess_encoding(source.path, encoding))
        if base.encoding != codec(encoding):
            notes.chose(f"{source.name} is in {base.encoding.upper()}, and is read so.")
    if source.format == "text":
        return _text_layout(source, base, expected)
    if source.format == "excel":
        return _sheet_layout(source, base, expected)
    frame = named_rows(source, base.encoding)
    limits.check_limit(source.name, frame.shape[1], limits.MAX_COLUMNS, "columns")
    assert source.frame is not None
    is_numbered = source.frame.columns.equals(pd.RangeIndex(source.frame.shape[1]))
    names = list(map(str, frame.columns))
    spec = base.but(header=not is_numbered, columns=_unused(names, not is_numbered))
    return Layout(source.name, spec, names, _sample(frame), is_numbered)


def guess_encoding(path: Path, named: str) -> str:
    """``named``, unless the file has a byte-order mark or its accents are valid UTF-8."""
    named = codec(named)
    if (marked := marked_encoding(path)) or named.startswith("utf"):
        return marked or named
    with path.open("rb") as file:
        start = file.read(_SEARCHED_BYTES)
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeError:
        return named
    return named if start.isascii() else "utf-8"


def _sample(frame: pd.DataFrame) -> list[list[str]]:
    columns = (cells_as_text(cells) for _, cells in frame.head(SAMPLE_ROWS).items())
    return [list(row) for row in zip(*columns, strict=True)]


def _with_known_roles(layout: Layout) -> Layout:
    export = known_export(layout.spec.names)
    if export:
        notes.chose(f"{layout.name} is read as {export.name}.")
    known = (*(export.columns if export else ()), *item_among_records(layout.spec))
    return replace(layout, known=known)


def _unused(cells: list[str], is_header: bool = True) -> tuple[ColumnSpec, ...]:
    return unused_columns(distinct_names(cells if is_header else [""] * len(cells)))


def _text_layout(source: Source, base: TableSpec, expected: Expected) -> Layout:
    with open_text(source.path, base.encoding, source.name) as file:
        sample = file.read(_SAMPLE_CHARACTERS) + file.readline(_SAMPLE_CHARACTERS)
    if "\0" in sample[:2]:
        raise DataError(
            f"{source.name}, line 1: not {base.encoding.upper()} text; if it is a table, name its "
            f"encoding with {option('encoding')}, such as utf-16-le."
        )
    separator, rows = split_sample(sample, expected)
    layout = _grid_layout(source, base.but(separator=separator), rows, expected)
    quotes = find_quotes(source.path, layout.spec, source.name)
    if quotes == "double":
        return layout
    how = "as text" if quotes == "none" else "with backslashes before those inside a cell"
    notes.chose(f"{source.name}: quotes are read {how}.")
    if quotes == "backslash":
        rows = split_sample(sample, expected, escape="\\")[1]
    first = layout.spec.first_row
    cells = rows.get(first, layout.first_row)
    if quotes == "none" and not layout.spec.header:  # a stray quote may have joined its cells
        cells = [cell.strip() for cell in sample.split("\n")[first - 1].split(separator)]
    spec = layout.spec.but(quotes=quotes, columns=_unused(cells, layout.spec.header))
    return Layout(source.name, spec, cells, rows_below(rows, first), layout.is_numbered)


def _sheet_layout(source: Source, base: TableSpec, expected: Expected) -> Layout:
    """The chosen sheet, or the only one with a known header."""
    samples = {
        sheet: {n: row for n, *row in cells.itertuples() if any(row)}
        for sheet, cells in read_sheets(source.path, source.name, n_rows=SAMPLE_ROWS).items()
    }
    filled = [sheet for sheet, rows in samples.items() if rows] or list(samples)[:1]
    fitting = [sheet for sheet in filled if find_header(samples[sheet], expected)] or filled
    if source.sheet is not None:
        fitting = [sheet for sheet in samples if name_key(sheet) == name_key(source.sheet)]
    if len(fitting) != 1:
        raise DataError(
            f"{source.name} has the sheets {quoted(filled, None)}; choose one, as in "
            f"'{source.name}#{filled[0]}'."
        )
    if len(filled) > 1:
        notes.chose(f"{source.name}: reading the sheet {fitting[0]!r}.")
    return _grid_layout(source, base.but(sheet=fitting[0]), samples[fitting[0]], expected)


def _grid_layout(source: Source, base: TableSpec, rows: Rows, expected: Expected) -> Layout:
    if not rows:
        raise EmptyTable(f"{source.name} is empty; check that the export worked.")
    limits.check_limit(source.name, max(map(len, rows.values())), limits.MAX_COLUMNS, "columns")
    header = find_header(rows, expected)
    start, has_header, is_numbered = header or first_full_row(rows), header is not None, False
    if start > min(rows):
        report = notes.chose if has_header else notes.warn
        report(
            f"{source.name}: the table starts at {source.unit} {start}; what stands above it is "
            "left out."
        )
    first, below = rows[start], rows_below(rows, start)
    if has_header:
        is_numbered = first[1:4] == ["0", "1", "2"]
    else:
        is_numbered = is_numbering(first, below)
        if is_numbered or (expected.by_shape and is_names(first, below)):
            notes.warn(
                f"{source.name}, {source.unit} {start} is taken as a header of unknown names: "
                f"{first[:8]}."
            )
            has_header = first[0] != "0"  # as names, these numbers would be taken for positions
            start = start if has_header else min(n for n in rows if n > start)
    spec = base.but(first_row=start, header=has_header, columns=_unused(rows[start], has_header))
    return Layout(source.name, spec, rows[start], rows_below(rows, start), is_numbered)
