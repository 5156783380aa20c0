"""Translating between the data's own ids and a graph's positions."""

import re
from collections.abc import Iterable
from functools import cached_property
from numbers import Integral
from typing import TypeAlias
from urllib.parse import unquote

import numpy as np
import pandas as pd

from kgrec_dpao.errors import UnknownId
from kgrec_dpao.graph.ckg import CKG

Ids: TypeAlias = Iterable[str] | str


def as_id_list(ids: Ids) -> list[str]:
    return [str(ids)] if isinstance(ids, str | Integral) else [*map(str, ids)]


def item_name(ckg: CKG, item: int) -> str:
    return (ckg.item_labels and ckg.item_labels[item]) or ckg.items[item]


def readable(name: str) -> str:
    """The last part of an IRI, or the value of ``column=value``; any other name as it is."""
    if re.match(r"https?://", name):
        return unquote(re.split("[/#]", name.rstrip("/"))[-1]).replace("_", " ")
    return name.partition("=")[2] or name


class IdResolver:
    """Looks up users and items by id, and raises a helpful error for an unknown one."""

    def __init__(self, ckg: CKG) -> None:
        self.ckg = ckg

    def users(self, users: Ids | None) -> np.ndarray:
        """The positions of ``users``, or of all users."""
        if users is None:
            return np.arange(len(self.ckg.users))
        ids = as_id_list(users)
        positions = self.ckg.users.positions(ids)
        if (positions < 0).any():
            raise UnknownId(
                f"Unknown user {ids[positions.argmin()]!r}; give an id as it is written in the "
                f"data, such as {self.ckg.users[0]!r}."
            )
        return positions

    def item(self, item: str, among: int | None = None) -> int:
        """The position of ``item``, which must be below ``among``."""
        position = int(self.ckg.items.positions([item])[0])
        if position < 0:
            like = (self.search(item, 1) or [0])[0]
            raise UnknownId(
                f"Unknown item {item!r}; give an id as it is written in the data, such as "
                f"{self.ckg.items[like]!r}."
            )
        if among is not None and position >= among:
            raise UnknownId(f"{item!r} occurs only in the test part, so the model cannot use it.")
        return position

    def search(self, text: str, limit: int) -> list[int]:
        """The first items whose id or title contains ``text``."""
        found = self._item_texts.str.contains(text.casefold(), regex=False)
        return np.flatnonzero(found)[:limit].tolist()

    def node(self, node: int) -> tuple[str, str, str]:
        """The type, id and label of a node of the CKG's triples."""
        ckg, item = self.ckg, node - len(self.ckg.users)
        if item < 0:
            return "user", ckg.users[node], ckg.users[node]
        if item < len(ckg.items):
            return "item", ckg.items[item], item_name(ckg, item)
        entity = ckg.entities[item - len(ckg.items)]
        return "entity", entity, readable(entity)

    @cached_property
    def _item_texts(self) -> pd.Series:
        ids = pd.Series(list(self.ckg.items), dtype="str")
        return (ids + "\n" + pd.Series(self.ckg.item_labels or "", ids.index)).str.casefold()
