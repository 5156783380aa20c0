"""Restricting lists to some items, by id or by their attributes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data import notes
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.inference.controls import ListControls
from kgrec_dpao.inference.histories import items_by_user
from kgrec_dpao.inference.ids import Ids, as_id_list, positions_of
from kgrec_dpao.inference.item_attributes import ItemAttributes


class ItemsByUser(NamedTuple):
    users: Vocabulary
    items: sparse.csr_array  # a row for each of them, and a last, empty one for everyone else


@dataclass(frozen=True, eq=False)
class Allowed:
    """The items that a request's lists may hold. A user without an entry has no filter there."""

    mask: np.ndarray  # for every user
    only: ItemsByUser | None = None
    never: ItemsByUser | None = None

    @property
    def is_by_user(self) -> bool:
        return bool(self.only or self.never)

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

    def rows(self, users: pd.Index) -> np.ndarray:
        """(users, items): a new array that marks what each of these users may be shown."""
        allowed = np.tile(self.mask, (len(users), 1))
        for own, keeps in ((self.only, True), (self.never, False)):
            if own is not None:
                rows = positions_of(own.users, list(users))
                is_listed = own.items[rows].toarray() > 0
                allowed &= (is_listed == keeps) | (rows < 0)[:, None]
        return allowed


def allowed_items(controls: ListControls, items: Vocabulary, attributes: ItemAttributes) -> Allowed:
    """What passes ``only``, ``never`` and every condition of ``where``."""
    only, never = controls.only, controls.never
    mask, only_by_user, never_by_user = np.ones(len(items), dtype=bool), None, None
    if isinstance(only, Mapping | pd.DataFrame):
        only_by_user = _by_user(only, items, "to keep")
    elif only is not None:
        mask &= _marked(only, items, "to keep")
        if not mask.any():
            raise DataError("None of the items to keep is known; give ids as the data has them.")
    if isinstance(never, Mapping) and None in never:
        mask &= ~_marked(never[None], items, "to leave out")
        never = {user: own for user, own in never.items() if user is not None}
    if isinstance(never, Mapping | pd.DataFrame):
        never_by_user = _by_user(never, items, "to leave out")
    elif never is not None:
        mask &= ~_marked(never, items, "to leave out")
    for condition in controls.conditions:
        mask &= attributes.matching(condition)
    if not mask.any():
        notes.warn("No item passes the filters.")
    return Allowed(mask, only_by_user, never_by_user)


def _marked(ids: Ids, items: Vocabulary, purpose: str) -> np.ndarray:
    positions = _positions(as_id_list(ids), items, purpose)
    return np.bincount(positions[positions >= 0], minlength=len(items)) > 0


def _by_user(
    source: Mapping[str, Ids] | pd.DataFrame, items: Vocabulary, purpose: str
) -> ItemsByUser:
    users, rows, ids = items_by_user(source)
    pairs = np.column_stack([rows, _positions(ids, items, purpose)])
    return ItemsByUser(
        Vocabulary(users), pair_matrix(pairs[pairs[:, 1] >= 0], len(users) + 1, len(items))
    )


def _positions(ids: list[str], items: Vocabulary, purpose: str) -> np.ndarray:
    positions = positions_of(items, ids)
    if count := (positions < 0).sum():
        first = ids[positions.argmin()]
        notes.warn(f"{count:,} of the items {purpose}, such as {first!r}, are unknown.")
    return positions
