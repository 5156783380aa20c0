"""A table of items or users, as columns of filled cells. Long form gives one for each property."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from kgrec_dpao.data import limits, notes
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.data.io.cells import is_missing
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.lists import parse_lists
from kgrec_dpao.data.io.shapes import rows_by_name
from kgrec_dpao.data.io.spec import ColumnSpec, FamilySpec, TableSpec
from kgrec_dpao.data.io.table import Table

# What \s matches. Spelled out, since pandas leaves Arrow's quick matcher for a pattern with \s.
_SPACES = f"[{''.join(filter(str.isspace, map(chr, range(0x3001))))}]+"


@dataclass(frozen=True)
class Sheet:
    """The ids of a table, and the cells that may describe them."""

    table: Table
    spec: TableSpec
    ids: pd.Series  # by row
    columns: dict[str, pd.Series]  # the cells that are filled, by row
    kinds: dict[str, str] = field(default_factory=dict)  # as given, and the column of titles

    @property
    def is_log(self) -> bool:
        """Whether it is a log of interactions that describes its items too."""
        return self.spec.column("id") is None

    @property
    def id_column(self) -> str:
        return self.spec.name_of("item" if self.is_log else "id")

    def role_of(self, name: str) -> ColumnSpec | None:
        """How the column or property ``name`` is used."""
        return next(
            (c for c in (*self.spec.properties, *self.spec.columns) if c.name == name), None
        )

    def without(self, ids: pd.Index) -> "Sheet":
        """Without the cells that describe ``ids``."""
        rows = self.ids.index[self.ids.isin(ids)]
        columns = {name: cells[~cells.index.isin(rows)] for name, cells in self.columns.items()}
        return replace(self, columns=columns)

    def with_roles(self, columns: Iterable[ColumnSpec]) -> "Sheet":
        columns, names = list(columns), set(self.spec.names)
        properties = tuple(column for column in columns if column.name not in names)
        return replace(self, spec=self.spec.with_columns(columns).but(properties=properties))


def make_sheet(
    table: Table, spec: TableSpec, of: str, names: Iterable[str], known: pd.Index
) -> Sheet:
    """The ids, the columns ``names``, and the properties of a table in long form."""
    if spec.family:
        table.cells = _variants(table, spec.family, spec.name_of("id"), known)
    ids = as_text(table.ids(spec.required("id"), of=of)[of])
    columns = {name: filled(table.text(name)) for name in names}
    if spec.column("property"):
        values = filled(table.text(spec.name_of("value")))
        properties = table.text(spec.name_of("property"))[values.index]
        table.reject(properties == "", "the property is empty", "without a property")
        limits.check_limit(table.name, properties.nunique(), limits.MAX_COLUMNS, "properties")
        for name, cells in values.groupby(properties):
            own = f"{name} property" if name in spec.names else name
            columns |= {own: cells.rename(own)} if name else {}
    return Sheet(table, spec, ids, columns)


def _variants(table: Table, family: FamilySpec, id_column: str, known: pd.Index) -> pd.DataFrame:
    """The rows of what can be bought, which name each other by their ids."""
    cells, ids = table.cells, table.text(id_column)
    rows = rows_by_name(cells, family)
    id_of = pd.Series(ids.array[rows], rows.index)
    is_parent = np.zeros(len(cells), dtype=bool)
    if family.parent not in family.names:
        is_parent[rows[rows.index.isin(table.text(family.parent))]] = True
        is_parent &= ~ids.isin(known).to_numpy()
    for column in family.references:
        named = parse_lists(table.text(column), ",")
        named = named.map(id_of[id_of != ""]).fillna(named).astype("str")
        listed = named.groupby(level=0).agg(",".join).reindex(cells.index, fill_value="")
        cells = cells.assign(**{column: listed})
    notes.dropped(is_parent.sum(), "products that are sold only as their variants")
    notes.dropped(
        (ids[~is_parent] == "").sum(), f"rows without {id_column!r}, as of further images"
    )
    return cells[~is_parent & (ids != "")]


def filled(text: pd.Series) -> pd.Series:
    """The cells that hold a value, each on one line."""
    return text[~is_missing(text)].str.replace(_SPACES, " ", regex=True)


def same_columns(sheets: Sequence[Sheet]) -> list[dict[int, str]]:
    """For each column of any sheet, its name in each of the sheets that have it, by position."""
    groups: dict[tuple[str, str], dict[int, str]] = {}
    for n, sheet in enumerate(sheets):
        for name in sheet.columns:
            key = name_key(name)
            is_second = n in groups.get((key, ""), ())  # as with "Tag" and "tag" in one table
            groups.setdefault((key, name * is_second), {})[n] = name
    return list(groups.values())
