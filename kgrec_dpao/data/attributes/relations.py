"""A table of items or users as triples: each column a relation, each value an entity."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.catalogue import quantity_text
from kgrec_dpao.data.attributes.triples import NODE_TYPES, join_triples, make_triples
from kgrec_dpao.data.guess.attributes import (
    guess_attributes,
    kind_option,
    kinds_of,
    parse_kinds,
    with_title,
)
from kgrec_dpao.data.guess.keys import guess_keys
from kgrec_dpao.data.ids import distinct_ids
from kgrec_dpao.data.io.cells import TRUE_MARKS, commonest_spellings, is_true_or_false
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.dates import parse_dates, parse_serial, parse_unix
from kgrec_dpao.data.io.lists import parse_lists
from kgrec_dpao.data.io.numbers import parse_numbers
from kgrec_dpao.data.io.sheet import Sheet, make_sheet, same_columns
from kgrec_dpao.data.io.sources import TableSource, TableSources
from kgrec_dpao.data.io.spec import ATTRIBUTE_ROLES, ColumnSpec, TableSpec
from kgrec_dpao.data.io.table import Table, read_table
from kgrec_dpao.data.tables import Encoding, Reading
from kgrec_dpao.errors import DataError

MOST_BINS = 10
Kinds = Mapping[str, str]  # by column


@dataclass
class Attributes:
    """What a table of items or users says."""

    triples: pd.DataFrame
    ids: pd.Index  # every id in the table, with or without triples
    labels: dict[str, str]
    texts: dict[str, pd.Series]  # by id, for each column of free text
    sheets: Sequence[Sheet]  # the cells as they are today, which filters read


def read_attributes(
    source: TableSources,
    of: Literal["item", "user"] = "item",
    *,
    kinds: Mapping[str, str] | None = None,
    known_ids: Iterable[str] = (),
    date_order: str | None = None,
    encoding: Encoding = "utf-8",
) -> Attributes:
    """Turn each column into the relation ``column``, and each value into ``column=value``.

    How a column is used follows from its name and values, unless ``kinds`` maps it to a kind of
    ``--item-attr``. ``known_ids``, those of the interactions, help to find the column of ids.

    >>> shoes = pd.DataFrame({"sku": ["a", "b"], "colour": ["red|blue", "red"]})
    >>> read_attributes(shoes).triples["tail"].tolist()
    ['colour=red', 'colour=blue', 'colour=red']
    """
    reading = Reading(encoding, date_order)
    return attributes_of(source, of, kinds, distinct_ids([pd.Series(known_ids)]), reading)


def attributes_of(
    sources: TableSources,
    of: str,
    kinds: Kinds | None,
    known: pd.Index,
    reading: Reading,
) -> Attributes:
    """``read_attributes`` within a build, whose ``reading`` may follow a spec."""
    sheets = open_sheets(sources, of, kinds, known, reading)
    every_id = distinct_ids([known, *(sheet.ids for sheet in sheets)])
    if reading.spec is None:
        sheets = guess_attributes(sheets, of, every_id, reading.date_order)
    reading.used[f"{of}s"] = [sheet.spec for sheet in sheets]
    return to_attributes(sheets, of, every_id)


def open_sheet(
    source: TableSource,
    of: Literal["item", "user"],
    kinds: Kinds | None,
    known_ids: Iterable[str],
    encoding: Encoding,
) -> Sheet:
    """The ids and cells of one table."""
    known = distinct_ids([pd.Series(known_ids)])
    return open_sheets(source, of, kinds, known, Reading(encoding))[0]


def open_sheets(
    sources: TableSources,
    of: str,
    kinds: Kinds | None,
    known: pd.Index,
    reading: Reading,
) -> list[Sheet]:
    kinds, sheets = parse_kinds(kinds), []
    for source, spec, encoding in reading.each(f"{of}s", sources):
        if spec is None:
            spec, table, own = guess_keys(source, of, kinds, known, encoding, reading.skip_bad_rows)
            sheets.append(_guessed_sheet(table, spec, of, known, own, kinds))
        else:
            table = read_table(source, spec, _needed_columns(spec), reading.skip_bad_rows)
            sheets.append(make_sheet(table, spec, of, spec.names_of(*ATTRIBUTE_ROLES), known))
    names = [name for sheet in sheets for name in (*sheet.spec.names, *sheet.columns)]
    check_kinds(kinds, names, sheets[0].table.name, of)
    return sheets


def _needed_columns(spec: TableSpec) -> list[str]:
    used = [column.name for column in spec.columns if column.role != "ignore"]
    if family := spec.family:
        used += [family.parent, *family.names, *family.references]
    return list(dict.fromkeys(used))


def _guessed_sheet(
    table: Table, spec: TableSpec, of: str, known: pd.Index, own: Kinds, given: Kinds
) -> Sheet:
    """``own`` has the kinds of the table's columns. ``given`` may name properties too."""
    names = [c.name for c in spec.columns if c.role in ("ignore", *ATTRIBUTE_ROLES) and not c.note]
    sheet = make_sheet(table, spec, of, names, known)
    labels = [] if "label" in own.values() else spec.names_of("label")
    kinds = {**dict.fromkeys(labels, "label"), **own, **kinds_of(sheet.columns, given)}
    sheet = replace(sheet, kinds=kinds)
    return with_title(sheet) if of == "item" else sheet


