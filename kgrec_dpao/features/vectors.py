"""Reading the user's own vectors for items, such as image embeddings."""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.data.guess.headers import Expected
from kgrec_dpao.data.guess.layout import guess_layout
from kgrec_dpao.data.guess.roles import ITEM, ROW_ID
from kgrec_dpao.data.ids import as_text
from kgrec_dpao.data.io.table import read_table
from kgrec_dpao.data.tables import Reading, TableSource
from kgrec_dpao.errors import DataError
from kgrec_dpao.features.encoder import ItemVectors
from kgrec_dpao.storage import read_arrays

VectorSource: TypeAlias = TableSource | np.ndarray | Mapping[Any, Any] | pd.Series


def read_vectors(source: VectorSource, table_ids: pd.Series | None = None) -> ItemVectors:
    """Vectors by id. An array without ids follows the rows of the items table, ``table_ids``.

    >>> read_vectors({7: [1, 2], "hat": [3, 4]}).of(pd.Index(["hat", "x"])).tolist()
    [[3.0, 4.0], [0.0, 0.0]]
    """
    ids, rows = _ids_and_rows(source)
    try:
        values = np.asarray(rows, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise DataError(f"A vector needs numbers, as many for each item ({error}).") from error
    if values.ndim != 2 or not values.size:
        raise DataError(f"Item vectors need a row for each item, not shape {values.shape}.")
    if ids is None and (ids := table_ids) is None:
        raise DataError(
            "The item vectors have no ids, so their rows must be those of the items table; give "
            "that table, or a column of ids with the vectors."
        )
    if len(ids) != len(values):
        raise DataError(
            f"The item vectors have {len(values):,} rows for {len(ids):,} ids; give one for each."
        )
    names = pd.Index(as_text(pd.Series(ids)))
    is_blank = np.isnan(values).all(axis=1)
    notes.dropped(is_blank.sum(), "empty rows of the item vectors")
    if len(bad := names[~np.isfinite(values).all(axis=1) & ~is_blank]):
        raise DataError(f"The vector of {bad[0]!r} holds a gap or an infinity; correct it.")
    names, values = names[~is_blank], values[~is_blank]
    found = ItemVectors(names.unique(), values[~names.duplicated()])
    if len(found.ids) < len(names) and len(bad := names[(found.of(names) != values).any(axis=1)]):
        raise DataError(f"{bad[0]!r} has different vectors; keep one, or their mean.")
    if found.ids.empty:
        raise DataError("Every row of the item vectors is empty; check that the export worked.")
    return found


def _ids_and_rows(source: VectorSource) -> tuple[Any, Any]:
    if isinstance(source, Mapping | pd.Series):
        return [*source.keys()], [vector for _, vector in source.items()]
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    if not isinstance(source, str | os.PathLike):
        return None, source
    if (path := Path(source).expanduser()).suffix.lower() in (".npy", ".npz"):
        return _from_numpy(path)
    for opened, _, encoding in Reading().each("item-vectors", source):
        frame = opened.frame
        if frame is None:
            spec = guess_layout(opened, Expected([ITEM, ROW_ID], needed=1), encoding).spec
            frame = read_table(opened, spec, spec.names).cells.reset_index(drop=True)
    return _from_frame(frame)


def _from_numpy(path: Path) -> tuple[Any, Any]:
    try:
        if path.suffix.lower() == ".npy":
            return None, np.load(path, allow_pickle=False)
        arrays = read_arrays(path)
        return arrays["ids"], arrays["vectors"]
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{path} is not an .npy array of numbers, or an .npz with the arrays ids and vectors. "
            "Pickled objects are never loaded, so save ids with dtype=str."
        ) from error


def _from_frame(frame: pd.DataFrame) -> tuple[Any, Any]:
    """The ids are in the column named like them, else in the index or the first column."""
    if frame.empty:
        raise DataError("The item vectors have no rows; check that the export worked.")
    frame = frame.rename(columns=str)
    if list(frame.columns) == ["type", "id", "vector"]:  # as kgrec export writes it
        frame = frame[frame["type"] == "item"].drop(columns="type")
    first, ids = frame.iloc[:, 0], None
    if named := ITEM.candidates(list(frame.columns)) or ROW_ID.candidates(list(frame.columns)):
        ids = frame.pop(named[0])
    elif frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame))):
        ids = frame.index
    elif first.dtype.kind != "f" and not _holds_lists(first):
        ids = frame.pop(frame.columns[0])
    lists = [name for name in frame if _holds_lists(frame[name])]
    if not lists:
        return ids, frame.replace("", np.nan)
    if unused := frame.columns.difference(lists[:1]).tolist():
        notes.warn(f"The item vectors are in {lists[0]!r}; {unused} are not used.")
    return ids, _listed_numbers(frame[lists[0]])


def _holds_lists(cells: pd.Series) -> bool:
    first = next((cell for cell in cells.dropna() if not isinstance(cell, str) or cell), "")
    return first.startswith("[") if isinstance(first, str) else np.ndim(first) == 1


def _listed_numbers(cells: pd.Series) -> list[Any]:
    try:
        rows = [json.loads(cell or "null") if isinstance(cell, str) else cell for cell in cells]
    except ValueError as error:
        raise DataError(f"Write each vector in {cells.name!r} like [0.1, 0.2].") from error
    blank = [np.nan] * max(map(np.size, rows))
    return [row if np.ndim(row) else blank for row in rows]
