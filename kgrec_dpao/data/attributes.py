"""A sheet of items or users as facts: each column a relation, each value an entity."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.columns import ITEM, ROW_ID, TITLE, USER, Role, name_key
from kgrec_dpao.data.facts import join_facts, make_facts
from kgrec_dpao.data.headers import Expected
from kgrec_dpao.data.ids import as_text, distinct_ids
from kgrec_dpao.data.tables import Table, TableSource, open_table
from kgrec_dpao.data.values import is_date, is_missing, parse_dates, parse_numbers
from kgrec_dpao.errors import DataError, UsageError

KINDS = "id, label, category, list, list:SEPARATOR, bins, bins:COUNT or ignore"
MOST_BINS = 10

_KIND = r"id|label|category|ignore|list(:.+)?|bins(:[1-9][0-9]{0,3})?"
_INDEX_NAME = r"unnamed\d+|index|level\d+|row(no|number)?|#"
_CODE_NAME = r".*((?<!pa)id|code|zip|ean|upc|gtin|isbn|phone)"
_RECORD_NAME = r"""["']name["']: *(["'])(.*?)\1 *[,}]"""  # as in [{'id': 16, 'name': 'Drama'}]
_MOSTLY = 0.8  # the share of a column's values that makes it one of numbers, or of dates


class Attributes(NamedTuple):
    facts: pd.DataFrame
    ids: pd.Index  # every id in the table, with or without facts
    labels: dict[str, str]


class Sheet(NamedTuple):
    table: Table
    id_column: str
    ids: pd.Series  # by row
    columns: dict[str, pd.Series]  # the cells that are filled, by row
    kinds: dict[str, str]  # as given, and the column of titles


def read_attributes(
    source: TableSource,
    of: Literal["item", "user"] = "item",
    *,
    kinds: Mapping[str, str] | None = None,
    known_ids: Iterable[str] = (),
    date_order: str | None = None,
    encoding: str = "utf-8",
) -> Attributes:
    """Turn each column into the relation ``column``, and each value into ``column=value``.

    How a column is used follows from its name and values, unless ``kinds`` maps it to ``id``,
    ``label``, ``category``, ``list``, ``list:SEPARATOR``, ``bins``, ``bins:COUNT`` or ``ignore``.
    ``known_ids``, those of the interactions, help to find the column of ids.
    """
    table, id_column, ids, columns, kinds = open_sheet(source, of, kinds, known_ids, encoding)
    facts, labels, uses = [], {}, [f"{id_column!r} holds the ids"]
    for name, values in columns.items():
        if kinds.get(name) == "label":
            labels, use = values.groupby(ids).min().to_dict(), "is the label"
        elif table.has_header and name not in kinds and _is_unnamed(name, table):
            use = "is ignored (no name of its own)"
        else:
            values, use = _entities(values, name, kinds.get(name), ids, table, date_order)
            relation = name.lower()
            owners, entities = ids[values.index].array, (f"{relation}=" + values).array
            facts.append(make_facts(of, owners, relation, "entity", entities).drop_duplicates())
        uses.append(f"{name!r} {use}")
    notes.chose(f"{table.source}: {'; '.join(uses)}. Override with --{of}-attr COLUMN=KIND.")
    return Attributes(join_facts(facts), distinct_ids([ids]), labels)


def open_sheet(
    source: TableSource,
    of: Literal["item", "user"],
    kinds: Mapping[str, str] | None,
    known_ids: Iterable[str],
    encoding: str,
) -> Sheet:
    kinds, known = dict(kinds or {}), distinct_ids([pd.Series(known_ids)])
    id_role = replace({"item": ITEM, "user": USER}[of], remedy=f"choose with --{of}-attr COLUMN=id")
    roles = [id_role, ROW_ID, TITLE, *(Role(name, ()).named(name) for name in kinds)]
    expected = Expected(roles, needed=1, by_shape=False)  # the known ids tell better
    with open_table(_with_index(source), f"{of}s", expected, encoding) as table:
        cells = table.read(table.columns).apply(as_text)
    if not (table.has_header or table.is_typed or _starts_with_data(cells, known)):
        table.name_columns(table.first_row)
        table.has_header, cells = True, cells.iloc[1:].set_axis(table.columns, axis="columns")
    kinds = _by_column(kinds, table, of)
    given_id = next((column for column, kind in kinds.items() if kind == "id"), None)
    id_column = given_id or _find_ids(table, cells, id_role, known)
    ids = as_text(table.ids(cells[id_column], of))
    columns = {name: cells[name][~is_missing(cells[name])] for name in cells if name != id_column}
    if of == "item" and "label" not in kinds.values():
        free = {name: values for name, values in columns.items() if name not in kinds}
        kinds |= dict.fromkeys(_find_title(free, ids), "label")
    columns = {name: v.str.replace(r"\s+", " ", regex=True) for name, v in columns.items()}
    return Sheet(table, id_column, ids, columns, kinds)


def _with_index(source: TableSource) -> TableSource:
    """A DataFrame's index may hold the ids, even without a name."""
    if not isinstance(source, pd.DataFrame) or source.index.names != [None]:
        return source
    is_plain = any(isinstance(axis, pd.RangeIndex) for axis in source.axes)
    return source if is_plain else source.rename_axis("index")


