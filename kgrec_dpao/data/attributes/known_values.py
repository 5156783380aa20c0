"""Further rows of a table of items, read in the terms that the first rows gave a graph."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.relations import Attributes, as_quantities
from kgrec_dpao.data.attributes.sheet import Sheet
from kgrec_dpao.data.attributes.triples import join_triples, make_triples
from kgrec_dpao.data.guess.values import MOSTLY, guess_date_order, guess_decimal
from kgrec_dpao.data.ids import distinct_ids
from kgrec_dpao.data.io.cells import FALSE_MARKS, TRUE_MARKS, folded
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.dates import is_date
from kgrec_dpao.data.io.lists import parse_lists
from kgrec_dpao.data.io.table import Table
from kgrec_dpao.data.spec import ColumnSpec


def match_sheets(
    sheets: Sequence[Sheet],
    tails: Mapping[str, pd.Series],
    items: Mapping[str, pd.Index],
    known_numbers: Mapping[str, pd.Series],
) -> Attributes:
    """A cell names one of its relation's ``tails``, lists some, or is in a bin.

    ``items`` has the ids that a cell may name, for each relation that joins items. Columns that
    are no relation come back as ``texts``, and those that have ``known_numbers`` as ``numbers``.
    """
    relations = {name_key(name): name for name in (*tails, *items)}
    triples = []
    labels: dict[str, str] = {}
    texts: dict[str, pd.Series] = {}
    numbers: dict[str, pd.Series] = {}
    for sheet in sheets:
        for name, cells in sheet.columns.items():
            relation, kind = relations.get(name_key(name)), sheet.kinds.get(name)
            if kind == "label":
                labels |= cells.groupby(sheet.ids).min().to_dict()
            elif relation is None or kind in ("ignore", "text"):
                if kind != "text":
                    notes.chose(f"{sheet.table.name}: {name!r} is no relation of the graph.")
                if kind != "ignore":
                    by_id = cells.groupby(sheet.ids).min()
                    texts[name] = by_id.combine_first(texts[name]) if name in texts else by_id
            elif len(cells):
                entities = tails.get(relation, pd.Series([], dtype="str"))
                quantities = None
                if relation in known_numbers:
                    are_dates = known_numbers[relation].dtype.kind == "M"
                    quantities = _quantities(cells, are_dates, sheet.table)
                    by_id = quantities.set_axis(sheet.ids[quantities.index])
                    numbers[relation] = pd.concat([numbers.get(relation), by_id])
                found = _matched(
                    cells, quantities, relation, entities, items.get(relation), sheet.table
                )
                triples += [
                    make_triples("item", sheet.ids[ids.index].array, relation, tail_type, ids.array)
                    for tail_type, ids in found.items()
                ]
    every_id = distinct_ids(sheet.ids for sheet in sheets)
    return Attributes(join_triples(triples), every_id, labels, texts, numbers)


def _matched(
    cells: pd.Series,
    quantities: pd.Series | None,
    relation: str,
    known: pd.Series,
    items: pd.Index | None,
    table: Table,
) -> dict[str, pd.Series]:
    """The entities and the items that the cells name, by row."""
    values = known.str.removeprefix(f"{relation}=")
    by_spelling = dict(zip(folded(values), known, strict=True))
    if list(values) == ["1"]:  # a one-hot column
        cells = cells[~cells.str.lower().isin(FALSE_MARKS)]
        by_spelling = dict.fromkeys(TRUE_MARKS, known.iloc[0])
    whole = folded(cells).map(by_spelling)
    binned = _in_bins(cells[whole.isna()], quantities, values, table).map(known)
    found, rest = [whole.dropna(), binned], cells[whole.isna()].drop(binned.index)
    linked = [cells[:0]]
    for separator in (None, "|", ";", ",", *([] if items is None else " ")):
        if len(rest):
            parts = parse_lists(rest, separator)
            tails = folded(parts).map(by_spelling)
            is_item = parts.isin([] if items is None else items).to_numpy()
            found.append(tails[~is_item].dropna())
            linked.append(parts[is_item])
            rest = parts[tails.isna().to_numpy() & ~is_item]
    if len(rest):
        notes.warn(
            f"{table.place(rest.index[0])}: the model has never seen {rest.iloc[0][:60]!r} as a "
            f"{relation}; {len(rest):,} such values are left out."
        )
    return {"entity": pd.concat(found).astype("str"), "item": pd.concat(linked)}


def _quantities(cells: pd.Series, are_dates: bool, table: Table) -> pd.Series:
    """The graph says which they are, so a stray cell costs only itself, however few the cells."""
    kind = ColumnSpec(name="", role="bins", type="date" if are_dates else "number")
    if are_dates:
        kind = kind.but(date_order=guess_date_order(cells, table, None))
    else:
        kind = kind.but(decimal=guess_decimal(cells, table))
    return as_quantities(cells, kind).dropna()


def _in_bins(
    cells: pd.Series, quantities: pd.Series | None, bins: pd.Series, table: Table
) -> pd.Series:
    """For each number or date, the label in ``bins`` of the range that is nearest to it."""
    nothing = pd.Series([], dtype="int64")
    if cells.empty or not bins.str.contains(" to ", regex=False).any():
        return nothing
    ends = bins.str.partition(" to ")
    kind = ColumnSpec(name="", role="bins", type="date" if is_date(bins).any() else "number")
    lows = as_quantities(ends[0], kind).dropna()
    if len(lows) < MOSTLY * len(bins):
        return nothing
    highs = as_quantities(ends[2].where(ends[1] != "", ends[0])[lows.index], kind).fillna(lows)
    if quantities is None:
        quantities = _quantities(cells, kind.type == "date", table)
    quantities = quantities[quantities.index.isin(cells.index)]
    column = quantities.to_numpy()[:, None]
    gaps = np.maximum(lows.to_numpy() - column, column - highs.to_numpy())
    return pd.Series(lows.index[gaps.argmin(1)], quantities.index)
