"""Translating between the data's own ids and a graph's positions."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data.attributes.catalogue import readable
from kgrec_dpao.data.ids import cell_text
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import UnknownId, UsageError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.inference.search import Search

Ids: TypeAlias = Iterable[str] | str


def as_id(value: object) -> str:
    """An id as it would be read from a table: 7.0 is ``7``, unpadded, with composed accents."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        raise UsageError(f"An id is text or a number, not a {type(value).__name__}.")
    return unicodedata.normalize("NFC", cell_text(value).strip().rstrip("\0"))


def as_id_list(ids: Ids) -> list[str]:
    """One id or several. A mapping or a table is refused, since iterating gives only its keys."""
    if isinstance(ids, Mapping | pd.DataFrame):
        raise UsageError(f"Give a list of ids here, not a {type(ids).__name__}.")
    return [as_id(ids)] if ids is None or is_one_id(ids) else [*map(as_id, ids)]


def is_one_id(ids: object) -> bool:
    return ids is not None and (isinstance(ids, str | bytes) or not isinstance(ids, Iterable))


def positions_of(vocabulary: Vocabulary, ids: Sequence[str]) -> np.ndarray:
    """The position of each id, or -1. Where only one of ``7`` and ``7.0`` exists, both name it."""
    positions = vocabulary.positions(ids)
    if unknown := np.flatnonzero(positions < 0).tolist():
        positions[unknown] = vocabulary.positions([_respelled(ids[row]) for row in unknown])
    return positions


def _respelled(id_: str) -> str:
    if id_ != (plain := unescaped(id_)):
        return plain
    whole = re.fullmatch(r"(-?[0-9]+)(\.0)?", id_)
    return id_ if not whole else whole[1] if whole[2] else f"{id_}.0"


def unescaped(id_: str) -> str:
    """Without the apostrophe that our exports put before what a spreadsheet would run."""
    return id_[1:] if re.match(r"'+[=+@-]", id_) else id_


def item_name(ckg: CKG, item: int) -> str:
    return (ckg.item_labels and ckg.item_labels[item]) or ckg.items[item]


def look_alikes(vocabulary: Vocabulary, ids: list[str]) -> pd.Series:
    """The positions of the ids that differ from one of ``ids`` only in case and leading zeros.

    The index is the place in ``ids``.
    """
    if not ids:
        return pd.Series([], dtype=np.int64)
    given, known = (
        pd.Series([id_.casefold().lstrip("0") for id_ in each], name="key").reset_index()
        for each in (ids, vocabulary)
    )
    return given.merge(known, on="key").set_index("index_x")["index_y"]


def row_of(matrix: sparse.csr_array, row: int) -> np.ndarray:
    """The columns of a row's entries, without the cost of SciPy's indexing."""
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


class IdResolver:
    """Looks up users and items by id, and raises a helpful error for an unknown one."""

    def __init__(self, ckg: CKG) -> None:
        self.ckg, self.search = ckg, Search(ckg)

    def users(self, users: Ids | None) -> np.ndarray:
        """The positions of ``users``, or of all users."""
        if users is None:
            return np.arange(len(self.ckg.users))
        ids = as_id_list(users)
        positions = positions_of(self.ckg.users, ids)
        if (positions < 0).any():
            raise UnknownId(
                f"Unknown user {ids[positions.argmin()]!r}; give an id as the data has it."
            )
        return positions

    def items(self, items: Ids | None) -> np.ndarray:
        """The positions of ``items``, or of all items."""
        if items is None:
            return np.arange(len(self.ckg.items))
        return np.array([*map(self.item, as_id_list(items))], dtype=int)

    def item(self, item: str) -> int:
        item = as_id(item)
        position = int(positions_of(self.ckg.items, [item])[0])
        if position < 0:
            like = (self.search.items(item, 1) or [0])[0]
            title = self.ckg.item_labels and self.ckg.item_labels[like]
            raise UnknownId(
                f"Unknown item {item!r}; give an id as it is written in the data, such as "
                f"{self.ckg.items[like]!r}{f' for {title}' if title else ''}."
            )
        return position

    def model_node(self, node: int) -> tuple[str, str, str]:
        """``node`` by a model's numbering, which lacks the test part's own users and items."""
        ckg = self.ckg
        node += ckg.test_only_users * (node >= len(ckg.users) - ckg.test_only_users)
        node += ckg.test_only_items * (
            node >= len(ckg.users) + len(ckg.items) - ckg.test_only_items
        )
        return self.node(node)

    def node(self, node: int) -> tuple[str, str, str]:
        """The type, id and label of a node of the CKG's triples."""
        ckg, item = self.ckg, node - len(self.ckg.users)
        if item < 0:
            return "user", ckg.users[node], ckg.users[node]
        if item < len(ckg.items):
            return "item", ckg.items[item], item_name(ckg, item)
        entity = ckg.entities[item - len(ckg.items)]
        return "entity", entity, readable(entity)