def _starts_with_data(cells: pd.DataFrame, known: pd.Index) -> bool:
    """Whether the first row holds a known id, or a value that its column repeats."""
    first = cells.iloc[0]
    return bool(
        first.isin(known).any() or ((cells.iloc[1:] == first) & (first != "")).any(axis=None)
    )


def _by_column(kinds: Mapping[str, str], table: Table, of: str) -> dict[str, str]:
    found = {}
    for name, kind in kinds.items():
        method, colon, argument = kind.partition(":")
        kind = method.strip().lower() + colon + argument
        if not re.fullmatch(_KIND, kind):
            raise UsageError(f"Unknown kind {kind!r} for the column {name!r}. Choose {KINDS}.")
        found[table.require(Role("attribute", (), f"correct --{of}-attr").named(name))] = kind
    return found


def _find_ids(table: Table, cells: pd.DataFrame, role: Role, known: pd.Index) -> str:
    """Of the columns named like ids, else of all, the one that holds the most known ids."""
    # Row numbers match numeric ids by chance, so an index comes last, as does a title.
    proper = [name for name in cells if not (_is_unnamed(name, table) or TITLE.recognises(name))]
    named = [name for name in proper if role.recognises(name) or ROW_ID.recognises(name)]
    hits = {name: (known.get_indexer(cells[name].unique()) >= 0).sum() for name in named or cells}
    best = [name for name, count in hits.items() if count == max(hits.values())]
    if named or any(hits.values()):
        best = [name for name in best if name in proper] or best
    likeliest = role.candidates(best) or ROW_ID.candidates(best) or best
    if len(likeliest) == 1:
        return likeliest[0]
    if all(cells[name].equals(cells[likeliest[0]]) for name in likeliest):
        return min(likeliest)
    raise table.column_error(role, "has no single recognisable")


def _find_title(columns: Mapping[str, pd.Series], ids: pd.Series) -> list[str]:
    """A column named like a title, else one of short phrases that no two items share."""
    phrases = [
        name
        for name, values in columns.items()
        if _is_unshared(values, ids)
        and values.str.len().mean() < 80
        and values.str.contains(r"[^0-9] ").mean() > 0.5
        and not (is_date(values).any() or values.str.contains("|", regex=False).any())
    ]
    return sorted(TITLE.candidates(list(columns)) or phrases)[:1]


def _is_unshared(values: pd.Series, ids: pd.Series) -> bool:
    """Whether hardly any value joins two ids. A short table cannot tell."""
    pairs = pd.DataFrame({"id": ids[values.index].array, "value": values.array}).drop_duplicates()
    return len(pairs) >= 20 and pairs["value"].nunique() >= 0.98 * len(pairs)


def _is_unnamed(name: str, table: Table) -> bool:
    is_blank = not table.first_row[table.columns.index(name)].strip()
    return is_blank or re.fullmatch(_INDEX_NAME, name_key(name)) is not None


