"""The shape of a table, and the roles of its columns where it is an export that we know."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import pandas as pd
import yaml
from pydantic import BaseModel

from kgrec_dpao.data.guess.roles import BASKET, ITEM, ROW_ID, STATUS, TIME, TITLE, USER, Role
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.shapes import records_in
from kgrec_dpao.data.io.spec import ColumnSpec, FamilySpec, RecordsSpec, TableSpec

_LINES = r".*(items|products|lines|skus|articles|contents)|cart|basket"


class Export(BaseModel):
    """An entry of ``exports.yaml``."""

    name: str
    recognised_by: tuple[str, ...]
    family: FamilySpec | None = None
    columns: tuple[ColumnSpec, ...]


def known_export(names: Sequence[str]) -> Export | None:
    """The export that has these columns, with its patterns replaced by their names."""

    def matching(patterns: Iterable[str]) -> tuple[str, ...]:
        return tuple(n for p in patterns for n in names if re.fullmatch(p, name_key(n)))

    for export in _exports():
        if all(matching([pattern]) for pattern in export.recognised_by):
            family = export.family and FamilySpec(
                parent=matching([export.family.parent])[0],
                names={matching([name])[0]: mark for name, mark in export.family.names.items()},
                inherited=matching(export.family.inherited),
                references=matching(export.family.references),
            )
            columns = tuple(
                column.but(name=name, ignore_case=column.role == "category")
                for column in export.columns
                for name in matching([column.name])
            )
            return export.model_copy(update={"family": family, "columns": columns})
    return None


def guess_records(sample: pd.DataFrame, item: Role) -> RecordsSpec | None:
    """The column of a log whose arrays of records hold the items, as in GA4's ``items``."""
    named, is_plain = name_key((item.given or "").rpartition(".")[0]), item.candidates([*sample])
    for name, cells in sample.items():
        arrays = [records_in(cell) for cell in cells if cell.startswith("[")]
        fields = [str(field) for array in arrays for record in array or () for field in record]
        is_lines = re.fullmatch(_LINES, name_key(name)) is not None
        is_chosen = name in is_plain or name_key(name) == named
        has_item = bool(item.candidates(fields)) or (is_lines and not item.given)
        if not fields:  # the first rows may all be page views
            is_chosen, has_item = False, is_lines and bool(arrays) and None not in arrays
        if is_chosen or (has_item and not is_plain):
            return RecordsSpec(column=name)
    return None


def item_among_records(spec: TableSpec) -> list[ColumnSpec]:
    """The field that names a record's item: a code if there is one, since titles repeat."""
    fields = spec.records.fields if spec.records else {}
    codes = Role("item", (*ITEM.patterns[:-1], *ROW_ID.patterns, *TITLE.patterns))
    return [ColumnSpec(name=fields[name], role="item") for name in codes.candidates([*fields])[:1]]


def guess_continued_orders(sample: pd.DataFrame) -> FamilySpec | None:
    """Order lines of which only an order's first has the customer, the time or the status."""
    orders = Role("order", BASKET.patterns[:1]).candidates([*sample])
    if not orders:
        return None
    order = sample[orders[0]]
    is_further = (order == "") | (order == order.shift())
    inherited = tuple(
        name
        for name, cells in sample.items()
        if any(role.recognises(name) for role in (USER, TIME, STATUS))
        and (cells[is_further] == "").all()
        and (cells[~is_further] != "").mean() > 0.5
    )
    if not (is_further.any() and inherited):
        return None
    return FamilySpec(parent=orders[0], names={orders[0]: ""}, inherited=inherited)


@cache
def _exports() -> list[Export]:
    text = Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")
    return [Export(**entry) for entry in yaml.safe_load(text)]
