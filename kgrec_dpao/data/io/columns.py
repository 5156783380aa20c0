"""The names of a table's columns."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

# RecBole writes user_id:token, and Neo4j writes :START_ID(Movie) and year:int.
_TYPE_SUFFIX = (
    r"(?i::(token|float)([_ ]seq)?)$|(?<=\w):(ID(\(.*\))?|(string|int|long|double|boolean)(\[\])?)$"
)


def column_name(cell: str) -> str:
    """A header cell without its spaces and without a type, as in ``user_id:token``."""
    return re.sub(_TYPE_SUFFIX, "", " ".join(cell.split()))


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What is left of a name without case and punctuation: ``User-ID`` is ``userid``."""
    folded = unicodedata.normalize("NFC", column_name(name)).casefold()
    folded = re.sub(r"^.*:(start_id|end_id|type)(\(.*\))?$", r"\1", folded)  # Neo4j's roles
    return re.sub(r"[\W_]", "", folded) or folded


def distinct_names(header: Iterable[str]) -> list[str]:
    """A name for each header cell. A missing or repeated one is told apart by its position.

    >>> distinct_names(["item", "", "item"])
    ['item', 'column 2', 'item 3']
    """
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = column_name(cell)
        while not name or name in names:
            name = f"{name or 'column'} {position}"
        names[name] = None
    return list(names)
