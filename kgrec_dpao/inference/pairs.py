"""Reading the pairs of users and items that are to be scored."""

import os
from collections.abc import Iterable, Sized
from typing import TypeAlias

import pandas as pd

from kgrec_dpao.errors import EmptyTable, UsageError, needing_packages
from kgrec_dpao.inference.ids import as_id

Column: TypeAlias = str | int | None
PairSource: TypeAlias = pd.DataFrame | str | os.PathLike[str] | Iterable[tuple[str, str]]


def read_pairs(
    pairs: PairSource, user_col: Column = None, item_col: Column = None, encoding: str = "utf-8"
) -> pd.DataFrame:
    """The columns user and item. Unlike a log's reader, this keeps a row that lacks an id.

    A DataFrame keeps its index, so that the scores can be assigned to it.
    """
    if not isinstance(pairs, pd.DataFrame | str | os.PathLike):
        return _as_table(list(pairs))
    if not isinstance(pairs, pd.DataFrame):
        return _read(pairs, user_col, item_col, encoding).reset_index(drop=True)
    # A row of nothing but gaps does not reach the table, whose rows are numbered from 1.
    rows = _read(pairs, user_col, item_col, encoding) if len(pairs) else _no_pairs()
    return rows.reindex(range(1, len(pairs) + 1), fill_value="").set_axis(pairs.index)


def _read(
    source: pd.DataFrame | str | os.PathLike[str], user: Column, item: Column, encoding: str
) -> pd.DataFrame:
    with needing_packages("Reading a table"):
        from kgrec_dpao.data.guess.headers import Expected
        from kgrec_dpao.data.guess.layout import guess_layout
        from kgrec_dpao.data.guess.log import guess_roles
        from kgrec_dpao.data.guess.roles import ITEM, RATING, TIME, USER
        from kgrec_dpao.data.ids import as_text
        from kgrec_dpao.data.io.table import read_table
        from kgrec_dpao.data.tables import Reading, report_columns

    roles = {"user": USER.named(user), "item": ITEM.named(item), "rating": RATING, "time": TIME}
    for opened, _, codec in Reading(encoding).each("pairs", source):
        try:
            layout = guess_layout(opened, Expected([*roles.values()], needed=1), codec)
            spec = guess_roles(layout, roles, {})
            names = {role: spec.name_of(role) for role in ("user", "item")}
            table = read_table(opened, spec, [*names.values()])
        except EmptyTable:
            return _no_pairs()
        report_columns(table.name, spec, (*names,))
    return pd.DataFrame({role: as_text(table.text(name)) for role, name in names.items()})


def _as_table(pairs: list[tuple[str, str]]) -> pd.DataFrame:
    for pair in pairs:
        if isinstance(pair, str) or not isinstance(pair, Sized) or len(pair) != 2:
            raise UsageError(f"Give each pair as (user, item), not as {pair!r}.")
    return pd.DataFrame(
        [[*map(as_id, pair)] for pair in pairs], columns=["user", "item"], dtype="str"
    )


def _no_pairs() -> pd.DataFrame:
    return pd.DataFrame({"user": [], "item": []}, dtype="str")
