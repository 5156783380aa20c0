"""Which of the files that a user lists are parts of one table."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from kgrec_dpao.data import notes
from kgrec_dpao.data.guess.headers import Expected, is_data
from kgrec_dpao.data.guess.layout import Layout, stored_layout
from kgrec_dpao.data.guess.roles import BASKET, ITEM, ROW_ID, TIME, TITLE, USER, Role
from kgrec_dpao.data.io.parts import Parts, are_named_alike, partition_keys
from kgrec_dpao.data.io.sources import TableSource, open_source
from kgrec_dpao.errors import KgrecError, UsageError

ANY_TABLE = Expected([USER, ITEM, TIME, BASKET, ROW_ID, TITLE, Role("key", (".+id",))], needed=1)
_NOT_TEXT = r"(?i).*\.(parquet|pq|xls[xm]|jsonl?|ndjson|xml|ttl|nt)(\.\w+)?"


def group_parts(
    sources: list[TableSource], flag: str, encoding_of: Callable[[TableSource], str]
) -> list[TableSource]:
    """Files under the same partition keys are one table, as are those below one header."""
    groups: list[list[TableSource]] = []
    for source in sources:
        if groups and _continues(groups[-1][0], source, flag, encoding_of(source)):
            groups[-1].append(source)
        else:
            groups.append([source])
    return [as_one(group) for group in groups]


def as_one(files: list[TableSource]) -> TableSource:
    if len(files) == 1:
        return files[0]
    paths = tuple(filter(None, map(as_file, files)))
    if len(paths) < len(files):
        raise UsageError("Only files can be the parts of one joined table; give it whole.")
    return Parts(paths)


def as_file(source: TableSource) -> Path | None:
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    return path if path and os.path.isfile(path) else None  # noqa: PTH113


def peek(source: TableSource, flag: str, encoding: str) -> Layout | None:
    """The table's columns and first rows. What is wrong with it is said when it is read."""
    try:
        with notes.muted(), open_source(source, flag) as opened:
            return stored_layout(opened, ANY_TABLE, encoding)
    except KgrecError:
        return None


def _continues(first: TableSource, later: TableSource, flag: str, encoding: str) -> bool:
    one, other = as_file(first), as_file(later)
    if not (one and other):
        return False
    if keys := partition_keys(one).keys():
        return keys == partition_keys(other).keys()
    if re.fullmatch(_NOT_TEXT, other.name):
        return False
    if flag in ("items", "users") and not are_named_alike(one, other):
        return False  # two tables of attributes may be as wide by chance
    rest = peek(other, flag, encoding)
    if not rest or rest.spec.header or not is_data(rest.first_row, rest.sample or [rest.first_row]):
        return False
    head = peek(one, flag, encoding)
    return bool(
        head
        and (head.spec.header or not is_data(head.first_row, head.sample or [head.first_row]))
        and (head.spec.format, head.spec.separator) == ("text", rest.spec.separator)
        and len(head.first_row) == len(rest.first_row)
    )