def _entities(
    values: pd.Series,
    name: str,
    kind: str | None,
    ids: pd.Series,
    table: Table,
    date_order: str | None,
) -> tuple[pd.Series, str]:
    """The values that become entities, by row, and what was done to them in words."""
    method, _, argument = (kind or "").partition(":")
    if method in ("ignore", "id") or values.empty:
        return values[:0], "is ignored" if method else "is empty"
    if method == "category":
        return values, f"has {values.nunique():,} values"
    if values.str.match(r"\[?\{").all() and values.str.contains("name", regex=False).all():
        values = values.str.extractall(_RECORD_NAME)[1].droplevel("match")
        return values, f"has {values.nunique():,} values, the names in its records"
    is_code = re.fullmatch(_CODE_NAME, name_key(name)) or values.str.fullmatch(r"0\d+").any()
    if method == "bins" or not (method or is_code):
        quantities = as_quantities(values, table, date_order)
        if quantities is not None:
            n_bins = int(argument or MOST_BINS) if method else None
            return _binned(values, quantities, ids, n_bins, table)
        if method:
            raise DataError(f"{table.source}: {name!r} holds no numbers or dates to put in bins.")
    separator = argument or _list_separator(values) or ("," if method else None)
    if separator:
        values = split_lists(values, separator)
    if not method and _is_unshared(values, ids):
        return values[:0], "is ignored (hardly any value is shared)"
    if not is_code:
        values = _commonest_spelling(values)
    lists = f" in lists split at {separator!r}" if separator else ""
    return values, f"has {values.nunique():,} values{lists}"


def as_quantities(values: pd.Series, table: Table, date_order: str | None) -> pd.Series | None:
    if is_date(values).mean() >= _MOSTLY:
        parsed = parse_dates(values, table, date_order).dt.normalize()
    else:
        parsed = parse_numbers(values, table)
    return parsed.dropna() if parsed.notna().mean() >= _MOSTLY else None


def _binned(
    values: pd.Series, quantities: pd.Series, ids: pd.Series, n_bins: int | None, table: Table
) -> tuple[pd.Series, str]:
    """Bins of about equal size, named by their range. A few distinct values stay as they are."""
    if len(others := values.drop(quantities.index)):
        notes.warn(
            f"{table.place(others.index[0])}: {others.iloc[0][:60]!r} in {values.name!r} is not a "
            f"number or date like the rest; {len(others):,} such cells are kept as text."
        )
    held = pd.DataFrame({"id": ids[quantities.index], "quantity": quantities}).drop_duplicates()
    counts = held["quantity"].value_counts().sort_index()
    is_few = len(counts) <= np.clip(len(held) / 2, MOST_BINS / 2, MOST_BINS)
    if n_bins is None and is_few:
        bins, use = np.arange(len(counts)), f"has {len(counts):,} values"
    else:
        n_bins = n_bins or min(MOST_BINS, round(len(held) ** 0.5))
        bins = ((counts.cumsum() - counts / 2) * n_bins // len(held)).to_numpy()
        use = f"is in {len(set(bins))} bins"
    ranges = counts.index.to_series().groupby(bins).agg(["min", "max"]).map(_quantity_text)
    names = ranges["min"].where(
        ranges["min"] == ranges["max"], ranges["min"] + " to " + ranges["max"]
    )
    return pd.concat([quantities.map(names[bins].set_axis(counts.index)), others]), use


def _quantity_text(quantity: float | pd.Timestamp) -> str:
    return str(quantity.date()) if isinstance(quantity, pd.Timestamp) else f"{quantity:.15g}"


def _list_separator(values: pd.Series) -> str | None:
    if values.str.contains("|", regex=False).any():
        return "|"
    if values.str.fullmatch(r"\[.*\]").all():
        return ","
    # Prose has semicolons too, and so has &amp;.
    parted = values[values.str.contains(";", regex=False) & ~values.str.contains(r"&#?\w+;")]
    if len(parted) >= 0.1 * len(values) and split_lists(parted, ";").str.len().mean() < 25:
        return ";"
    for separator in ";,":
        # In a list the same value turns up first and further on; in "Portland, OR" it does not.
        parts = split_lists(values.drop_duplicates(), separator)
        is_later = parts.index.duplicated()
        recurs = pd.Index(parts[~is_later].unique()).get_indexer(parts[is_later]) >= 0
        if is_later.any() and recurs.mean() >= 0.25:
            return separator
    return None


def split_lists(values: pd.Series, separator: str) -> pd.Series:
    is_printed_list = values.str.fullmatch(r"\[.*\]").all()  # as in ['Action', 'Comedy']
    parts = values.str.split(separator, regex=False).explode().astype("str")
    parts = parts.str.strip(" []'\"" if is_printed_list else None)
    return parts[~is_missing(parts)]


def _commonest_spelling(values: pd.Series) -> pd.Series:
    """Make ``Shoes``, ``shoes`` and ``SHOES.`` one value."""
    spellings = values.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    commonest = spellings.to_series().groupby(folded(spellings.to_series())).transform("first")
    return values.map(commonest).astype("str")


def folded(values: pd.Series) -> pd.Series:
    return values.str.normalize("NFKC").str.casefold().str.rstrip(".")
