"""Columns of ids as categoricals of text, whose codes follow the order of the text."""

from collections.abc import Iterable
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd

_FEW_CELLS = 1000  # Python looks at as many in less time than pandas takes to begin


def cell_text(value: object) -> str:
    """A typed cell as a person reads it: 7.0 is ``7``, a list is ``a|b``, a gap is empty."""
    if isinstance(value, list | tuple | set | np.ndarray):
        return "|".join(map(cell_text, value))
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, Decimal):  # 7.000 and 0E-9 are how a database scales 7 and 0
        text = f"{value:f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_text(values: pd.Series) -> pd.Series:
    """Each cell as text, without the spaces around it and with its accents composed."""
    if len(values) <= _FEW_CELLS and values.dtype == "str" and all(map(_is_plain, values.tolist())):
        return values.copy()
    if isinstance(values.dtype, pd.CategoricalDtype):
        names = as_text(pd.Series(values.cat.categories)).array
        return pd.Series(names.take(codes_of(values), allow_fill=True, fill_value=""), values.index)
    if values.dtype.kind == "f":  # prices recur, and each is spelled only once
        codes, distinct = pd.factorize(values)
        names = pd.array([*map(cell_text, distinct.astype(object))], dtype="str")
        return pd.Series(
            names.take(codes, allow_fill=True, fill_value=""), values.index, name=values.name
        )
    kind = pd.api.types.infer_dtype(values)
    if kind in ("string", "integer"):
        text = values.astype("str").fillna("")
    elif values.dtype.kind == "M":  # a database's infinity is past any year, and so a gap
        text = values.where(values.dt.year.between(1, 9999)).map(cell_text).astype("str")
    elif kind == "bytes" and not all(map(_is_text, values.dropna())):
        text = values.astype(object).map(_binary_text, na_action="ignore").fillna("").astype("str")
    else:
        text = values.astype(object).map(cell_text).astype("str")
    text = text.str.strip().str.rstrip("\0")  # fixed-width exports pad with NUL
    accented = ~text.str.isascii()
    if accented.any():
        text[accented] = text[accented].str.normalize("NFC").array
    return text


def _is_plain(cell: object) -> bool:
    return isinstance(cell, str) and cell.isascii() and cell == cell.strip() and "\0" not in cell


def _is_text(value: bytes) -> bool:
    text = value.rstrip(b"\0").decode(errors="replace")
    return "\ufffd" not in text and "".join(text.split()).isprintable()


def _binary_text(value: bytes) -> str:
    """As databases print them: sixteen bytes are a UUID, and others hexadecimal."""
    return str(UUID(bytes=value)) if len(value) == 16 else value.hex()


def as_ids(values: pd.Series) -> pd.Series:
    """``values`` as a categorical whose categories are the sorted distinct texts in use."""
    if isinstance(values.dtype, pd.CategoricalDtype) and _are_ids(values):
        codes, ids = values.cat.codes.to_numpy(), values.cat.categories
        in_use = np.bincount(codes, minlength=len(ids)) > 0
        if in_use.all() and not values.cat.ordered:
            return values.rename(None)
        codes = (np.cumsum(in_use, dtype=np.int32) - 1)[codes]
        return pd.Series(pd.Categorical.from_codes(codes, ids[in_use]), index=values.index)
    if values.dtype == object:
        values = as_text(values)  # its cells may be unhashable
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    # Cleaning only the distinct values is what makes long columns cheap.
    order, ids = pd.factorize(as_text(pd.Series(distinct)), sort=True)
    return pd.Series(pd.Categorical.from_codes(order[codes], ids), index=values.index)


def _are_ids(values: pd.Series) -> bool:
    """Whether the categories are clean, sorted text already, as after an earlier ``as_ids``."""
    ids = pd.Series(values.cat.categories)
    if ids.dtype != "str" or values.hasnans:
        return False
    return bool((ids.array[:-1] < ids.array[1:]).all()) and as_text(ids).equals(ids)


def codes_of(ids: pd.Series) -> np.ndarray:
    return ids.cat.codes.to_numpy(dtype=np.int64)


def distinct_ids(columns: Iterable[pd.Series | pd.Index]) -> pd.Index:
    """The sorted ids that occur in any of ``columns``."""
    found = pd.Index([], dtype="str")
    for column in columns:
        found = found.union(as_ids(pd.Series(column)).cat.categories)
    return found.sort_values()


def positions_in(index: pd.Index, ids: pd.Series) -> np.ndarray:
    """The position of each id in ``index``, or -1."""
    ids = as_ids(ids)
    return index.get_indexer(ids.cat.categories)[codes_of(ids)]
