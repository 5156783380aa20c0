"""Making one flat table of an export: its parts, its arrays of records, its continued rows."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.io.cells import cells_as_text, key_text
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.delimited import find_quotes, first_cells
from kgrec_dpao.data.io.parts import are_named_alike, partition_keys, unlike_parts
from kgrec_dpao.data.io.sources import Source, open_source
from kgrec_dpao.data.io.spec import FamilySpec, RecordsSpec, TableSpec, unused_columns
from kgrec_dpao.data.io.table import named_rows, read_table
from kgrec_dpao.errors import DataError, EmptyTable


def flattened(source: Source, spec: TableSpec) -> Source:
    """``source`` with all its rows in memory, and the columns that this adds in its spec."""
    own, places = spec.as_stored(), None
    if source.parts:
        cells, keys = _read_parts(source, own)
        spec = spec.but(partitions=keys)
    else:
        cells = read_table(source, own, own.names, source.skip_bad_rows).cells
    if spec.records:
        cells, records = _row_for_each_record(cells, spec.records, source)
        spec = spec.but(records=records)
    if source.parts or spec.records:
        places, cells = cells.index, cells.set_axis(pd.RangeIndex(1, len(cells) + 1))
    if spec.family:
        cells = _with_inherited(cells, spec.family, source.name)
    flat = spec.but(columns=unused_columns(cells), joins=())
    return replace(source, frame=cells, flat=flat, places=places)


def records_in(cell: Any) -> list[dict[str, Any]] | None:
    """The records of an array, which may be printed as JSON or by Python; otherwise None."""
    if isinstance(cell, str) and cell.startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return records_in(list(parse(cell)))
    if isinstance(cell, list | tuple | np.ndarray):
        return list(cell) if all(isinstance(record, dict) for record in cell) else None
    return [] if not isinstance(cell, dict) and (pd.isna(cell) or cell == "") else None


def rows_by_name(cells: pd.DataFrame, family: FamilySpec) -> pd.Series:
    """For each name by which a cell may refer to a row, the position of the first such row."""
    positions, parts = np.arange(len(cells)), []
    for column, prefix in family.names.items():
        names = key_text(cells_as_text(cells[column]))
        parts.append(pd.Series(positions, prefix + names)[(names != "").to_numpy()])
    rows = pd.concat(parts)
    return rows[~rows.index.duplicated()]


def _read_parts(source: Source, spec: TableSpec) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The rows, indexed by file and line, and the partition keys among their columns."""
    frames = {}
    keys: dict[str, str] = {}
    for path in source.parts:
        with open_source(path, "part") as part, suppress(EmptyTable):
            own = _spec_of_part(part, spec, source)
            cells = read_table(part, own, own.names, source.skip_bad_rows).cells
            added = {key: value for key, value in partition_keys(path).items() if key not in cells}
            frames[part.name], keys = cells.assign(**added), keys | added
        limits.check_limit(source.name, sum(map(len, frames.values())), limits.MAX_ROWS, "rows")
    if not frames:
        raise EmptyTable(f"{source.name} has no rows of data; check that the export worked.")
    return pd.concat(frames).fillna(""), tuple(keys)


def _spec_of_part(part: Source, spec: TableSpec, whole: Source) -> TableSpec:
    """Only the first part may have a header, and a key may be missing from all of one's records."""
    cells = first_cells(part.path, spec, part.name) if part.format == "text" else []
    if part.format == "text" and not cells:  # it is short, and probably empty
        return spec.but(format="text", header=False, first_row=1)
    if part.format != spec.format:
        raise unlike_parts(part.name, whole.parts[0])
    if part.format in ("json", "xml"):
        names = named_rows(part, spec.encoding).columns
        return spec.but(columns=unused_columns(names))
    if part.format != "text":
        return spec
    names = {*map(name_key, spec.names)}
    if spec.header and names.isdisjoint(map(name_key, filter(None, cells))):
        spec = spec.but(header=False, first_row=1)
        is_alike = len(cells) == len(spec.columns) and are_named_alike(
            Path(part.name), whole.parts[0]
        )
    else:
        is_alike = not spec.header or len(names - {*map(name_key, cells)}) <= cells.count("")
    if not is_alike and part.name != str(whole.parts[0]):
        raise unlike_parts(part.name, whole.parts[0])
    return spec.but(quotes=find_quotes(part.path, spec, part.name))


def _row_for_each_record(
    cells: pd.DataFrame, spec: RecordsSpec, source: Source
) -> tuple[pd.DataFrame, RecordsSpec]:
    """A field becomes a column of its own name, or like ``items.id`` where that is taken."""
    arrays = list(_arrays(cells[spec.column], source))
    records = [record for array in arrays for record in array]
    if not records:
        raise EmptyTable(f"{source.name} has no {spec.column!r}; check that the export worked.")
    limits.check_limit(source.name, len(records), limits.MAX_ROWS, "rows")
    limits.check_limit(source.name, len(set().union(*records)), limits.MAX_COLUMNS, "columns")
    inner = pd.DataFrame(records, dtype=object).rename(columns=str)
    taken = {*map(name_key, cells.columns)}
    fields = spec.fields or {
        name: f"{spec.column}.{name}" if name_key(name) in taken else name for name in inner
    }
    inner = inner.reindex(columns=list(fields)).rename(columns=fields).apply(cells_as_text)
    sizes = np.array([len(array) for array in arrays])
    notes.dropped((sizes == 0).sum(), f"rows without any {spec.column!r}")
    notes.chose(f"{source.name}: each of the {len(records):,} records in {spec.column!r} is a row.")
    outer = cells.assign(**{spec.column: ""}).iloc[np.arange(len(cells)).repeat(sizes)]
    return outer.assign(**{name: inner[name].array for name in inner}), spec.but(fields=fields)


def _arrays(cells: pd.Series, source: Source) -> Iterator[list[dict[str, Any]]]:
    for place, cell in cells.items():
        records = records_in(cell)
        if records is None and not source.skip_bad_rows:
            raise DataError(
                f"{source.place(place)}: {cells.name!r} holds no array of records, unlike in the "
                "other rows; correct it."
            )
        yield records or []


def _with_inherited(cells: pd.DataFrame, family: FamilySpec, name: str) -> pd.DataFrame:
    """Each row's gaps, filled from the row that opens its order or describes its product."""
    text = {column: cells_as_text(cells[column]) for column in (family.parent, *family.inherited)}
    gaps = pd.DataFrame(text) == ""
    if family.parent in family.names and len(family.inherited) > 1:
        # A row with none of its order's cells, not even the number, continues the one above.
        text[family.parent] = text[family.parent].mask(gaps.all(axis=1)).ffill().fillna("")
        cells = cells.assign(**{family.parent: text[family.parent]})
    fullest = np.argsort(gaps.sum(axis=1).to_numpy(), kind="stable")  # a sheet may have been sorted
    rows = rows_by_name(cells[list(family.names)].iloc[fullest], family)
    named = key_text(text[family.parent]).map(pd.Series(fullest[rows], rows.index))
    parents = named.fillna(-1).to_numpy(int)
    is_child = (parents >= 0) & (parents != np.arange(len(cells)))
    for column in family.inherited:
        theirs = cells[column].take(parents).set_axis(cells.index)
        cells = cells.assign(**{column: cells[column].mask(is_child & gaps[column], theirs)})
    if is_child.any():
        notes.chose(
            f"{name}: {is_child.sum():,} rows take the cells that they lack from the row of their "
            f"{family.parent!r}."
        )
    return cells
