"""Interactions, triples and links, from files or DataFrames."""

import re
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.columns import (
    ENTITY,
    HEAD,
    ITEM,
    RATING,
    RELATION,
    TAIL,
    TIME,
    USER,
    Role,
    name_key,
)
from kgrec_dpao.data.headers import Expected
from kgrec_dpao.data.ids import as_ids, as_text
from kgrec_dpao.data.tables import Table, TableSource, open_table
from kgrec_dpao.data.values import is_missing, parse_dates, parse_numbers
from kgrec_dpao.errors import DataError

Column = str | int | None  # a name, or a position from 1

_RDF_ENDING = r"\.(nt|ttl|turtle)(\.\w+)?$"


def read_interactions(
    source: TableSource,
    *,
    user_col: Column = None,
    item_col: Column = None,
    rating_col: Column = None,
    time_col: Column = None,
    with_rating: bool | None = False,
    with_time: bool | None = False,
    date_order: str | None = None,
) -> pd.DataFrame:
    """A table with the columns ``user`` and ``item``, and ``rating`` and ``time`` if asked for.

    Columns are recognised by name unless given. ``with_rating`` and ``with_time`` are ``True`` to
    require that column, and ``None`` to read it if it is there.
    """
    roles = [
        USER.named(user_col),
        ITEM.named(item_col),
        RATING.named(rating_col),
        TIME.named(time_col),
    ]
    with open_table(source, "interactions", Expected(roles, needed=1)) as table:
        if not table.has_header and user_col is None and item_col is None:
            roles = _in_usual_order(table, roles)
        columns = {}
        for role, wanted in zip(roles, (True, True, with_rating, with_time), strict=True):
            if wanted is not False or role.given:
                column = table.require(role) if wanted else table.find(role)
                if column and wanted is not False:
                    columns[role.name] = column
        cells = _read_roles(table, columns)
    interactions = pd.DataFrame({end: table.ids(cells.pop(end), end) for end in ("user", "item")})
    if "rating" in cells:
        interactions["rating"] = _ratings(table, cells["rating"])
    if "time" in cells:
        interactions["time"] = _times(table, cells["time"], date_order)
    return interactions.reset_index(drop=True)


def read_triples(source: TableSource) -> pd.DataFrame:
    """A table with the columns ``head``, ``relation`` and ``tail``, from a table or from RDF."""
    if isinstance(source, str | Path) and re.search(_RDF_ENDING, str(source).lower()):
        from kgrec_dpao.data.rdf import read_rdf  # rdflib is slow to import

        source = read_rdf(Path(source).expanduser())
    roles = [HEAD, RELATION, TAIL]
    expected = Expected(roles, needed=3)
    with open_table(source, "triples", expected) as table:
        is_named = expected.count_in(table.columns) == 3
        if is_named or (table.has_header and len(table.columns) > 3):
            cells = _read_roles(table, {role.name: table.require(role) for role in roles})
        else:
            cells = _read_in_order(table, roles)
    if not table.has_header and _opens_with_header(as_text(cells["relation"])):
        notes.chose(f"{table.place(cells.index[0])} is taken as a header after all.")
        cells = cells.iloc[1:]
    triples = _id_table(table, cells)
    if not is_named and triples["relation"].nunique() > max(10, triples["tail"].nunique()):
        notes.warn(
            f"{table.source} has more relations than tails. If its columns are not head, relation "
            "and tail in that order, name them in a header."
        )
    return triples


def read_links(source: TableSource) -> pd.DataFrame:
    """A table with the columns ``item`` and ``entity``: the name of each item among the triples."""
    roles = [replace(ITEM, remedy=""), ENTITY]
    with open_table(source, "links", Expected(roles, needed=1)) as table:
        item, entity = (table.find(role) for role in roles)
        if not (item or entity):
            cells = _read_in_order(table, roles)
        else:
            others = [column for column in table.columns if column not in (item, entity)]
            other = others[0] if len(others) == 1 else None
            item = item or other or table.require(roles[0])
            cells = _read_roles(
                table, {"item": item, "entity": entity or other or table.require(ENTITY)}
            )
    unlinked = as_text(cells["entity"]) == ""
    notes.dropped(unlinked.sum(), "links without an entity")
    return _id_table(table, cells[~unlinked])


