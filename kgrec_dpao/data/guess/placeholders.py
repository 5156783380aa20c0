"""Ids that stand for nobody and nothing, such as NULL, (not set), or customer 0."""

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.io.cells import is_missing
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.spec import ColumnSpec
from kgrec_dpao.data.io.table import Table

_NEVER_AN_ID = r"(?i)\((not set|blank|none|null|empty)\)|#[a-z/0]+[!?]?|<na>|\\n"
_GUESTS = ("guest", "anonymous", "anon", "-1")
_ZEROS = ("0", "0.0")


def with_placeholders(column: ColumnSpec, table: Table) -> ColumnSpec:
    """The column with its marks for no id. A word such as "null" is one only among numbered ids."""
    ids = table.distinct(column.name)
    ids = ids[ids != ""]
    is_mark = is_missing(ids) | (ids.str.lower().isin(_GUESTS) & (column.role == "user"))
    if not is_mark.any():
        return column
    is_certain = is_mark & ids.str.fullmatch(_NEVER_AN_ID)
    # R writes NA for a gap, but beside 007 or u7 it may well be somebody's initials.
    if not ids[~is_mark].str.fullmatch(r"(0|[1-9]\d*)(\.0)?").all():
        is_mark &= ids != "NA"
    others = ids[~is_mark]
    if others.empty or not others.str.contains(r"[\d@]").all() or _are_words(others):
        is_mark = is_certain
    return column.but(missing=tuple(sorted({*column.missing, *ids[is_mark]})))


def with_guest_zero(column: ColumnSpec, table: Table, has_baskets: bool) -> ColumnSpec:
    """Shops write 0 for every guest, but it is a real user where ids were renumbered from 0."""
    ids = table.distinct(column.name)
    ids = ids[~ids.isin(["", *column.missing])]
    others = ids[~ids.isin(_ZEROS)]
    if len(others) == len(ids) or len(others) < 2:
        return column
    is_apart = not (pd.to_numeric(others, errors="coerce") < 100).any()
    if not (is_apart or has_baskets or "cust" in name_key(column.name)):
        return column
    counts = table.text(column.name).value_counts()
    zeros = tuple(ids[ids.isin(_ZEROS)])
    n_zero, n_next = counts[list(zeros)].sum(), counts[others].max()
    said = f"{table.name}: the user 0 in {column.name!r} has more rows than any other"
    if n_zero > n_next and (is_apart or n_zero >= 3 * n_next):
        notes.chose(f"{said}, and is taken for guests. {option('guest_id', 'none')} keeps it.")
        return column.but(missing=(*column.missing, *zeros))
    if n_zero > n_next:
        notes.warn(
            f"{said}, and may stand for guests. If so, pass {option('guest_id', 0)}; if not, "
            f"{option('guest_id', 'none')}."
        )
    return column


def _are_words(ids: pd.Series) -> bool:
    """Where 7 and 007 are two ids, they are no numbers."""
    numbers = pd.to_numeric(ids[ids.str.len() < 15], errors="coerce")
    return bool(numbers.dropna().duplicated().any())
