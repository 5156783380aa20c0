"""Further rows of a sheet, read in the terms that the first rows gave a graph."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes import Attributes, Sheet, as_quantities, folded, split_lists
from kgrec_dpao.data.columns import name_key
from kgrec_dpao.data.facts import join_facts, make_facts
from kgrec_dpao.data.ids import distinct_ids
from kgrec_dpao.data.tables import Table
from kgrec_dpao.data.values import parse_dates, parse_numbers


def match_sheet(sheet: Sheet, entities: Mapping[str, pd.Series]) -> Attributes:
    """``entities`` has each relation's tails. A cell names one, lists some, or is in a bin."""
    relations, facts, labels = {name_key(name): name for name in entities}, [], {}
    for name, cells in sheet.columns.items():
        relation = relations.get(name_key(name))
        if sheet.kinds.get(name) == "label":
            labels = cells.groupby(sheet.ids).min().to_dict()
        elif relation is None or sheet.kinds.get(name) == "ignore":
            notes.chose(
                f"{sheet.table.source}: {name!r} is no relation of the graph, and is ignored."
            )
        elif len(cells):
            tails = _matched(cells, relation, entities[relation], sheet.table)
            facts.append(
                make_facts("item", sheet.ids[tails.index].array, relation, "entity", tails.array)
            )
    return Attributes(join_facts(facts), distinct_ids([sheet.ids]), labels)


def _matched(cells: pd.Series, relation: str, known: pd.Series, table: Table) -> pd.Series:
    values = known.str.removeprefix(f"{relation}=")
    by_spelling = dict(zip(folded(values), known, strict=True))
    whole = folded(cells).map(by_spelling)
    binned = _in_bins(cells[whole.isna()], values, table).map(known)
    found, rest = [whole.dropna(), binned], cells[whole.isna()].drop(binned.index)
    for separator in "|;,":
        if len(rest):
            parts = split_lists(rest, separator)
            tails = folded(parts).map(by_spelling)
            found.append(tails.dropna())
            rest = parts[tails.isna().to_numpy()]
    if len(rest):
        notes.warn(
            f"{table.place(rest.index[0])}: the model has never seen {rest.iloc[0][:60]!r} as a "
            f"{relation}; {len(rest):,} such values are left out."
        )
    return pd.concat(found).astype("str")


def _in_bins(cells: pd.Series, bins: pd.Series, table: Table) -> pd.Series:
    """For each number or date, the label in ``bins`` of the range that is nearest to it."""
    ends = bins.str.partition(" to ")
    lows = as_quantities(ends[0], table, None) if len(cells) and (ends[1] != "").any() else None
    if lows is None:
        return pd.Series([], dtype="int64")
    # The bins say which it is, so a stray cell costs only itself, however few the cells are.
    if lows.dtype.kind == "M":
        quantities = parse_dates(cells, table, None).dt.normalize().dropna()
    else:
        quantities = parse_numbers(cells, table).dropna()
    highs = as_quantities(ends[2].where(ends[1] != "", ends[0])[lows.index], table, None)
    assert highs is not None
    column = quantities.to_numpy()[:, None]
    gaps = np.maximum(lows.to_numpy() - column, column - highs.to_numpy())
    return pd.Series(lows.index[gaps.argmin(1)], quantities.index)
