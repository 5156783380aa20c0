"""A feed in XML, such as Google Merchant's RSS or Atom, as a table of text."""

from collections import deque
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import pandas as pd

from kgrec_dpao.data import limits
from kgrec_dpao.data.io.cells import cells_as_text
from kgrec_dpao.errors import DataError, EmptyTable

_ROW_TAGS = ("item", "entry", "product", "offer", "row", "record")


def read_xml(path: Path, name: str) -> pd.DataFrame:
    """A row for each ``item`` or other repeated element, and a column for each of its children.

    A document that declares entities is refused: they can expand without bound, or name a file.
    """
    import xmltodict

    limits.check_limit(name, path.stat().st_size, limits.MAX_DOCUMENT_BYTES, "bytes")
    try:
        with path.open("rb") as file:
            tree = xmltodict.parse(
                file, attr_prefix="", postprocessor=_plain, disable_entities=True
            )
        rows = _rows(tree)
        limits.check_limit(name, len(set().union(*rows)), limits.MAX_COLUMNS, "columns")
        frame = pd.DataFrame(rows, dtype=object).map(_without_repeats).apply(cells_as_text)
    except DataError:
        raise
    except (ExpatError, LookupError, ValueError, RecursionError) as error:
        raise DataError(
            f"{name} is not readable XML ({error}); export it in UTF-8 and without a DOCTYPE."
        ) from error
    if frame.empty:
        raise EmptyTable(f"{name} has no rows of data; check that the export worked.")
    return frame


def _plain(_: object, key: str, value: Any) -> tuple[str, Any] | None:
    """``g:price`` is ``price``, and an element with attributes is its text."""
    if key.startswith("xmlns"):
        return None
    return key.rpartition(":")[2], value.get("#text", value) if isinstance(value, dict) else value


def _rows(tree: dict[str, Any]) -> list[dict[str, Any]]:
    """The outermost elements that are named like rows; without any, those that repeat most."""
    queue = deque(tree.items())
    repeated: list[dict[str, Any]] = []
    while queue:
        tag, value = queue.popleft()
        records = [
            r for r in (value if isinstance(value, list) else [value]) if isinstance(r, dict)
        ]
        if records and tag.lower() in _ROW_TAGS:
            return records
        if len(records) == 1:
            queue.extend(records[0].items())
        else:
            repeated = max(repeated, records, key=len)
    return repeated


def _without_repeats(cell: Any) -> Any:
    """RSS's ``title`` and Google's ``g:title`` say the same."""
    return cell[0] if isinstance(cell, list) and cell.count(cell[0]) == len(cell) else cell
