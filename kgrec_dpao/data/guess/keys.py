"""Which column of a table of items or users holds the ids, and whether it is in long form."""

import re
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.guess.attributes import kind_option
from kgrec_dpao.data.guess.headers import Expected
from kgrec_dpao.data.guess.layout import Layout, guess_layout
from kgrec_dpao.data.guess.roles import (
    DESCRIPTION,
    ITEM,
    PROPERTY,
    ROW_ID,
    TITLE,
    USER,
    VALUE,
    Role,
)
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.sources import Source
from kgrec_dpao.data.io.spec import ATTRIBUTE_ROLES, ColumnSpec, TableSpec
from kgrec_dpao.data.io.table import Table, read_table

_DECLARED_LISTS = {":token_seq": "list: ", ":string[]": "list:;"}  # by RecBole and by Neo4j
_INDEX_NAME = r"unnamed\d+|index|level\d+|row(no|number)?|#"


def guess_keys(
    source: Source,
    of: str,
    kinds: Mapping[str, str],
    known: pd.Index,
    encoding: str,
    skip_bad_rows: bool,
) -> tuple[TableSpec, Table, dict[str, str]]:
    """A spec with the id's role, the cells that it gives, and ``kinds`` by this table's names."""
    role = replace(
        {"item": ITEM, "user": USER}[of], remedy=f"choose with {kind_option(of, kind='id')}"
    )
    roles = [role, ROW_ID, TITLE, *(Role(name, ()).named(name) for name in kinds)]
    # Without known names, the known ids tell a header better than the shape of its cells does.
    layout = guess_layout(source, Expected(roles, needed=1, by_shape=False), encoding)
    table = read_table(source, layout.spec, layout.spec.names, skip_bad_rows)
    is_header_settled = layout.spec.header or layout.is_typed or source.flat
    if not (is_header_settled or _starts_with_data(table, known)):
        layout = layout.with_header()
        table.cells = table.cells.iloc[1:].set_axis(layout.spec.names, axis=1)
    own = {}
    for name, kind in kinds.items():
        wanted = Role("attribute", (), f"correct {option(f'{of}_attrs')}").named(name)
        if wanted.candidates(layout.spec.names) or name.isdecimal():
            own[layout.require(wanted)] = kind
    for name, cell in zip(layout.spec.names, layout.first_row, strict=True):
        ending = next(filter(cell.lower().replace(" ", "_").endswith, _DECLARED_LISTS), None)
        if ending and not (TITLE.recognises(name) or DESCRIPTION.recognises(name)):
            own.setdefault(name, _DECLARED_LISTS[ending])
    given = {kind: name for name, kind in own.items()}
    names = {"id": given.get("id") or _find_ids(layout, table, role, known)}
    free = [name for name in layout.spec.names if name not in own and name != names["id"]]
    for part in (PROPERTY, VALUE):
        names[part.name] = given.get(part.name) or next(iter(part.candidates(free)), "")
    if names["value"] and not names["property"] and table.text(names["id"]).duplicated().any():
        names["property"] = next((n for n in free if name_key(n) in ("name", "type")), "")
    if not all(names.values()):
        names = {"id": names["id"]}
    columns = [ColumnSpec(name=name, role=role) for role, name in names.items()]
    columns += [
        column.ignored("no name of its own")
        for column in layout.spec.columns
        if layout.spec.header
        and column.name not in (*own, *names.values())
        and _is_unnamed(column.name, layout)
    ]
    settled = {column.name: column for column in reversed(_settled(layout, of))}
    columns += [column for name, column in settled.items() if name not in (*own, *names.values())]
    return layout.spec.with_columns(columns), table, own


def _settled(layout: Layout, of: str) -> list[ColumnSpec]:
    """The attributes that the kind of export gives, and the entities of joined tables."""
    columns = [
        column if column.role != "ignore" else column.ignored("it describes no item")
        for column in layout.known
        if of == "item" and column.role in (*ATTRIBUTE_ROLES, "ignore")
    ]
    for join in layout.spec.joins:
        if join.entity and join.entity != join.column:
            columns.append(ColumnSpec(name=join.column, role="ignore", note=f"see {join.entity!r}"))
        if join.entity:
            is_name = join.entity != join.column
            columns.append(ColumnSpec(name=join.entity, role="category", ignore_case=is_name))
    return columns


def _starts_with_data(table: Table, known: pd.Index) -> bool:
    """Whether the first row holds a known id, or a value that its column repeats."""
    cells = pd.DataFrame({name: table.text(name) for name in table.cells})
    first = cells.iloc[0]
    is_repeated = (cells.iloc[1:] == first) & (first != "")
    return bool(first.isin(known).any() or is_repeated.any(axis=None))


def _is_unnamed(name: str, layout: Layout) -> bool:
    is_blank = not layout.first_row[layout.spec.names.index(name)].strip()
    return is_blank or re.fullmatch(_INDEX_NAME, name_key(name)) is not None


def _find_ids(layout: Layout, table: Table, role: Role, known: pd.Index) -> str:
    """The column that holds the most known ids. Its name counts where that leaves a doubt."""
    distinct = {name: table.distinct(name) for name in table.cells}
    hits = {name: int((known.get_indexer(values) >= 0).sum()) for name, values in distinct.items()}
    # Row numbers match numeric ids by chance, so an index comes last, as does a title.
    proper = [name for name in hits if not (_is_unnamed(name, layout) or TITLE.recognises(name))]
    named = [name for name in proper if role.recognises(name) or ROW_ID.recognises(name)]
    best_named = max((hits[name] for name in named), default=0)
    # So do counts and years, so a column without an id's name must be a key, and join far better.
    rivals = [
        name
        for name in hits
        if name not in named
        and not _is_unnamed(name, layout)
        and len(distinct[name]) >= 0.9 * len(table.cells)
        and hits[name] > max(1.5 * best_named, len(known) / 2)
    ]
    pool = rivals or named or list(hits)
    best = [name for name in pool if hits[name] == max(hits[name] for name in pool)]
    if named or any(hits.values()):
        best = [name for name in best if name in proper] or best
    likeliest = role.candidates(best) or ROW_ID.candidates(best) or best
    if not all(table.text(name).equals(table.text(likeliest[0])) for name in likeliest[1:]):
        raise layout.error(role, "has no single recognisable")
    chosen = min(likeliest)
    for other in named:
        joins_as_well = hits[other] >= max(1, 0.9 * hits[chosen])
        if joins_as_well and not table.text(other).equals(table.text(chosen)):
            notes.warn(
                f"{layout.name}: {chosen!r} is taken as the ids, but {other!r} joins the "
                f"interactions about as well; {role.remedy}."
            )
    return chosen
