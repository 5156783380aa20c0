"""Reading the items of ``--only-from`` and ``--never-from``."""

from pathlib import Path

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.relations import open_sheet
from kgrec_dpao.data.guess.roles import USER
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.errors import DataError, EmptyTable
from kgrec_dpao.graph.ckg import CKG


def read_filter(path: Path, ckg: CKG, encoding: str) -> list[str] | dict[str, list[str]]:
    """The table's items; or each user's, if it has a column of users."""
    try:
        sheet = open_sheet(path, "item", None, [*ckg.items], encoding)
    except EmptyTable:
        return []
    items, user_columns = as_text(sheet.ids), USER.candidates(list(sheet.columns))[:1]
    if unused := [name for name in sheet.columns if name not in user_columns]:
        notes.warn(
            f"{path}: every row's item counts, whatever {', '.join(map(repr, unused[:5]))} "
            "says. Remove the rows that should not count."
        )
    if not user_columns:
        return items.tolist()
    users = as_text(sheet.columns[user_columns[0]]).reindex(items.index)
    if count := users.isna().sum():
        raise DataError(f"{path}: {count:,} rows have no user; fill them in, or remove them.")
    return items.groupby(users, sort=False).agg(list).to_dict()
