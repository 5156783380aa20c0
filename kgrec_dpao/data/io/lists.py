"""Cells that hold several values: JSON, lists as other programs print them, or separated text."""

import ast
import csv
import json
import re
import shlex
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa

from kgrec_dpao.data.ids import as_text, cell_text
from kgrec_dpao.data.io.cells import is_missing

# JSON, Python, NumPy, Java and PostgreSQL use brackets; R writes c("a", "b").
_PRINTED = r"""(?s:\[.*\]|\{.*\}|c\(.*\)|\(['"].*\))"""
_NAME_KEYS = ("name", "label", "title", "value", "tag", "id")


def is_printed(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(_PRINTED)


def parse_lists(text: pd.Series, separator: str | None, keep_marks: bool = False) -> pd.Series:
    """A row for each value, under its cell's index. Other cells are split at ``separator``.

    Empty values are left out, and unless ``keep_marks`` so are marks such as NA.

    >>> parse_lists(pd.Series(['["Home, Garden", "caf\\\\u00e9"]', "a|b"]), "|").tolist()
    ['Home, Garden', 'café', 'a', 'b']
    """
    codes, distinct = pd.factorize(text)
    cells = pd.Series(distinct, dtype="str")
    lists = [
        _values(cell) if printed else _split(cell, separator)
        for cell, printed in zip(cells.tolist(), is_printed(cells).tolist(), strict=True)
    ]
    rows = pa.array(lists, pa.large_list(pa.large_string())).take(codes)
    index = text.index.repeat(rows.value_lengths().to_numpy())
    values = as_text(rows.flatten().to_pandas()).set_axis(index)
    is_gap = values == "" if keep_marks else is_missing(values)
    return values[~is_gap.to_numpy()].rename(text.name)


def _split(cell: str, separator: str | None) -> list[str]:
    if separator == "," and "\\," in cell:  # as WooCommerce writes a comma inside a value
        return [part.replace("\\,", ",") for part in re.split(r"(?<!\\),", cell)]
    return cell.split(separator) if separator else [cell]


def _values(cell: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        return list(_leaves(json.loads(cell)))
    inner = cell.removeprefix("c")[1:-1]
    # NumPy prints no commas, and Python would join its neighbouring strings into one.
    if re.fullmatch(r"""\s*(('[^']*'|"[^"]*"|[-\d.]+)(\s+|$))+""", inner):
        with suppress(ValueError):
            return shlex.split(inner)
    with (
        suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return list(_leaves(ast.literal_eval(cell.removeprefix("c"))))
    with suppress(csv.Error):  # as in [a, b] and {a,"b, c"}
        parts = next(csv.reader([" ".join(inner.split())], skipinitialspace=True, escapechar="\\"))
        if not re.search(r"[\[\]{}]", inner):
            return [re.sub("^'(.*)'$", r"\1", part) for part in parts]
    return [cell]


def _leaves(value: Any) -> Iterator[str]:
    """A record gives its name. One without a name gives ``key: value`` for each entry."""
    if isinstance(value, list | tuple | set):
        for inner in value:
            yield from _leaves(inner)
    elif isinstance(value, dict):
        keys = {str(key).lower(): key for key in value}
        if name := next((keys[key] for key in _NAME_KEYS if key in keys), None):
            yield from _leaves(value[name])
        else:
            yield from (f"{key}: {leaf}" for key in value for leaf in _leaves(value[key]))
    elif value is not None:
        yield cell_text(value).encode(errors="replace").decode()  # JSON allows lone surrogates
