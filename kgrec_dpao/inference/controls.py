"""What a request may ask of a list, in the one form that Python, the commands and HTTP share.

A new control is a field of ``ListControls``, which ``ListRules`` turns into a step of ``rule_out``
or of ``choose``. Every kind of list then has it.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data import notes
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.inference.attributes import Condition, ItemAttributes
from kgrec_dpao.inference.diversity import LONGEST_DIVERSE_LIST, Diversifier, ItemSimilarity
from kgrec_dpao.inference.histories import items_by_user
from kgrec_dpao.inference.ids import Ids, as_id, as_id_list, look_alikes, positions_of
from kgrec_dpao.scoring.ranking import NO_ITEM, top_k

# The same items for everyone, or each user's own: as a mapping, or a table of users and items.
ItemSelection: TypeAlias = Ids | Mapping[Any, Ids] | pd.DataFrame
Where: TypeAlias = Mapping[str, Ids] | Iterable[str] | str
Caps: TypeAlias = Mapping[str, int] | Iterable[str] | str

_PURPOSES = {True: "to keep", False: "to leave out"}
# The first "=" ends the operator, so a value may hold any character.
_CONDITION = re.compile(r"([^=]*?)([!<>]?=)(.*)|(.*)([<>])(.*)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class ListControls:
    """Which items a list may hold, and how it is put together. ``Run.recommend`` explains each.

    >>> controls = ListControls(where=["price<20", "genre=Drama", "genre=War"], max_per="brand=2")
    >>> [tuple(condition) for condition in controls.conditions]
    [('price', '<', ('20',)), ('genre', '=', ('Drama', 'War'))]
    >>> controls.caps
    {'brand': 2}
    """

    only: ItemSelection | None = None
    never: ItemSelection | None = None
    where: Where | None = None
    include_seen: bool | None = None  # None follows the graph: with repeats, seen items are listed
    max_per: Caps | None = None
    diversity: float = 0.0
    conditions: list[Condition] = field(init=False, repr=False)  # ``where``, parsed
    caps: dict[str, int] = field(init=False, repr=False)  # ``max_per``, parsed

    def __post_init__(self) -> None:
        if not isinstance(self.diversity, Real) or not 0 <= float(self.diversity) <= 1:
            raise UsageError(f"diversity must be a number from 0 to 1, not {self.diversity!r}.")
        if self.include_seen not in (None, True, False):
            raise UsageError(f"include_seen must be True or False, not {self.include_seen!r}.")
        object.__setattr__(self, "conditions", _conditions(self.where))
        object.__setattr__(self, "caps", _caps(self.max_per))

    @property
    def is_plain(self) -> bool:
        """Whether the list is the model's own, with nothing filtered or reordered."""
        excludes_nothing = self.never is None or (isinstance(self.never, list) and not self.never)
        is_unfiltered = self.only is None and excludes_nothing and self.include_seen is None
        return is_unfiltered and not (self.conditions or self.caps or self.diversity)


class _Selection(NamedTuple):
    """``only`` or ``never`` as positions."""

    common: np.ndarray  # marks the items that are selected for every user
    users: Vocabulary | None = None  # who have items of their own
    own: sparse.csr_array | None = None  # a row for each of them, and an empty one for the rest

    def rows(self, users: Callable[[], pd.Index]) -> np.ndarray:
        if self.users is None or self.own is None:
            return self.common
        return self.common | (self.own[positions_of(self.users, list(users()))].toarray() > 0)


@dataclass(frozen=True, eq=False)
class ListRules:
    """A request's ``ListControls``, in the graph's positions."""

    passes: np.ndarray | None = None  # marks the items that meet every condition
    only: _Selection | None = None
    never: _Selection | None = None
    include_seen: bool | None = None
    diversifier: Diversifier | None = None

    @classmethod
    def of(
        cls,
        controls: ListControls | None,
        k: int,
        items: Vocabulary,
        attributes: ItemAttributes,
        similarity: ItemSimilarity,
    ) -> Self:
        if controls is None or controls.is_plain:
            return cls()
        if controls.diversity and min(k, len(items)) > LONGEST_DIVERSE_LIST:
            raise UsageError(f"With diversity, k is at most {LONGEST_DIVERSE_LIST:,}.")
        passes, diversifier = np.ones(len(items), dtype=bool), None
        for condition in controls.conditions:
            passes &= attributes.matching(condition)
        if controls.caps or controls.diversity:
            caps = attributes.caps(controls.caps) if controls.caps else None
            diversifier = Diversifier(caps, controls.diversity, similarity)
        only, never = _selected(controls.only, items, True), _selected(controls.never, items, False)
        left = passes & (only.common if only and only.users is None else True)
        if not (left & (~never.common if never else True)).any():
            notes.warn("No item passes the filters.")
        return cls(passes, only, never, controls.include_seen, diversifier)

    @property
    def is_plain(self) -> bool:
        return self.passes is None

    @property
    def is_by_user(self) -> bool:
        return any(own and own.users is not None for own in (self.only, self.never))

    def rule_out(self, scores: np.ndarray, users: Callable[[], pd.Index]) -> None:
        """Give -inf to what may not be listed. ``users`` gives the ids of the rows."""
        if self.passes is not None:
            allowed = self.passes & (self.only.rows(users) if self.only else True)
            allowed = allowed & ~self.never.rows(users) if self.never else allowed
            np.copyto(scores, -np.inf, where=~allowed)

    def choose(self, scores: np.ndarray, k: int) -> np.ndarray:
        """Each row's list. One that runs out of finite scores ends in ``NO_ITEM``."""
        if self.diversifier:
            return np.stack([self.diversifier.choose(row, k) for row in scores])
        best, items = top_k(scores, k)
        return np.where(best > -np.inf, items, NO_ITEM)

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


