"""Tables of items as today's values, read in the terms that the first table gave a graph."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.catalogue import (
    NEARLY_ALL,
    NO_VALUE,
    SOLD_OUT,
    Catalogue,
    quantity_texts,
    sold_out_by,
    ticks_sold_out,
)
from kgrec_dpao.data.attributes.relations import as_quantities, titles_among
from kgrec_dpao.data.guess.attributes import guess_attributes
from kgrec_dpao.data.guess.values import MOSTLY, guess_date_order
from kgrec_dpao.data.io.cells import FALSE_MARKS, TRUE_MARKS, commonest_spellings, folded
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.dates import is_date
from kgrec_dpao.data.io.lists import parse_lists
from kgrec_dpao.data.io.numbers import parse_price
from kgrec_dpao.data.io.sheet import Sheet
from kgrec_dpao.data.io.spec import ColumnSpec

_CODES = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR"}
_CURRENCY_COLUMNS = ("currency", "currencycode", "pricecurrency")
_NOTHING = pd.Series([], dtype="str")


@dataclass
class Today:
    """What some tables say of their items. Each Series is by item id."""

    values: dict[str, pd.Series] = field(default_factory=dict)  # as in ``Catalogue``
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)  # likewise
    titles: dict[str, str] = field(default_factory=dict)
    texts: dict[str, pd.Series] = field(default_factory=dict)

    def overruled_by(self, other: "Today") -> "Today":
        values = Catalogue(self.values).refreshed(other.values).values
        rest = self.columns | other.columns, self.titles | other.titles, self.texts | other.texts
        return Today(dict(values), *rest)

    def applied_to(self, catalogue: Catalogue) -> Catalogue:
        columns = {**catalogue.columns, **self.columns}
        return replace(catalogue.refreshed(self.values), columns=columns)


def values_at_build(sheets: Sequence[Sheet]) -> Today:
    """The values that a new graph's triples lack: true numbers, and all of a log's latest."""
    today, parts = Today(), list[tuple[str, pd.Series]]()
    for sheet in sheets:
        for name in sheet.columns:
            column = sheet.role_of(name)
            if column is None or column.note == "empty":
                continue
            today.columns[name] = _remembered(column)
            # A flag's triples cannot tell a no from a cell that was forgotten.
            has_gaps = NEARLY_ALL <= len(sheet.columns[name]) / len(sheet.ids) < 1
            if column.role == "bins" or sheet.is_log or (column.role == "flag" and has_gaps):
                parts += _read(today, sheet, name, column, None)
        parts += _stock(sheet, today)
    return _finished(today, parts)


def later_values(
    sheets: Sequence[Sheet],
    catalogue: Catalogue,
    known: Mapping[str, pd.Series],
    given: Mapping[str, str],
    date_order: str | None,
) -> Today:
    """``known`` has the graph's values by relation, and ``given`` the caller's kinds."""
    today, parts = Today(), list[tuple[str, pd.Series]]()
    earlier = {name_key(name): (name, spec) for name, spec in catalogue.columns.items()}
    relations = {name_key(name): name for name in known}
    kinds = {name_key(name): kind for name, kind in given.items()}
    for sheet in sheets:
        for name, cells in sheet.columns.items():
            key = name_key(name)
            own_name, fields = earlier.get(key, (relations.get(key, name), {}))
            if key in relations and fields.get("role", "ignore") == "ignore":
                fields = _fields_of(known[relations[key]])
            if not fields or kinds.get(key, fields["role"]) != fields["role"]:
                fields = _guessed(sheet, name, date_order)
            if fields["role"] == "ignore":
                notes.chose(f"{sheet.table.name}: {name!r} is ignored.")
            if cells.empty and key not in {*earlier, *relations}:
                continue
            today.columns[own_name] = dict(fields)
            spelling = {k: v for k, v in fields.items() if k != "currency"}
            column = ColumnSpec(name=own_name, **spelling)
            if column.role == "bins":
                column = _as_spelled(column, cells, sheet, date_order)
            relation = relations.get(key, own_name.lower())
            values = pd.concat([known.get(relation), catalogue.values.get(relation), _NOTHING])
            parts += ((relation, x) for _, x in _read(today, sheet, name, column, values))
        parts += _stock(sheet, today)
    today = _finished(today, parts)
    if any(spec["role"] == "label" for spec in catalogue.columns.values()):
        has_titles = any(spec["role"] == "label" for spec in today.columns.values())
        today.titles = today.titles if has_titles else {}  # a description replaces no title
    return today


def nearest_known(values: pd.Series, known: pd.Series) -> pd.Series:
    """The label in ``known`` of the value that each of ``values`` is, or of its nearest bin."""
    values = values[values != NO_VALUE]
    found = folded(values).map(dict(zip(folded(known), known.index, strict=True)))
    rest, found = values[found.isna()], found.dropna()
    if (bins := _bins(known)) is None:
        return found
    kind, lows, highs = bins
    quantities = as_quantities(rest[rest.str.fullmatch(r"[-+.e0-9]+")], kind).dropna()
    column = quantities.to_numpy()[:, None]
    gaps = np.maximum(lows.to_numpy() - column, column - highs.to_numpy())
    return pd.concat([found, pd.Series(lows.index[gaps.argmin(1)], quantities.index)])


def _stock(sheet: Sheet, today: Today) -> Iterator[tuple[str, pd.Series]]:
    """What a table of items says is sold out."""
    ignored = {name_key(name) for name, spec in today.columns.items() if spec["role"] == "ignore"}
    columns = {
        name: cells.reindex(sheet.ids.index, fill_value=NO_VALUE) if ticks_sold_out(name) else cells
        for name, cells in sheet.columns.items()
        if name_key(name) not in ignored
    }
    if sheet.is_log or (marks := sold_out_by(columns)) is None:
        return
    if count := (marks != NO_VALUE).sum():
        notes.chose(f"{sheet.table.name}: {count:,} rows are sold out, and in no list.")
    yield SOLD_OUT, marks.set_axis(sheet.ids[marks.index])


def _remembered(column: ColumnSpec) -> dict[str, Any]:
    return column.model_dump(mode="json", exclude={"name", "note"}, exclude_defaults=True)


def _guessed(sheet: Sheet, name: str, date_order: str | None) -> dict[str, Any]:
    alone = replace(sheet, columns={name: sheet.columns[name]})
    [alone] = guess_attributes([alone], "item", pd.Index([], dtype="str"), date_order)
    return _remembered(alone.role_of(name) or ColumnSpec(name=name, role="ignore"))


def _fields_of(known: pd.Series) -> dict[str, Any]:
    """How to read a relation of which only the graph's values tell."""
    if bins := _bins(known):
        return _remembered(bins[0])
    return {"role": "flag" if list(known) == ["1"] else "category"}


