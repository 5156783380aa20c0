"""Between what people type or read, and a graph's numbers."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache, cached_property
from itertools import islice
from numbers import Integral
from typing import TypeAlias
from urllib.parse import unquote

import numpy as np
import pandas as pd

from kgrec_dpao.data import notes
from kgrec_dpao.errors import DataError, UnknownId, UsageError, unknown_name
from kgrec_dpao.graph.ckg import CKG

Ids: TypeAlias = Iterable[str] | str
Where: TypeAlias = Mapping[str, Ids]


def as_id_list(ids: Ids) -> list[str]:
    return [str(ids)] if isinstance(ids, str | Integral) else [*map(str, ids)]


def item_name(ckg: CKG, item: int) -> str:
    return (ckg.item_labels and ckg.item_labels[item]) or ckg.items[item]


def readable(name: str) -> str:
    """The last part of an IRI, or the value of ``column=value``; any other name as it is."""
    if re.match(r"https?://", name):
        return unquote(re.split("[/#]", name.rstrip("/"))[-1]).replace("_", " ")
    return name.partition("=")[2] or name


def parse_where(conditions: Iterable[str]) -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for condition in conditions:
        relation, equals, value = condition.partition("=")
        if not equals:
            raise UsageError(f"Write {condition!r} as RELATION=VALUE, such as genre=Comedy.")
        where.setdefault(relation.strip().casefold(), []).append(value.strip())
    return where


class Names:
    def __init__(self, ckg: CKG) -> None:
        self.ckg = ckg
        self._facts_of = cache(self._find_facts)

    def users(self, users: Ids | None) -> np.ndarray:
        """Their positions; by default everyone's."""
        if users is None:
            return np.arange(len(self.ckg.users))
        ids = as_id_list(users)
        positions = self.ckg.users.positions(ids)
        if (positions < 0).any():
            raise UnknownId(
                f"Unknown user {ids[positions.argmin()]!r}; give an id as the data spells it, such "
                f"as {self.ckg.users[0]!r}."
            )
        return positions

    def item(self, item: str, among: int | None = None) -> int:
        """Its position, which must be one of the first ``among``."""
        position = int(self.ckg.items.positions([item])[0])
        if position < 0:
            like = (self.search(item, 1) or [0])[0]
            raise UnknownId(
                f"Unknown item {item!r}; give an id as the data spells it, such as "
                f"{self.ckg.items[like]!r}."
            )
        if among is not None and position >= among:
            raise UnknownId(f"Only the test part names {item!r}, so the model knows nothing of it.")
        return position

    def search(self, text: str, limit: int) -> list[int]:
        """Items whose id or title holds ``text``."""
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

    def allowed(
        self, only: Ids | None, never: Ids | None, where: Where | None
    ) -> np.ndarray | None:
        """Marks the items that pass the filters. Of one relation's values, any will do."""
        if only is None and not where and never is None:
            return None
        allowed = np.ones(len(self.ckg.items), dtype=bool)
        if only is not None:
            allowed &= self._marked(only, "to keep")
            if not allowed.any():
                raise DataError(
                    "None of the items to keep is known; give ids as the data has them."
                )
        if never is not None:
            allowed &= ~self._marked(never, "to leave out")
        for relation, values in (where or {}).items():
            marks = [self._with_fact(relation.casefold(), value) for value in as_id_list(values)]
            allowed &= np.any(marks, axis=0)
        return allowed

    def _marked(self, items: Ids, purpose: str) -> np.ndarray:
        ids = as_id_list(items)
        positions = self.ckg.items.positions(ids)
        if count := (positions < 0).sum():
            first = ids[positions.argmin()]
            notes.warn(f"{count:,} of the items {purpose}, such as {first!r}, are unknown.")
        return np.bincount(positions[positions >= 0], minlength=len(self.ckg.items)) > 0

    def _with_fact(self, relation: str, value: str) -> np.ndarray:
        items, others, nodes_named = self._facts_of(relation)
        if value.casefold() not in nodes_named:
            names = list(islice(nodes_named, 2000))
            like = ", ".join(map(repr, get_close_matches(value[:100].casefold(), names, cutoff=0)))
            raise UnknownId(f"No item has the {relation} {value!r}; the nearest values are {like}.")
        found = items[np.isin(others, nodes_named[value.casefold()])]
        return np.bincount(found, minlength=len(self.ckg.items)) > 0

    def _find_facts(self, relation: str) -> tuple[np.ndarray, np.ndarray, dict[str, list[int]]]:
        """The item and the other end of each of a relation's facts, and those ends by name."""
        ckg = self.ckg
        spellings = [{name.casefold(), readable(name).casefold()} for name in ckg.relations]
        relations = [number for number, names in enumerate(spellings) if relation in names]
        if not spellings:
            raise UsageError("This graph has no facts to filter by.")
        if not relations:
            raise UsageError(unknown_name("relation", relation, {*map(readable, ckg.relations)}))
        ends = ckg.triples[np.isin(ckg.triples[:, 1], relations), ::2]
        items, others = np.vstack([ends, ends[:, ::-1]]).T - [[len(ckg.users)], [0]]
        is_item = (items >= 0) & (items < len(ckg.items))
        nodes_named: dict[str, list[int]] = {}
        for node in np.unique(others[is_item]).tolist():
            for name in self.node(node)[1:]:
                nodes_named.setdefault(name.casefold(), []).append(node)
        return items[is_item], others[is_item], nodes_named

    @cached_property
    def _item_texts(self) -> pd.Series:
        ids = pd.Series(list(self.ckg.items), dtype="str")
        return (ids + "\n" + pd.Series(self.ckg.item_labels or "", ids.index)).str.casefold()