def _opens_with_header(relations: pd.Series) -> bool:
    """Whether the first relation is a word like ``predicate`` that no other row has."""
    first = relations.iloc[0]
    is_unique = (relations == first).sum() == 1 < len(relations)
    return is_unique and bool(re.fullmatch(RELATION.patterns[0], name_key(first)))


def _in_usual_order(table: Table, roles: list[Role]) -> list[Role]:
    """Take the columns as user, item, rating and time, if the first row is plainly data."""
    first, second = (
        [re.sub(r"\d+(\.\d+)?", "0", cell) for cell in row if cell]
        for row in (table.first_row, table.second_row)
    )
    # Numbered alike, as sku-1 above sku-2, which no header is.
    is_data = any("0" in a and a in ("0", b) for a, b in zip_longest(first, second, fillvalue=""))
    if not is_data or first[2:] not in ([], ["0"], ["0", "0"]):
        return roles
    return [
        role.named(position) if role.given is None and position <= len(table.columns) else role
        for position, role in enumerate(roles, 1)
    ]


def _read_roles(table: Table, columns: dict[str, str]) -> pd.DataFrame:
    if len(set(columns.values())) < len(columns):
        raise DataError(f"{table.source}: one column has two roles in {columns}; choose another.")
    if any(role != column for role, column in columns.items()) or not table.is_typed:
        header = "" if table.has_header else " has no header"
        chosen = ", ".join(f"{role} from {column!r}" for role, column in columns.items())
        notes.chose(f"{table.source}{header}: {chosen}.")
    return table.read(list(columns.values())).set_axis(list(columns), axis="columns")


def _read_in_order(table: Table, roles: list[Role]) -> pd.DataFrame:
    names = [role.name for role in roles]
    columns = [name for name, cell in zip(table.columns, table.first_row, strict=True) if cell]
    if len(columns) < len(names) <= len(table.columns):
        columns = table.columns[: len(names)]  # the gap is reported with its line
    if len(columns) != len(names):
        raise DataError(
            f"{table.source} starts with {table.first_row[:8]}, not {len(names)} columns; give it "
            f"the columns {', '.join(names)}, in that order or under those names."
        )
    return _read_roles(table, dict(zip(names, columns, strict=True)))


def _id_table(table: Table, cells: pd.DataFrame) -> pd.DataFrame:
    ids = pd.DataFrame({role: table.ids(cells[role], role) for role in cells})
    return ids.reset_index(drop=True)


def _ratings(table: Table, cells: pd.Series) -> pd.Series:
    text = as_ids(cells)
    spellings = as_text(text.drop_duplicates())
    numbers = parse_numbers(spellings, table)
    _require_all(numbers.notna() | is_missing(spellings), spellings, table, "rating", "a number")
    return text.map(pd.Series(numbers.array, spellings.array)).astype(float)


def _times(table: Table, cells: pd.Series, date_order: str | None) -> pd.Series:
    """Dates, or numbers in any unit: only their order is used."""
    if pd.api.types.is_datetime64_any_dtype(cells):
        times = pd.to_datetime(cells, utc=True).dt.tz_localize(None)
    elif pd.api.types.is_numeric_dtype(cells):
        times = cells
    else:
        cells = as_text(cells)
        if cells.str.fullmatch("[0-9]{1,18}").all():
            return cells.astype("int64[pyarrow]").astype("int64")
        are_numbers = cells.str.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?").mean() > 0.5
        times = (
            parse_numbers(cells, table) if are_numbers else parse_dates(cells, table, date_order)
        )
    _require_all(times.notna(), cells, table, "time", "a date like the others, such as 2024-01-31")
    return times


def _require_all(fits: pd.Series, cells: pd.Series, table: Table, role: str, expected: str) -> None:
    if not fits.all():
        row = fits.idxmin()
        raise table.error(
            row, f"the {role} {str(cells[row])[:60]!r} is not {expected}; correct or remove it"
        )
