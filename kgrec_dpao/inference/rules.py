"""A request's controls and the standing rules, as steps over the graph's positions.

Filters only ever take items away, and promotions only move what is left. So no pin or boost can
defeat a ban, a filter or a sold-out item.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import compress
from operator import add
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.catalogue import NO_VALUE, sold_out_by
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError, KgrecError, UsageError
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.inference.attributes import Condition, ItemAttributes
from kgrec_dpao.inference.controls import ItemSelection, ListControls, Rule
from kgrec_dpao.inference.diversity import LONGEST_DIVERSE_LIST, Chooser, ItemSimilarity
from kgrec_dpao.inference.histories import items_by_user
from kgrec_dpao.inference.ids import IdResolver, Ids, as_id_list, look_alikes, positions_of
from kgrec_dpao.scoring.ranking import NO_ITEM, top_k

_PURPOSES = {True: "to keep", False: "to leave out"}
_TIE_BREAK = 1.0001  # so that a boosted item wins the rank that it reaches


class _Selection(NamedTuple):
    """``only`` or ``never`` as positions."""

    common: np.ndarray  # marks the items that are selected for every user
    users: Vocabulary | None = None  # who have items of their own
    own: sparse.csr_array | None = None  # a row for each of them, and an empty one for the rest

    def rows(self, users: Callable[[], pd.Index]) -> np.ndarray:
        if self.users is None or self.own is None:
            return self.common
        return self.common | (self.own[positions_of(self.users, list(users()))].toarray() > 0)


class Promotions(NamedTuple):
    """What a merchandiser moves, and where to."""

    boosts: list[tuple[np.ndarray, float]]  # marks of items, with their factor
    pins: list[tuple[int, int]]  # an item and its rank
    reserved: list[tuple[np.ndarray, int]]  # marks of items, with the rank that is kept for them


@dataclass(frozen=True, eq=False)
class ListRules:
    """What is done to the scores of one request."""

    available: np.ndarray | None = None  # marks the items in stock, unless all are
    passes: np.ndarray | None = None  # marks those that meet every condition and have no ban
    only: _Selection | None = None
    never: _Selection | None = None
    rested: Callable[[str], np.ndarray] | None = None  # a user's items
    promotions: Promotions = field(default_factory=lambda: Promotions([], [], []))
    chooser: Chooser | None = None
    offset: int = 0
    has_standing: bool = False  # lists then mark promotions, so no date changes their columns

    @property
    def is_plain(self) -> bool:
        """Whether the list is the model's own, but for what is sold out."""
        steps = self.only, self.never, self.rested, self.chooser, *self.promotions
        return self.passes is None and not any(steps)

    @property
    def is_by_user(self) -> bool:
        return any(own and own.users is not None for own in (self.only, self.never))

    def rule_out(self, scores: np.ndarray, users: Callable[[], pd.Index]) -> None:
        """Give -inf to what may not be listed. ``users`` gives the ids of the rows."""
        only, never = self.only and self.only.rows(users), self.never and self.never.rows(users)
        for allowed in (self.available, self.passes, only, None if never is None else ~never):
            if allowed is not None:
                np.copyto(scores, -np.inf, where=~allowed)
        if self.rested:
            for row, user in enumerate(users()):
                scores[row, self.rested(user)] = -np.inf

    def choose(self, scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's list, which ends in ``NO_ITEM`` if it runs out, and what is promoted in it."""
        logs = (marks * _TIE_BREAK * np.log(by) for marks, by in self.promotions.boosts)
        gains = sum(logs, np.zeros(1))
        if self.promotions.boosts:
            scores = _boosted(scores, gains, scores.shape[1] if self.chooser else k)
        if self.chooser:
            lists = (self.chooser.choose(row, k) for row in scores)
            items, promoted = map(np.stack, zip(*lists, strict=True))
        else:
            best, items = top_k(scores, k)
            items, promoted = np.where(best > -np.inf, items, NO_ITEM), np.zeros(items.shape, bool)
        return items, promoted | (gains[items] > 0) if self.promotions.boosts else promoted

    def check_users(self, asked: pd.Index, known: Vocabulary) -> None:
        """Say where a filter by user may not do what was meant. ``asked`` are the lists' users."""
        for keeps, selection in ((True, self.only), (False, self.never)):
            if selection is None or selection.users is None:
                continue
            ids = np.array([*selection.users], dtype=object)
            listed = Vocabulary(asked.unique())
            ids = ids[(positions_of(known, [*ids]) < 0) & (positions_of(listed, [*ids]) < 0)]
            if not keeps and len(alike := look_alikes(listed, [*ids])):
                raise DataError(
                    f"The items to leave out name an unknown user who is spelled much like "
                    f"{listed[alike.iloc[0]]!r}; give ids as the data has them."
                )
            if len(ids):
                notes.warn(
                    f"{len(ids):,} users with items {_PURPOSES[keeps]}, such as {ids[0]!r}, are "
                    "unknown."
                )
            bare = asked[positions_of(selection.users, list(asked)) < 0]
            if keeps and len(bare) and not selection.common.any():
                notes.warn(
                    f"{len(bare):,} of these users, such as {bare[0]!r}, have no items to keep, so "
                    "their lists are empty."
                )


def _boosted(scores: np.ndarray, gains: np.ndarray, k: int) -> np.ndarray:
    """Scores whose best ``k`` have the lowest rank over factor. ``gains`` are the factors' logs.

    Going by ranks makes a factor mean the same whatever the scale and sign of a model's scores.
    """
    reach = k * np.exp(min(np.ptp(gains), 20))  # no item from further down can get in
    best, items = top_k(scores, min(int(reach) + 1, scores.shape[1]))
    keys = gains[items] - np.log1p(np.arange(items.shape[1]))
    boosted = np.full_like(scores, -np.inf)
    np.put_along_axis(boosted, items, np.where(best > -np.inf, keys, -np.inf), axis=1)
    return boosted


class RuleBook:
    """Makes the ``ListRules`` of requests, from one state of the catalogue."""

    def __init__(
        self,
        ids: IdResolver,
        attributes: ItemAttributes,
        similarity: ItemSimilarity,
        taken: Callable[[str], np.ndarray],
    ) -> None:
        """``taken`` gives the items with which a user has had any event."""
        self._ids, self._items, self.attributes = ids, ids.ckg.items, attributes
        self._similarity, self._taken = similarity, taken
        self._standing = lru_cache(1024)(self._of_rule)

    def of(self, controls: ListControls, k: int, placement: str) -> ListRules:
        """The request's own promotions come first, and then the file's in their order."""
        if controls.diversity and min(k + controls.offset, len(self._items)) > LONGEST_DIVERSE_LIST:
            raise UsageError(f"With diversity, k is at most {LONGEST_DIVERSE_LIST:,}.")
        now = time.time()
        # A rule that is yet to start is read too, so that its faults show before its day.
        ahead = [(rule, self._standing(rule)) for rule in controls.standing if now <= rule.end]
        in_force = {r: own for r, own in ahead if r.start <= now and placement in r.placements}
        marks = [*map(self.attributes.matching, controls.conditions)]
        promotions = self._promotions(controls, self._marks)
        for own_marks, own_promotions in in_force.values():
            marks += own_marks
            promotions = Promotions._make(map(add, promotions, own_promotions))
        passes = np.logical_and.reduce(marks) if marks else None
        only = selected(controls.only, self._items, True)
        never = selected(controls.never, self._items, False)
        available = self._available(controls.conditions)
        left = [passes, available, never and ~never.common]
        left += [only.common] if only and only.users is None else []
        if not np.logical_and.reduce([x for x in left if x is not None]).any():
            notes.warn("No item passes the filters.")
        chooser = None
        if controls.caps or controls.diversity or promotions.pins or promotions.reserved:
            caps = self.attributes.caps(controls.caps) if controls.caps else None
            chooser = Chooser(caps, controls.diversity, self._similarity, *promotions[1:])
        rested = self._resting(controls, [rule.controls for rule in in_force])
        steps = available, passes, only, never, rested, promotions, chooser
        return ListRules(*steps, controls.offset, bool(controls.standing))

    def _available(self, conditions: list[Condition]) -> np.ndarray | None:
        """What is in stock, and what a condition such as ``in_stock=0`` asks for by name."""
        available = self.attributes.available
        for relation, sign, values in conditions:
            if available is not None and sign == "=" and (gone := _sold_out(relation, values)):
                available = available | self.attributes.matching(Condition(relation, sign, gone))
        return available

    def _of_rule(self, rule: Rule) -> tuple[list[np.ndarray], Promotions]:
        """A promotion may outlive its items, and is then skipped. A faulty ban stops every list."""

        def marks_if_any(target: Condition | str) -> np.ndarray:
            try:
                return self._marks(target)
            except KgrecError as error:
                notes.warn(f"{rule.name}: {error} Nothing is promoted for it.")
                return np.zeros(len(self._items), dtype=bool)

        try:
            marks = [*map(self.attributes.matching, rule.controls.conditions)]
            for text in as_id_list(rule.controls.never):  # type: ignore[arg-type]
                if text not in self._items and any(sign in text for sign in "=<>"):
                    raise UsageError(f'ban takes ids, not {text!r}; write where = "brand!=Acme".')
        except KgrecError as error:
            raise DataError(f"{rule.name}: {error}") from error
        banned = selected(rule.controls.never, self._items, False)
        marks += [~banned.common] if banned else []
        return marks, self._promotions(rule.controls, marks_if_any)

    def _promotions(
        self, controls: ListControls, marks: Callable[[Condition | str], np.ndarray]
    ) -> Promotions:
        found = Promotions([(marks(target), factor) for target, factor in controls.boosts], [], [])
        for target, rank in controls.places:
            if isinstance(target, str):
                found.pins.extend((item, rank) for item in np.flatnonzero(marks(target)).tolist())
            else:
                found.reserved.append((marks(target), rank))
        return found

    def _marks(self, target: Condition | str) -> np.ndarray:
        if isinstance(target, str):
            return np.arange(len(self._items)) == self._ids.item(target)
        return self.attributes.matching(target)

    def _resting(
        self, controls: ListControls, standing: list[ListControls]
    ) -> Callable[[str], np.ndarray] | None:
        limits = [each.rest_after for each in (controls, *standing) if each.rest_after]
        if limits and controls.shown is None:
            notes.warn(f"No item is rested, since {option('shown')} does not say what was shown.")
        if not limits or controls.shown is None:
            return None
        return partial(self._rested, controls.shown, min(limits))

    def _rested(self, shown: Mapping[str, Mapping[str, int]], limit: int, user: str) -> np.ndarray:
        often = [item for item, count in (shown.get(user) or {}).items() if count >= limit]
        if not often:
            return np.zeros(0, dtype=int)
        return np.setdiff1d(positions_of(self._items, as_id_list(often)), [-1, *self._taken(user)])


@lru_cache(1024)
def _sold_out(relation: str, values: tuple[str, ...]) -> tuple[str, ...]:
    marks = sold_out_by({relation: pd.Series(values, dtype="str")})
    return () if marks is None else (*compress(values, marks != NO_VALUE),)


def selected(
    given: ItemSelection | None, items: Vocabulary, keeps: bool, kind: str = "items"
) -> _Selection | None:
    """A mapping's key None stands for every user."""
    if given is None or (not keeps and isinstance(given, list) and not given):
        return None
    common: Ids = ()
    if isinstance(given, Mapping):
        common, given = given.get(None, ()), {u: own for u, own in given.items() if u is not None}
    elif not isinstance(given, pd.DataFrame):
        common, given = given, None
    ids = as_id_list(common)
    marks = _marks(np.zeros(len(ids), dtype=int), 1, ids, items, keeps, kind).toarray()[0] > 0
    if given is None:
        if keeps and ids and not marks.any():
            raise DataError(f"None of the {kind} to keep is known; give ids as the data has them.")
        return _Selection(marks)
    users, rows, ids = items_by_user(given)
    own = _marks(rows, len(users) + 1, ids, items, keeps, kind)
    return _Selection(marks, Vocabulary(users), own)


def _marks(
    rows: np.ndarray, n_rows: int, ids: list[str], items: Vocabulary, keeps: bool, kind: str
) -> sparse.csr_array:
    """Row × item. An exclusion that is merely misspelt, as 7 for 007, still excludes."""
    pairs = np.column_stack([rows, positions_of(items, ids)]).astype(np.int64)
    if len(unknown := np.flatnonzero(pairs[:, 1] < 0)):
        text = f"{len(unknown):,} of the {kind} {_PURPOSES[keeps]}, such as {ids[unknown[0]]!r}"
        alike = look_alikes(items, [] if keeps else [ids[row] for row in unknown])
        found = f"; {len(alike):,} that are spelled much like them are left out" * bool(len(alike))
        notes.warn(f"{text}, are unknown{found}.")
        pairs = np.vstack([pairs, np.column_stack([rows[unknown[alike.index]], alike])])
    return pair_matrix(pairs[pairs[:, 1] >= 0], n_rows, len(items))
