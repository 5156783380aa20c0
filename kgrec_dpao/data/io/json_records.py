"""JSON lines, or one JSON array of objects, as a table of text."""

import ast
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

import pandas as pd

from kgrec_dpao.data import limits
from kgrec_dpao.data.io.cells import cells_as_text
from kgrec_dpao.errors import DataError, EmptyTable

_RECORDS_PER_CHUNK = 100_000


def read_records(file: TextIO, name: str) -> pd.DataFrame:
    """A row for each object and a column for each key, indexed by the line on which it starts."""
    records, parts = _records(file, name), []
    keys: set[str] = set()
    while chunk := list(islice(records, _RECORDS_PER_CHUNK)):
        lines, rows = zip(*chunk, strict=True)
        keys.update(*rows)
        limits.check_limit(name, len(keys), limits.MAX_COLUMNS, "columns")
        parts.append(pd.DataFrame(list(rows), list(lines), dtype=object).apply(cells_as_text))
    if not keys:
        raise EmptyTable(f"{name} is empty; check that the export worked.")
    return pd.concat(parts).fillna("")


def _records(file: TextIO, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(file, 1):
        line = line.removeprefix("\ufeff").strip()
        if line.startswith("[") or line == "{":
            yield from _document(line + "\n" + file.read(limits.MAX_DOCUMENT_BYTES), number, name)
        elif line:
            yield from _unwrapped(_line(line, f"{name}, line {number}"), number, name)


def _line(line: str, place: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        try:  # some public dumps print Python's dicts
            return ast.literal_eval(line)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            raise DataError(f"{place}: not valid JSON; correct or remove the line.") from error


def _document(text: str, line: int, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of an array, or objects that are printed over several lines each."""
    decoder, position, is_array = json.JSONDecoder(), 0, text.startswith("[")
    if is_array and not text.rstrip().endswith("]"):
        raise DataError(f"{name} ends before its JSON array does; check that it is complete.")
    text = text.rstrip()[1:-1] if is_array else text
    while position < len(text):
        if text[position] in ", \t\n":
            line, position = line + (text[position] == "\n"), position + 1
            continue
        try:
            record, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{name}, line {line}: not valid JSON; correct it.") from error
        yield from _unwrapped(record, line, name)
        line, position = line + text.count("\n", position, end), end


def _unwrapped(record: Any, line: int, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """An API's page, such as ``{"orders": [...]}``, holds the rows and nothing else."""
    [rows] = record.values() if isinstance(record, dict) and len(record) == 1 else [None]
    for row in rows if isinstance(rows, list) else [record]:
        yield line, _flat(row, f"{name}, line {line}")


def _flat(record: Any, place: str) -> dict[str, Any]:
    """An inner object with an id, or of lists alone, gives columns such as ``user.id``."""
    if not isinstance(record, dict):
        raise DataError(f"{place}: not a JSON object; write each row as one, with named values.")
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and (
            "id" in value or all(isinstance(inner, list) for inner in value.values())
        ):
            flat |= {f"{key}.{inner}": cell for inner, cell in value.items()}
        else:
            flat[str(key)] = value
    return flat
