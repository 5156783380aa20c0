"""Cells as text, and the marks that stand for no value."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kgrec_dpao.data.ids import as_text, cell_text

TRUE_MARKS = ("1", "1.0", "true", "t", "yes", "y")
FALSE_MARKS = ("0", "0.0", "false", "f", "no", "n")

SAMPLE_CELLS = 2_000
_CONTAINERS = (list, tuple, set, frozenset, dict, np.ndarray)
_MISSING_MARKS = (
    r"|-+|[–—?.]|na|n/a|n\.a\.|nan|nat|null|none|nil|unknown|missing|undefined|<na>|\\n|\[\]|\{\}"
    r"|#(n/a|[a-z/0]+!|name\?)|\(no .* listed\)|\((blank|none|null|empty|not set)\)"
)


def is_missing(text: pd.Series) -> pd.Series:
    """Which cells hold one of the usual marks for no value."""
    return text.str.lower().str.fullmatch(f"(?:{_MISSING_MARKS})")


def is_true_or_false(text: pd.Series) -> pd.Series:
    return text.str.lower().isin([*TRUE_MARKS, *FALSE_MARKS])


def sampled(cells: pd.Series, size: int = SAMPLE_CELLS) -> pd.Series:
    """Some cells from all over a long column."""
    return cells.iloc[:: max(1, len(cells) // size)]


def cells_as_text(cells: pd.Series) -> pd.Series:
    """Each cell as text. Lists and records become JSON, as they would be in a CSV file."""
    if isinstance(cells.dtype, pd.ArrowDtype) and pa.types.is_nested(cells.dtype.pyarrow_dtype):
        cells = pd.Series(pa.array(cells).to_pylist(), cells.index, dtype=object)
    if cells.dtype == object and pd.api.types.infer_dtype(cells).startswith("mixed"):
        cells = cells.map(
            lambda cell: to_json(cell) if isinstance(cell, _CONTAINERS) else cell_text(cell)
        )
    return as_text(cells)


def to_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, set | frozenset):
            return sorted(other, key=str)
        return other.tolist() if isinstance(other, np.ndarray) else cell_text(other)

    return json.dumps(value, ensure_ascii=False, default=plain)


def key_text(text: pd.Series) -> pd.Series:
    """pandas writes 7 as 7.0 in a column that has a gap."""
    return text.str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def folded(values: pd.Series) -> pd.Series:
    """Each value without its case and its final full stop, and with spaces for underscores."""
    plain = key_text(values).str.normalize("NFKC").str.casefold().str.rstrip(".")
    return plain.str.replace("[ _]+", " ", regex=True)


def commonest_spellings(counts: pd.Series) -> pd.Series:
    """Given how often each spelling occurs, map ``shoes`` and ``SHOES.`` to ``Shoes``."""
    spellings = counts.sort_index().sort_values(ascending=False, kind="stable").index.astype("str")
    return spellings.to_series().groupby(folded(spellings.to_series())).transform("first")