def check_kinds(kinds: Iterable[str], names: list[str], source: str, of: str) -> None:
    for name in kinds:
        if name_key(name) not in map(name_key, names) and not name.isdecimal():
            listing = ", ".join(repr(known[:40]) for known in list(dict.fromkeys(names))[:40])
            raise DataError(
                f"{source} has no {name!r} to be an attribute. Its columns are {listing}; correct "
                f"{option(f'{of}_attrs')}."
            )


def to_attributes(sheets: Sequence[Sheet], of: str, every_id: pd.Index) -> Attributes:
    """Use each column as its sheet's spec says, and report what came of it."""
    triples, texts = [], {}
    labels: dict[str, str] = {}
    uses: dict[tuple[int, str], str] = {}
    for names in same_columns(sheets):
        parts = [(sheets[n], _role(sheets[n], name)) for n, name in names.items()]
        parts = [part for part in parts if part[1].role != "ignore"]
        if not parts:
            continue
        sheet, column = parts[0]
        if len({(spec.role, spec.type == "number") for _, spec in parts}) > 1:
            raise DataError(
                f"The spec uses {column.name!r} in two ways; give it one role and type."
            )
        rows = pd.concat([_values(*part) for part in parts], ignore_index=True)
        if column.role in ("label", "text"):
            by_id = rows.groupby("id")["value"].min().rename(column.name).rename_axis(None)
            if column.role == "label":
                labels |= by_id.to_dict()
            else:
                texts[column.name] = by_id
            use = "is the label" if column.role == "label" else "is text"
        else:
            is_binned = column.role == "bins"
            rows, use = _binned(rows, column.bins) if is_binned else _named(rows, column)
            # Without headers, the third columns of two tables have nothing in common.
            is_nameless = of == "user" and not sheet.spec.header
            relation = f"user {column.name}" if is_nameless else column.name.lower()
            items = every_id if column.role == "items" else None
            triples.append(_triples(rows, of, relation, items))
        uses |= dict.fromkeys(names.items(), use)
    for n, sheet in enumerate(sheets):
        _report(sheet, {name: use for (m, name), use in uses.items() if m == n}, of)
    labels = labels or titles_among(texts)
    ids = distinct_ids(sheet.ids for sheet in sheets)
    triples += [_between_entities(triples, *join) for sheet in sheets for join in _lookups(sheet)]
    return Attributes(join_triples(triples), ids, labels, texts, sheets)


def _lookups(sheet: Sheet) -> Iterator[tuple[str, set[str]]]:
    """For each joined table, the relation of its entities, and those of what it says of them."""
    for join in sheet.spec.joins:
        own = {*join.adds.values()}
        own |= {further.entity or "" for further in sheet.spec.joins if further.column in own}
        if join.entity:
            yield join.entity.lower(), {name.lower() for name in own - {join.entity}}


def _between_entities(triples: list[pd.DataFrame], entity: str, said: set[str]) -> pd.DataFrame:
    """An aisle is in the department that its products are in."""
    rows = join_triples(table[table["relation"].isin({entity, *said})] for table in triples)
    heads = rows[rows["relation"] == entity].drop_duplicates("head", keep=False)
    rows = rows[(rows["relation"] != entity) & rows["head"].isin(heads["head"])]
    rows = rows.assign(head=rows["head"].map(heads.set_index("head")["tail"])).drop_duplicates()
    types = rows["tail_type"].cat.codes.to_numpy()
    return make_triples(
        "entity", rows["head"].array, rows["relation"].array, types, rows["tail"].array
    )


def titles_among(texts: Mapping[str, pd.Series]) -> dict[str, str]:
    """Without titles, a short text such as an invoice's description is the best that there is."""
    return next((text.to_dict() for text in texts.values() if text.str.len().mean() < 60), {})


def _role(sheet: Sheet, name: str) -> ColumnSpec:
    column = sheet.role_of(name)
    if column is None:
        raise DataError(
            f"{sheet.table.name} differs from its spec: it has the unknown property {name!r}. "
            f"Add that to the spec, or write a new one with {option('save_spec')}."
        )
    return column