def _selected(given: ItemSelection | None, items: Vocabulary, keeps: bool) -> _Selection | None:
    """A mapping's key None stands for every user."""
    if given is None:
        return None
    common: Ids = ()
    if isinstance(given, Mapping):
        common, given = given.get(None, ()), {u: own for u, own in given.items() if u is not None}
    elif not isinstance(given, pd.DataFrame):
        common, given = given, None
    ids = as_id_list(common)
    marks = _marks(np.zeros(len(ids), dtype=int), 1, ids, items, keeps).toarray()[0] > 0
    if given is None:
        if keeps and ids and not marks.any():
            raise DataError("None of the items to keep is known; give ids as the data has them.")
        return _Selection(marks)
    users, rows, ids = items_by_user(given)
    return _Selection(marks, Vocabulary(users), _marks(rows, len(users) + 1, ids, items, keeps))


def _marks(
    rows: np.ndarray, n_rows: int, ids: list[str], items: Vocabulary, keeps: bool
) -> sparse.csr_array:
    """Row × item. An exclusion that is merely misspelt, as 7 for 007, still excludes."""
    pairs = np.column_stack([rows, positions_of(items, ids)]).astype(np.int64)
    if len(unknown := np.flatnonzero(pairs[:, 1] < 0)):
        text = f"{len(unknown):,} of the items {_PURPOSES[keeps]}, such as {ids[unknown[0]]!r}"
        alike = look_alikes(items, [] if keeps else [ids[row] for row in unknown])
        found = f"; {len(alike):,} that are spelled much like them are left out" * bool(len(alike))
        notes.warn(f"{text}, are unknown{found}.")
        pairs = np.vstack([pairs, np.column_stack([rows[unknown[alike.index]], alike])])
    return pair_matrix(pairs[pairs[:, 1] >= 0], n_rows, len(items))


def _conditions(where: Where | None) -> list[Condition]:
    if where is None:
        return []
    if isinstance(where, Mapping):
        return [
            Condition(as_id(relation).casefold(), "=", tuple(as_id_list(values)))
            for relation, values in where.items()
        ]
    conditions, alternatives = [], dict[str, list[str]]()
    for text in as_id_list(where):
        match = _CONDITION.fullmatch(text)
        if match is None:
            raise UsageError(
                f"Write {text!r} as RELATION=VALUE, such as genre=Comedy, or with one of the "
                "operators != < <= > >=, such as price<20."
            )
        relation, operator, value = (part.strip() for part in match.groups() if part is not None)
        if operator == "=":
            alternatives.setdefault(relation.casefold(), []).append(value)
        else:
            conditions.append(Condition(relation.casefold(), operator, (value,)))
    return conditions + [Condition(name, "=", (*values,)) for name, values in alternatives.items()]


def _caps(max_per: Caps | None) -> dict[str, int]:
    if max_per is None:
        return {}
    caps: dict[str, int] = {}
    pairs = max_per.items() if isinstance(max_per, Mapping) else map(_cap, as_id_list(max_per))
    for relation, count in pairs:
        if not isinstance(count, Integral) or int(count) < 1:
            raise UsageError(
                f"The cap on {relation!r} must be a whole number from 1 up, not {count!r}."
            )
        name = as_id(relation).casefold()
        caps[name] = min(int(count), caps.get(name, 1 << 31))
    return caps


def _cap(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)=\s*([0-9]{1,9})", text)
    if match is None:
        raise UsageError(f"Write the cap {text!r} as RELATION=COUNT, such as brand=2.")
    return match[1], int(match[2])
