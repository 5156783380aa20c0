"""Counts of the users who had two items, for the shares that explanations quote."""

from functools import cache

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.types import TARGET, EventType
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.explanation import Cooccurrence
from kgrec_dpao.inference.item_attributes import row_of

FEWEST_USERS = 5  # a share of fewer is chance, and tells too much about each of them
_LEAST_LIFT = 1.2


class Cooccurrences:
    """Counts over the histories that the model was fitted on."""

    def __init__(self, histories: Events) -> None:
        self._histories, self._is_active = histories, histories.sizes > 0
        self._targets = histories.with_role(TARGET).binary.T.tocsr()
        self._users_by_item = cache(self._find_users_by_item)
        self.counts = np.diff(self._targets.indptr)  # each item's users with a target event

    def between(
        self, past: int, event: EventType, item: int, user: int | None
    ) -> Cooccurrence | None:
        """Among all but ``user``, how many with that event on ``past`` had ``item``, if notably."""
        before, after = (
            users[users != user]
            for users in (row_of(self._users_by_item(event), past), row_of(self._targets, item))
        )
        both = len(np.intersect1d(before, after, assume_unique=True))
        if both < FEWEST_USERS:
            return None
        everyone = int(self._is_active.sum()) - (user is not None and bool(self._is_active[user]))
        share, overall = both / len(before), len(after) / everyone
        if share < _LEAST_LIFT * overall:
            return None
        return Cooccurrence(users=both, share=share, overall_share=overall, lift=share / overall)

    def _find_users_by_item(self, event: EventType) -> sparse.csr_array:
        if event.role == TARGET:
            return self._targets
        is_type = np.array([kind == event for kind in self._histories.event_types])
        return self._histories.where(is_type[self._histories.types]).binary.T.tocsr()