def _bins(known: pd.Series) -> tuple[ColumnSpec, pd.Series, pd.Series] | None:
    """The kind and both ends of values such as ``10 to 20``, if they are such."""
    if not known.str.contains(" to ", regex=False).any():
        return None
    ends = known.str.partition(" to ")
    kind = ColumnSpec(name="", role="bins", type="date" if is_date(ends[0]).any() else "number")
    lows = as_quantities(ends[0], kind).dropna()
    if len(lows) < MOSTLY * len(known):
        return None
    return kind, lows, as_quantities(ends[2][lows.index], kind).fillna(lows)


def _as_spelled(
    column: ColumnSpec, cells: pd.Series, sheet: Sheet, order: str | None
) -> ColumnSpec:
    """The earlier spelling, unless another fits more cells. So a stray cell costs only itself."""
    if column.type == "number":
        other = column.but(decimal="," if column.decimal == "." else ".")
    else:
        order = guess_date_order(cells, sheet.table, order or column.date_order)
        column = column.but(date_order=order)
        other = column.but(type="date", date_format=None)
    return max(column, other, key=lambda spelling: as_quantities(cells, spelling).count())


def _read(
    today: Today, sheet: Sheet, name: str, column: ColumnSpec, known: pd.Series | None
) -> Iterator[tuple[str, pd.Series]]:
    """A column's values under its relation. A title or a text goes straight into ``today``."""
    cells = sheet.columns[name]
    if column.role in ("label", "text"):
        by_id = cells.groupby(sheet.ids).min()
        if column.role == "label":
            today.titles |= by_id.to_dict()
        else:
            today.texts[column.name] = by_id.combine_first(today.texts.get(column.name, by_id))
        return
    if column.role == "ignore":
        return
    if column.role == "flag":
        marks = dict.fromkeys(TRUE_MARKS, "1") | dict.fromkeys(FALSE_MARKS, "0")
        values = cells.str.lower().map(marks).fillna(cells)
    elif column.role == "bins":
        values = _quantities(sheet, name, column, today.columns[column.name])
    else:
        values = _names(cells, column, known)
    relation = column.name.lower()
    yield relation, values.astype("str").set_axis(sheet.ids[values.index])
    if name in sheet.spec.names and not sheet.is_log:  # where an empty cell means none
        yield relation, pd.Series(NO_VALUE, sheet.ids.unique(), dtype="str")


