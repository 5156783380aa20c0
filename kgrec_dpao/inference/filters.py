"""Restricting recommendations to some items, by id or by their triples."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data import notes
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError, UnknownId, UsageError, unknown_name
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.inference.histories import items_by_user
from kgrec_dpao.inference.ids import IdResolver, Ids, as_id, as_id_list, positions_of, readable
from kgrec_dpao.scoring.base import Scorer

Where: TypeAlias = Mapping[str, Ids]
# The same items for everyone, or each user's own: as a mapping, or a table of users and items.
ItemSelection: TypeAlias = Ids | Mapping[Any, Ids] | pd.DataFrame


class ItemsByUser(NamedTuple):
    users: Vocabulary
    items: sparse.csr_array  # a row for each of them, and a last, empty one for everyone else


@dataclass(frozen=True, eq=False)
class Allowed:
    """The items that a request's lists may hold. A user without an entry has no filter there."""

    mask: np.ndarray | None = None  # for every user
    only: ItemsByUser | None = None
    never: ItemsByUser | None = None

    def check_users(self, asked: pd.Index, known: Vocabulary) -> None:
        """Warn where a filter by user may not do what was meant."""
        for purpose, own in (("to keep", self.only), ("to leave out", self.never)):
            if own is None:
                continue
            ids = list(own.users)
            is_unknown = positions_of(known, ids) < 0
            is_unknown &= positions_of(Vocabulary(asked.unique()), ids) < 0
            if count := is_unknown.sum():
                first = ids[is_unknown.argmax()]
                notes.warn(f"{count:,} users with items {purpose}, such as {first!r}, are unknown.")
        if self.only and len(free := asked[positions_of(self.only.users, list(asked)) < 0]):
            notes.warn(
                f"{len(free):,} of these users, such as {free[0]!r}, have no items to keep, so "
                "their lists may hold any item."
            )

    def applied(self, scorer: Scorer, names: Callable[[np.ndarray], pd.Index]) -> Scorer:
        """The scorer with the filters by user. ``names`` gives the ids of its users."""
        return _FilteredScorer(scorer, self, names) if self.only or self.never else scorer


@dataclass(frozen=True, eq=False)
class _FilteredScorer(Scorer):
    scorer: Scorer
    allowed: Allowed
    names: Callable[[np.ndarray], pd.Index]

    def score(self, users: np.ndarray) -> np.ndarray:
        scores, ids = np.asarray(self.scorer.score(users)), list(self.names(users))
        lowest = np.where(np.isfinite(scores), scores, np.inf).min(axis=1, keepdims=True)
        for own, keeps in ((self.allowed.only, True), (self.allowed.never, False)):
            if own is None:
                continue
            # Items that the model does not know rank last, and are filtered like the others.
            scores = np.hstack([scores, lowest.repeat(own.items.shape[1] - scores.shape[1], 1)])
            rows = positions_of(own.users, ids)
            is_listed = own.items[rows].toarray() > 0
            scores[(is_listed != keeps) & (rows >= 0)[:, None]] = -np.inf
        return scores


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
    """Turns a request's filters into the form that ranking takes."""

    def __init__(self, ids: IdResolver) -> None:
        self._ids, self._ckg = ids, ids.ckg
        self._triples_of = cache(self._find_triples)

    def allowed(
        self, only: ItemSelection | None, never: ItemSelection | None, where: Where | None
    ) -> Allowed:
        """What passes the filters. An item needs one value of each relation in ``where``."""
        if only is None and not where and never is None:
            return Allowed()
        mask, only_by_user, never_by_user = np.ones(len(self._ckg.items), dtype=bool), None, None
        if isinstance(only, Mapping | pd.DataFrame):
            only_by_user = self._by_user(only, "to keep")
        elif only is not None:
            mask &= self._marked(only, "to keep")
            if not mask.any():
                raise DataError(
                    "None of the items to keep is known; give ids as the data has them."
                )
        if isinstance(never, Mapping) and None in never:
            mask &= ~self._marked(never[None], "to leave out")
            never = {user: items for user, items in never.items() if user is not None}
        if isinstance(never, Mapping | pd.DataFrame):
            never_by_user = self._by_user(never, "to leave out")
        elif never is not None:
            mask &= ~self._marked(never, "to leave out")
        for relation, values in (where or {}).items():
            name = as_id(relation).casefold()
            mask &= np.any([self._with_value(name, value) for value in as_id_list(values)], axis=0)
        return Allowed(mask, only_by_user, never_by_user)

    def _marked(self, items: Ids, purpose: str) -> np.ndarray:
        positions = self._positions(as_id_list(items), purpose)
        return np.bincount(positions[positions >= 0], minlength=len(self._ckg.items)) > 0

    def _by_user(self, source: Mapping[str, Ids] | pd.DataFrame, purpose: str) -> ItemsByUser:
        users, rows, items = items_by_user(source)
        pairs = np.column_stack([rows, self._positions(items, purpose)])
        shape = len(users) + 1, len(self._ckg.items)
        return ItemsByUser(Vocabulary(users), pair_matrix(pairs[pairs[:, 1] >= 0], *shape))

    def _positions(self, ids: list[str], purpose: str) -> np.ndarray:
        positions = positions_of(self._ckg.items, ids)
        if count := (positions < 0).sum():
            first = ids[positions.argmin()]
            notes.warn(f"{count:,} of the items {purpose}, such as {first!r}, are unknown.")
        return positions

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
