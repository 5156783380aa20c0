"""The tables that a request names: pairs to be scored, and items to keep or to leave out."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sized
from pathlib import Path
from typing import Literal, TypeAlias

import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError, EmptyTable, UsageError, needing_packages
from kgrec_dpao.inference.ids import as_id, unescaped

Column: TypeAlias = str | int | None
PairSource: TypeAlias = pd.DataFrame | str | os.PathLike[str] | Iterable[tuple[str, str]]
_DECIDING = (
    r"stock|avail|invent|onhand|quantity|qty|active|enabled|visible|hidden|publish|status|state$"
    r"|sold|discontinu|delet|eligible|allow|block|banned|exclu|inclu"
    r"|consent|subscri|opt(ed)?(in|out)"
)
_SAYS_NO = r"0|0\.0+|-\d.*|f|false|no?|off|(out.of.stock|sold.out|unavailable|inactive|disabled)"
_SAYS_YES = r"1|1\.0+|t|true|y|yes|on"


def read_filter(
    path: Path, items: Vocabulary, keeps: bool, encoding: str, of: Literal["item", "user"] = "item"
) -> list[str] | dict[str, list[str]]:
    """The table's items; or each user's, if it has a column of users. Every row counts.

    For an audience, the "items" are ``of`` users.
    """
    from kgrec_dpao.data.attributes.relations import open_sheet  # needs Arrow
    from kgrec_dpao.data.guess.roles import USER

    try:
        sheet = open_sheet(path, of, None, [*items], encoding)
    except EmptyTable:
        return []
    ids, user_columns = as_text(sheet.ids), USER.candidates(list(sheet.columns))[: of == "item"]
    for name in sheet.columns.keys() - user_columns:
        if _seems_to_decide(name, sheet.columns[name].reindex(ids.index, fill_value=""), keeps):
            raise DataError(
                f"{path}: {name!r} seems to say which rows count, but every row's {of} would be "
                f"{'kept' if keeps else 'left out'}. Remove the other rows, or that column."
            )
        notes.chose(f"{path}: {name!r} is ignored.")
    if not user_columns:
        return ids.tolist()
    users = as_text(sheet.columns[user_columns[0]]).reindex(ids.index)
    if count := users.isna().sum():
        raise DataError(f"{path}: {count:,} rows have no user; fill them in, or remove them.")
    return ids.groupby(users.map(unescaped), sort=False).agg(list).to_dict()


def _seems_to_decide(name: str, cells: pd.Series, keeps: bool) -> bool:
    """A column of yes and no, or one such as a stock or a status, that sets some rows apart."""
    cells = cells.str.lower()
    says_no, is_empty = cells.str.fullmatch(_SAYS_NO), cells == ""
    is_named = re.search(_DECIDING, re.sub(r"[\W_]", "", name.lower()))
    if is_empty.all() or not (
        is_named or (says_no | is_empty | cells.str.fullmatch(_SAYS_YES)).all()
    ):
        return False
    verdicts = cells.mask(cells.str.fullmatch(r"[\d.,]+"), "some").mask(says_no, "no")
    return bool(verdicts.nunique() > 1 or (keeps and says_no.all()))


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


def read_impressions(path: Path, encoding: str) -> dict[str, dict[str, int]]:
    """Each user's number of rows with each item."""
    by_user = read_pairs(path, encoding=encoding).groupby("user")["item"]
    return {user: Counter(items) for user, items in by_user}


def _read(
    source: pd.DataFrame | str | os.PathLike[str], user: Column, item: Column, encoding: str
) -> pd.DataFrame:
    with needing_packages("Reading a table"):
        from kgrec_dpao.data.guess.headers import Expected
        from kgrec_dpao.data.guess.layout import guess_layout
        from kgrec_dpao.data.guess.log import guess_roles
        from kgrec_dpao.data.guess.roles import ITEM, RATING, TIME, USER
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
    rows = pd.DataFrame({role: as_text(table.text(name)) for role, name in names.items()})
    return rows.map(unescaped).astype("str") if spec.format == "text" else rows


def _as_table(pairs: list[tuple[str, str]]) -> pd.DataFrame:
    for pair in pairs:
        if isinstance(pair, str) or not isinstance(pair, Sized) or len(pair) != 2:
            raise UsageError(f"Give each pair as (user, item), not as {pair!r}.")
    return pd.DataFrame(
        [[*map(as_id, pair)] for pair in pairs], columns=["user", "item"], dtype="str"
    )


def _no_pairs() -> pd.DataFrame:
    return pd.DataFrame({"user": [], "item": []}, dtype="str")
