"""Restricting recommendations to some items, by id or by their triples."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from itertools import islice
from typing import TypeAlias

import numpy as np

from kgrec_dpao.data import notes
from kgrec_dpao.errors import DataError, UnknownId, UsageError, unknown_name
from kgrec_dpao.inference.ids import IdResolver, Ids, as_id_list, readable

Where: TypeAlias = Mapping[str, Ids]


def parse_where(conditions: Iterable[str]) -> dict[str, list[str]]:
    """Group conditions of the form ``RELATION=VALUE`` by their relation."""
    where: dict[str, list[str]] = {}
    for condition in conditions:
        relation, equals, value = condition.partition("=")
        if not equals:
            raise UsageError(f"Write {condition!r} as RELATION=VALUE, such as genre=Comedy.")
        where.setdefault(relation.strip().casefold(), []).append(value.strip())
    return where


class ItemFilter:
    """Turns a request's filters into the mask that ranking takes."""

    def __init__(self, ids: IdResolver) -> None:
        self._ids, self._ckg = ids, ids.ckg
        self._triples_of = cache(self._find_triples)

    def allowed(
        self, only: Ids | None, never: Ids | None, where: Where | None
    ) -> np.ndarray | None:
        """A mask of the items that pass, or None without filters.

        An item must match every relation in ``where``, with at least one of its values.
        """
        if only is None and not where and never is None:
            return None
        allowed = np.ones(len(self._ckg.items), dtype=bool)
        if only is not None:
            allowed &= self._marked(only, "to keep")
            if not allowed.any():
                raise DataError(
                    "None of the items to keep is known; give ids as the data has them."
                )
        if never is not None:
            allowed &= ~self._marked(never, "to leave out")
        for relation, values in (where or {}).items():
            marks = [self._with_value(relation.casefold(), value) for value in as_id_list(values)]
            allowed &= np.any(marks, axis=0)
        return allowed

    def _marked(self, items: Ids, purpose: str) -> np.ndarray:
        ids = as_id_list(items)
        positions = self._ckg.items.positions(ids)
        if count := (positions < 0).sum():
            first = ids[positions.argmin()]
            notes.warn(f"{count:,} of the items {purpose}, such as {first!r}, are unknown.")
        return np.bincount(positions[positions >= 0], minlength=len(self._ckg.items)) > 0

    def _with_value(self, relation: str, value: str) -> np.ndarray:
        items, others, nodes_named = self._triples_of(relation)
        if value.casefold() not in nodes_named:
            names = list(islice(nodes_named, 2000))
            like = ", ".join(map(repr, get_close_matches(value[:100].casefold(), names, cutoff=0)))
            raise UnknownId(f"No item has the {relation} {value!r}; the nearest values are {like}.")
        found = items[np.isin(others, nodes_named[value.casefold()])]
        return np.bincount(found, minlength=len(self._ckg.items)) > 0

    def _find_triples(self, relation: str) -> tuple[np.ndarray, np.ndarray, dict[str, list[int]]]:
        """The item and the other node of each of a relation's triples, and those nodes by name."""
        ckg = self._ckg
        spellings = [{name.casefold(), readable(name).casefold()} for name in ckg.relations]
        relations = [number for number, names in enumerate(spellings) if relation in names]
        if not spellings:
            raise UsageError("This graph has no triples to filter by.")
        if not relations:
            raise UsageError(unknown_name("relation", relation, {*map(readable, ckg.relations)}))
        ends = ckg.triples[np.isin(ckg.triples[:, 1], relations), ::2]
        items, others = np.vstack([ends, ends[:, ::-1]]).T - [[len(ckg.users)], [0]]
        is_item = (items >= 0) & (items < len(ckg.items))
        nodes_named: dict[str, list[int]] = {}
        for node in np.unique(others[is_item]).tolist():
            for name in self._ids.node(node)[1:]:
                nodes_named.setdefault(name.casefold(), []).append(node)
        return items[is_item], others[is_item], nodes_named
