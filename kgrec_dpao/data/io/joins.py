"""Adding the columns of a related table to a flat one. A join never adds rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.ids import as_ids, as_text, codes_of
from kgrec_dpao.data.io.cells import cells_as_text, is_missing, key_text
from kgrec_dpao.data.io.sources import Source
from kgrec_dpao.data.io.spec import JoinSpec, unused_columns
from kgrec_dpao.data.io.table import Table, read_table
from kgrec_dpao.errors import DataError

FEW = 0.5  # the share of matches below which a key is probably the wrong one


def joined(source: Source, join: JoinSpec, other: Source) -> Source:
    """``source`` with the columns that ``join`` takes from ``other``. Both are flat."""
    assert source.flat is not None
    table = whole(source)
    keys, theirs = keyed_rows(other, join.key, [*join.adds, *join.fills])
    may_be_few = not (join.entity or join.required)
    rows, is_lost = match(table, join.column, keys, other.name, join.key, may_be_few)
    cells = table.cells
    for name, own in join.adds.items():
        cells = cells.assign(**{own: _taken(theirs[name], rows)})
    for name in join.fills:
        text = table.text(name)
        inherited = as_text(pd.Series(_taken(cells_as_text(theirs[name]), rows), text.index))
        cells = cells.assign(**{name: text.mask(text == "", inherited)})
    if join.entity and join.entity != join.column:  # a row without a name goes by its key
        names = cells_as_text(cells[join.entity])
        names = names.mask(is_missing(names), table.text(join.column))
        cells = cells.assign(**{join.entity: names})
    table.cells = cells
    if join.required and is_lost.any():
        lost = cells_as_text(cells[join.column][is_lost][:1]).iloc[0]
        problem = f"the {join.column} {lost!r} is not in {other.name}"
        table.reject(is_lost, problem, f"whose {join.column} is unknown")
    spec = source.flat.but(columns=unused_columns(cells), joins=(*source.flat.joins, join))
    return replace(source, frame=table.cells, flat=spec)


def whole(source: Source) -> Table:
    """All the cells of a flat source."""
    assert source.flat is not None
    return read_table(source, source.flat, source.flat.names, source.skip_bad_rows)


def keyed_rows(source: Source, key: str, columns: list[str]) -> tuple[pd.Index, pd.DataFrame]:
    """The keys and their rows. It stops at a key on two rows that differ in ``columns``."""
    table = whole(source)
    ids = _as_keys(table.cells[key])
    is_kept = ids != ""
    is_repeated = ids.duplicated(keep=False) & is_kept
    if is_repeated.any():
        rows = table.cells.loc[is_repeated, list(dict.fromkeys([key, *columns]))]
        rows = rows.apply(cells_as_text).assign(**{key: ids}).drop_duplicates()
        if (is_other := rows[key].duplicated()).any():
            row = is_other.idxmax()
            raise table.error(
                row,
                f"the {key} {ids[row]!r} is on several rows that differ, as {is_other.sum():,} in "
                "all do, so a join would multiply rows. Keep one row for each; or, if they list "
                f"attributes, give the table as {option('items')} or {option('users')}",
            )
        is_kept &= ~ids.duplicated()
    return ids.cat.categories.take(codes_of(ids[is_kept])), table.cells[is_kept]


def match(
    table: Table, column: str, keys: pd.Index, other: str, key: str, may_be_few: bool
) -> tuple[np.ndarray, pd.Series]:
    """Each row's position among ``keys`` or -1, and which rows have a key that is not there.

    With ``may_be_few`` it is enough that most of ``keys`` are in use, as where a survey reached a
    third of the customers.
    """
    ids = _as_keys(table.cells[column])
    places, codes = keys.get_indexer(ids.cat.categories), codes_of(ids)
    is_blank = is_missing(pd.Series(ids.cat.categories)).to_numpy() & (places < 0)
    rows, n_keyed = places[codes], (~is_blank[codes]).sum()
    is_lost = pd.Series((rows < 0) & ~is_blank[codes], ids.index)
    n_found = n_keyed - is_lost.sum()
    text = (
        f"{n_found:,} of the {n_keyed:,} rows with {column!r} in {table.name} "
        f"({n_found / max(n_keyed, 1):.1%}) match {key!r} in {other}"
    )
    if n_found < FEW * n_keyed and not (may_be_few and (places >= 0).sum() >= FEW * len(keys) > 0):
        raise DataError(
            f"Only {text}: {ids[is_lost].iloc[0]!r} is not among keys like {list(keys[:2])}. Spell "
            f"the keys alike, export both for the same period, or name others with "
            f"{option('join_on')}."
        )
    notes.chose(f"Joined: {text}.")
    return rows, is_lost


def _as_keys(cells: pd.Series) -> pd.Series:
    ids = as_ids(cells)
    return as_ids(key_text(as_text(ids))) if ids.cat.categories.str.endswith(".0").any() else ids


def _taken(cells: pd.Series, rows: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Text is kept once for all the rows that share it."""
    if cells.dtype.kind in "fM" or (cells.dtype.kind in "iu" and rows.min() >= 0):
        return cells.array.take(rows, allow_fill=True)
    codes, distinct = pd.factorize(pd.concat([cells_as_text(cells), pd.Series([""], dtype="str")]))
    return pd.Categorical.from_codes(codes[rows], distinct)  # so -1 takes the gap