def _finished(today: Today, parts: list[tuple[str, pd.Series]]) -> Today:
    for relation in dict(parts):
        today.values[relation] = pd.concat(values for name, values in parts if name == relation)
    today.titles = today.titles or titles_among(today.texts)
    return today


def _quantities(sheet: Sheet, name: str, column: ColumnSpec, fields: dict[str, Any]) -> pd.Series:
    """Plain numbers or dates. Any other cell stays text, as does an amount in another currency."""
    cells = sheet.columns[name]
    if column.type == "list":
        cells = parse_lists(cells, column.separator)
    quantities = as_quantities(cells, column)
    is_quantity = quantities.notna()
    if column.type == "number":
        currencies = _currencies(sheet, cells, column)[is_quantity]
        if own := fields.get("currency") or _main_currency(currencies):
            fields["currency"] = own
        others = currencies[~currencies.isin(["", own])]
        if len(others):
            notes.warn(
                f"{sheet.table.place(others.index[0])}: {name!r} is in {others.iloc[0]}, unlike "
                f"the rest. {len(others):,} such amounts pass no comparison; convert them."
            )
            cells = cells.copy()
            cells[others.index] = quantity_texts(quantities[others.index]) + " " + others
            is_quantity[others.index] = False
    return pd.concat([quantity_texts(quantities[is_quantity]), cells[~is_quantity]])


def _currencies(sheet: Sheet, cells: pd.Series, column: ColumnSpec) -> pd.Series:
    """Each cell's, or for a price the one in a column of currencies; empty where it has none."""
    marked = cells[cells.str.contains(r"[^-+.,0-9]")].unique()
    found = cells.map({cell: parse_price(cell, column.decimal)[1] for cell in marked}).astype("str")
    for name, codes in sheet.columns.items():
        if name_key(name) in _CURRENCY_COLUMNS and "price" in name_key(column.name):
            found = found.where(
                found.notna(), codes[~codes.index.duplicated()].reindex(cells.index)
            )
    return found.fillna("").str.upper().replace(_CODES)


def _main_currency(currencies: pd.Series) -> str:
    """The commonest. Bare amounts may be in any usual one, but not in a stray ``KWD``."""
    counts = Counter(sorted(currencies))
    bare = counts.pop("", 0)
    code, count = next(iter(counts.most_common(1)), ("", 0))
    return code if count >= bare or code in _CODES.values() else ""


def _names(cells: pd.Series, column: ColumnSpec, known: pd.Series | None) -> pd.Series:
    """The values in each cell, spelled as the ``known`` ones are."""
    values = parse_lists(cells, column.separator) if column.type == "list" else cells
    if known is None:
        is_folded = column.ignore_case and len(values)
        return values.map(commonest_spellings(values.value_counts())) if is_folded else values
    known = known.drop_duplicates()
    spellings = dict(zip(folded(known), known, strict=True))
    rows, values = values.index, values.reset_index(drop=True)
    for mark in (None, "|", ";", ",", *([" "] if column.role == "items" else [])):
        values = _split(values, mark, pd.Index([*spellings], dtype="str"))
    if column.role != "items":
        values = folded(values).map(spellings).astype("str").fillna(values)
    return values.set_axis(rows[values.index])


def _split(values: pd.Series, mark: str | None, known: pd.Index) -> pd.Series:
    """A new value is a list, whatever the first table's were, if it has a bar or a known part.

    If another part is new, so may the whole be, and a filter must find either.
    """
    owners, values = values.index, values.reset_index(drop=True)
    parts = parse_lists(values[~folded(values).isin(known)], mark)
    is_known = folded(parts).isin(known).groupby(level=0)
    is_sure = is_known.all() | (mark in (None, "|"))
    lists = is_sure.index[is_sure | is_known.any()]
    values = pd.concat([values.drop(is_sure.index[is_sure]), parts[parts.index.isin(lists)]])
    return values.set_axis(owners[values.index])