def _values(sheet: Sheet, column: ColumnSpec) -> pd.DataFrame:
    """A row for each value, with its owner's id, and for bins its quantity."""
    values, table = sheet.columns[column.name], sheet.table
    if column.type == "list":
        values = parse_lists(values, column.separator)
    if column.role == "flag":
        if len(others := values[~is_true_or_false(values)]):
            problem = f"{others.iloc[0][:60]!r} in {column.name!r} is not 0 or 1, or yes or no"
            raise table.error(others.index[0], f"{problem}; correct it, or the column's kind")
        values = pd.Series("1", values.index[values.str.lower().isin(TRUE_MARKS)], dtype="str")
    rows = pd.DataFrame({"id": sheet.ids[values.index].array, "value": values.array})
    if column.role != "bins":
        return rows
    quantities = as_quantities(values, column)
    if len(others := values[quantities.isna()]):
        problem = f"{others.iloc[0][:60]!r} in {column.name!r} is not a {column.type}"
        if quantities.notna().mean() < 0.5:
            raise table.error(
                others.index[0],
                f"{problem} as the spec or the other cells spell them, nor are {len(others) - 1:,} "
                "more; correct them, or how the column is read",
            )
        notes.warn(
            f"{table.place(others.index[0])}: {problem} like the rest; {len(others):,} such cells "
            "are kept as text."
        )
    return rows.assign(quantity=quantities.array)


def as_quantities(values: pd.Series, column: ColumnSpec) -> pd.Series:
    """Each cell's number or day, or a gap."""
    if column.type == "date":
        return parse_dates(values, column.date_order, column.date_format).dt.normalize()
    numbers = parse_numbers(values, column.decimal)
    if column.type == "number":
        return numbers
    return (parse_unix if column.type == "unix" else parse_serial)(numbers).dt.normalize()


def _named(rows: pd.DataFrame, column: ColumnSpec) -> tuple[pd.DataFrame, str]:
    if column.ignore_case:
        rows = rows.assign(
            value=rows["value"].map(commonest_spellings(rows["value"].value_counts())).astype("str")
        )
    use = {"flag": "gives a triple for each 1", "items": "names other items"}.get(
        column.role, _has_values(rows["value"].nunique())
    )
    if column.type == "list":
        use += " in lists" + (f" split at {column.separator!r}" if column.separator else "")
    return rows, use


def _binned(rows: pd.DataFrame, n_bins: int | None) -> tuple[pd.DataFrame, str]:
    """Bins of about equal size, named by their range. A few distinct values stay as they are."""
    held = rows[["id", "quantity"]].dropna().drop_duplicates()
    counts = held["quantity"].value_counts().sort_index()
    if held.empty:
        return rows, "is empty"
    if n_bins is None and len(counts) <= np.clip(len(held) / 2, MOST_BINS / 2, MOST_BINS):
        bins, use = np.arange(len(counts)), _has_values(len(counts))
    else:
        n_bins = n_bins or min(MOST_BINS, round(len(held) ** 0.5))
        bins = ((counts.cumsum() - counts / 2) * n_bins // len(held)).to_numpy()
        use = f"is in {len(set(bins))} bins"
    ranges = counts.index.to_series().groupby(bins).agg(["min", "max"]).map(quantity_text)
    low, high = ranges["min"], ranges["max"]
    names = low.where(low == high, low + " to " + high)[bins].set_axis(counts.index)
    return rows.assign(value=rows["quantity"].map(names).fillna(rows["value"]).astype("str")), use


def _has_values(number: int) -> str:
    return f"has {number:,} value{'s' * (number != 1)}"


def _triples(rows: pd.DataFrame, of: str, relation: str, items: pd.Index | None) -> pd.DataFrame:
    """A value is an entity, unless it is one of ``items``."""
    rows = rows[["id", "value"]].drop_duplicates()
    is_item = np.zeros(len(rows), bool) if items is None else items.get_indexer(rows["value"]) >= 0
    types = np.where(is_item, NODE_TYPES.index("item"), NODE_TYPES.index("entity"))
    tails = rows["value"].where(is_item, f"{relation}=" + rows["value"])
    return make_triples(of, rows["id"].array, relation, types, tails.array)


def _report(sheet: Sheet, uses: Mapping[str, str], of: str) -> None:
    words = {"id": "holds the ids", "property": "names the relations", "value": "has their values"}
    columns, is_log = (*sheet.spec.columns, *sheet.spec.properties), sheet.is_log
    parts = []
    for column in sorted(columns, key=lambda column: column.role != "id"):
        if use := words.get(column.role) or uses.get(column.name):
            parts.append(f"{column.name!r} {use}")
        elif column.role == "ignore" and not is_log:
            why = f" ({column.note})" if column.note else ""
            parts.append(f"{column.name!r} is ignored{why}")
    intro = " also describes the items, by each one's earliest row" if is_log else ""
    notes.chose(f"{sheet.table.name}{intro}: {'; '.join(parts)}. Override with {kind_option(of)}.")
