"""Which columns hold the parts of a triple, or of a link."""

import re
from dataclasses import replace

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.guess.headers import Expected
from kgrec_dpao.data.guess.layout import Layout, guess_layout
from kgrec_dpao.data.guess.roles import ENTITY, HEAD, ITEM, RELATION, TAIL, Role
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.sources import Source
from kgrec_dpao.data.io.spec import ColumnSpec, TableSpec
from kgrec_dpao.errors import DataError


def guess_triples(source: Source, encoding: str) -> TableSpec:
    """By name, or else in the order head, relation, tail."""
    roles = [HEAD, RELATION, TAIL]
    expected = Expected(roles, needed=3)
    layout = guess_layout(source, expected, encoding)
    is_named = expected.count_in(layout.spec.names) == 3
    if is_named or (layout.spec.header and sum(map(bool, layout.first_row)) > 3):
        names = [layout.require(role) for role in roles]
    else:
        names = _in_order(layout, roles)
    if not (layout.spec.header or layout.is_typed) and _opens_with_header(layout, names):
        notes.chose(f"{source.name}: its first row is taken as a header after all.")
        layout = layout.with_header()
        names = _in_order(layout, roles)
    columns = [ColumnSpec(name=n, role=role.name) for n, role in zip(names, roles, strict=True)]
    return layout.spec.with_columns(_with_id_spaces(columns, layout))


def warn_of_order(spec: TableSpec, triples: pd.DataFrame, name: str) -> None:
    """Some collections run head, tail, relation."""
    n_relations, n_tails = triples["relation"].nunique(), triples["tail"].nunique()
    is_named = RELATION.recognises(spec.name_of("relation"))
    if not is_named and n_relations > n_tails and len(triples) > 2:
        notes.warn(
            f"{name} has more relations than tails. If its columns are not head, relation and "
            "tail in that order, name them in a header."
        )


def guess_links(source: Source, encoding: str) -> TableSpec:
    """By name, or else in the order item, entity."""
    *ids, titles = ITEM.patterns
    roles = [replace(ITEM, patterns=(*ids, "id", titles), remedy=""), ENTITY]
    layout = guess_layout(source, Expected(roles, needed=1), encoding)
    item, entity = (layout.find(role) for role in roles)
    if not (item or entity):
        item, entity = _in_order(layout, roles)
    others = [name for name in layout.spec.names if name not in (item, entity)]
    other = others[0] if len(others) == 1 else None
    return layout.spec.with_columns(
        [
            ColumnSpec(name=item or other or layout.require(roles[0]), role="item"),
            ColumnSpec(name=entity or other or layout.require(ENTITY), role="entity"),
        ]
    )


def _in_order(layout: Layout, roles: list[Role]) -> list[str]:
    names = layout.spec.names
    filled = [name for name, cell in zip(names, layout.first_row, strict=True) if cell]
    if len(filled) < len(roles) <= len(names):
        filled = names[: len(roles)]  # the gap is reported with its line
    if len(filled) != len(roles):
        raise DataError(
            f"{layout.name} starts with {layout.first_row[:8]}, not {len(roles)} columns; give it "
            f"the columns {', '.join(role.name for role in roles)}, in that order or under those "
            "names."
        )
    return filled


def _opens_with_header(layout: Layout, names: list[str]) -> bool:
    """Whether the first relation is a word like ``predicate`` that the next rows do not have."""
    relations = layout.values(names[1])
    is_unique = len(relations) > 1 and (relations == relations.iloc[0]).sum() == 1
    return is_unique and bool(re.fullmatch(RELATION.patterns[0], name_key(relations.iloc[0])))


def _with_id_spaces(columns: list[ColumnSpec], layout: Layout) -> list[ColumnSpec]:
    """Neo4j numbers each id space apart, so movie 1 and genre 1 are two nodes."""
    spaces = {
        column.name: found[1]
        for column in columns
        if (found := re.search(r"_ID\((.+)\)$", column.name))
        and layout.values(column.name).str.isdigit().all()
        and not ITEM.recognises(found[1])
    }
    for name, space in spaces.items():
        notes.chose(f"{layout.name}: the numbers in {name!r} are read as '{space}:1' and so on.")
    return [
        column.but(prefix=f"{spaces[column.name]}:") if column.name in spaces else column
        for column in columns
    ]
