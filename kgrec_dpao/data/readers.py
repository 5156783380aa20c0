"""Interactions, triples and links, from files or DataFrames."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.columns import (
    ENTITY,
    EVENT,
    HEAD,
    ITEM,
    RATING,
    RELATION,
    TAIL,
    TIME,
    USER,
    WEIGHT,
    Role,
    name_key,
)
from kgrec_dpao.data.headers import Expected, is_data
from kgrec_dpao.data.ids import as_ids, as_text
from kgrec_dpao.data.tables import Table, TableSource, open_table
from kgrec_dpao.data.values import (
    is_clock,
    is_date,
    is_missing,
    parse_clocks,
    parse_dates,
    parse_numbers,
)
from kgrec_dpao.errors import DataError

Column = str | int | None  # a name, or a position from 1

_RDF_ENDING = r"\.(nt|n3|ttl|turtle)(\.\w+)?$"


def read_interactions(
    source: TableSource,
    *,
    user_col: Column = None,
    item_col: Column = None,
    rating_col: Column = None,
    time_col: Column = None,
    event_col: Column = None,
    weight_col: Column = None,
    with_event: bool | None = False,
    with_weight: bool | None = False,
    with_rating: bool | None = False,
    with_time: bool | None = False,
    date_order: str | None = None,
    encoding: str = "utf-8",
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
    with open_table(source, "interactions", Expected(roles, needed=1), encoding) as table:
        if not table.has_header and user_col is None and item_col is None:
            roles = _in_usual_order(table, roles)
        columns = {}
        if with_time is not False and (parted := _date_and_clock(table, roles[3])):
            roles[3], columns["time of day"] = TIME.named(parted[0]), parted[1]
        for role, wanted in zip(roles, (True, True, with_rating, with_time), strict=True):
            if wanted is not False or role.given:
                column = table.require(role) if wanted else table.find(role)
                if column and wanted is not False:
                    columns[role.name] = column
        for role, wanted in (
            (EVENT.named(event_col), with_event),
            (WEIGHT.named(weight_col), with_weight),
        ):
            if wanted is not False or role.given:
                column = table.require(role) if wanted else table.find(role)
                if column and column not in columns.values():
                    columns[role.name] = column
        cells = _read_roles(table, columns)
    interactions = pd.DataFrame({end: table.ids(cells.pop(end), end) for end in ("user", "item")})
    needed = {"rating": with_rating or rating_col, "time": with_time or time_col}
    for name in ("rating", "time", "weight"):
        try:
            if name == "time" and name in cells:
                interactions[name] = _times(table, cells[name], date_order)
            elif name in cells:
                interactions[name] = _ratings(table, cells[name])
        except DataError as error:
            if needed.get(name, weight_col):
                raise
            notes.warn(f"The {name} column is left out. {error}")
    if "event" in cells:
        interactions["event"] = as_ids(cells["event"])
    if "time of day" in cells and pd.api.types.is_datetime64_any_dtype(interactions.get("time")):
        clocks = parse_clocks(as_text(cells["time of day"]))
        _require_all(clocks.notna(), cells["time of day"], table, "time", "one such as 17:30")
        interactions["time"] = interactions["time"].dt.normalize() + clocks
    return interactions.reset_index(drop=True)


def read_triples(source: TableSource, *, encoding: str = "utf-8") -> pd.DataFrame:
    """A table with the columns ``head``, ``relation`` and ``tail``, from a table or from RDF."""
    if isinstance(source, str | Path) and re.search(_RDF_ENDING, str(source).lower()):
        from kgrec_dpao.data.rdf import read_rdf  # rdflib is slow to import

        source = read_rdf(Path(source).expanduser())
    roles = [HEAD, RELATION, TAIL]
    expected = Expected(roles, needed=3)
    with open_table(source, "triples", expected, encoding) as table:
        is_named = expected.count_in(table.columns) == 3
        if is_named or (table.has_header and sum(map(bool, table.first_row)) > 3):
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


def read_links(source: TableSource, *, encoding: str = "utf-8") -> pd.DataFrame:
    """A table with the columns ``item`` and ``entity``: the name of each item among the triples."""
    *ids, titles = ITEM.patterns
    roles = [replace(ITEM, patterns=(*ids, "id", titles), remedy=""), ENTITY]
    with open_table(source, "links", Expected(roles, needed=1), encoding) as table:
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
    """Take the columns as user, item, and then a rating and a time, if the first row is data."""
    if table.is_typed:
        first = table.sample[0] if table.sample else []
    elif is_data(table.first_row, table.sample):
        first = table.first_row
    else:
        return roles
    cells = pd.Series(first, range(1, len(first) + 1), dtype="str")
    cells = cells[cells != ""]
    rest = cells.iloc[2:]
    is_time = is_date(rest) | rest.str.fullmatch(r"\d{9,}(\.\d+)?")
    ratings, times = list(rest.index[~is_time]), list(rest.index[is_time])
    if len(ratings) == 2 and not times:
        times = [ratings.pop()]
    are_numbers = rest[~is_time].str.fullmatch(r"[-+]?\d+([.,]\d+)?").all()
    are_ids = len(cells) > 1 and not is_date(cells.iloc[:2]).any()
    if not are_ids or len(ratings) > 1 or len(times) > 1 or not are_numbers:
        return roles
    positions = [*cells.index[:2], *(ratings or [None]), *(times or [None])]
    return [
        role if role.given else role.named(position)
        for role, position in zip(roles, positions, strict=True)
    ]


def _date_and_clock(table: Table, role: Role) -> tuple[str, str] | None:
    """Columns such as ``Order Date`` and ``Order Time``, which hold one moment between them."""
    by_key = {name_key(column): column for column in table.columns}
    for clock, cell in zip(table.columns, table.sample[0] if table.sample else (), strict=False):
        date = by_key.get(name_key(clock).replace("time", "date"), clock)
        is_chosen = date in role.candidates(table.columns)
        if date != clock and is_chosen and is_clock(pd.Series([cell])).all():
            return date, clock
    return None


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
    if pd.api.types.is_bool_dtype(cells):
        return cells.astype(float)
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
