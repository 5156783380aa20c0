"""Whom a list is for: known users with all their events, given histories, or an item's viewer."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.lists import Audience
from kgrec_dpao.scoring.base import Scorer, ScoresHistories
from kgrec_dpao.scoring.constant import ConstantScorer
from kgrec_dpao.scoring.histories import GivenHistories, excluded_items
from kgrec_dpao.scoring.neighbours import CaughtUp
from kgrec_dpao.scoring.reranking import with_seen_items

POPULAR, MODEL, AHEAD = range(3)  # who scores a row


class Audiences:
    """A user's history is all of their events that the graph has, held out or not.

    A user is *ahead* of the model if it was not fitted on all of them.
    """

    def __init__(
        self,
        ckg: CKG,
        scorer: Scorer,
        fitted: Events,
        history_reader: Callable[[], Scorer | None],
        cold_start: bool,
    ) -> None:
        """``history_reader`` gives ``scorer`` as one that scores histories, if there is such.

        With ``cold_start``, the model can place a user who has only attributes.
        """
        self._ckg, self._scorer, self._fitted = ckg, scorer, fitted
        self._history_reader, self._cold_start = history_reader, cold_start
        self.known = cache(self._known)

    @cached_property
    def events(self) -> Events:
        """Every event of every user, dislikes included."""
        return self._ckg.unsplit().known_events()

    @cached_property
    def targets(self) -> sparse.csr_array:
        """User × item: what they have had."""
        return self.events.with_role(TARGET).binary

    @cached_property
    def histories(self) -> Events:
        """The events that the model can use."""
        return self.events.positive().limited_to(self._fitted.n_items)

    @cached_property
    def scored_by(self) -> np.ndarray:
        ckg, has_history = self._ckg, np.diff(self.histories.offsets) > 0
        if self._cold_start:
            nodes = ckg.triples[:, ::2]
            has_history[nodes[nodes < len(ckg.users)]] = True
        is_ahead = np.diff(self._changes.indptr) > 0
        return np.where(has_history, np.where(is_ahead, AHEAD, MODEL), POPULAR)

    @cached_property
    def popular(self) -> ConstantScorer:
        return ConstantScorer(self.targets.sum(axis=0))

    @cached_property
    def ahead(self) -> Scorer:
        """Scores the users who are ahead of the model, as a ``GivenHistories`` where it can."""
        if reader := self._history_reader():
            assert isinstance(reader, ScoresHistories)
            return GivenHistories(reader, self.histories, are_known=True)
        return CaughtUp(self._scorer, self._fitted.binary, (self._changes > 0).astype(np.float32))

    def given(
        self, users: pd.Index, histories: Events, scorer: Scorer, include_seen: bool | None
    ) -> Audience:
        """A row for each of ``histories``. One without a usable item gets popular items."""
        usable = histories.positive().limited_to(self._fitted.n_items)
        scorer = with_seen_items(scorer) if include_seen else scorer
        assert isinstance(scorer, ScoresHistories)
        scorers = self.popular, GivenHistories(scorer, usable)
        excluded = excluded_items(histories, self._lists_seen(include_seen))
        return Audience(scorers, np.where(usable.sizes > 0, MODEL, POPULAR), excluded, users.take)

    def viewer(
        self, scores: np.ndarray, hidden: list[int], user: int | None, include_seen: bool | None
    ) -> Audience:
        """One row for a list that is the same for all, less ``hidden`` and what ``user`` has."""
        marks = np.ones(len(hidden)), hidden, [0, len(hidden)]
        excluded, users = sparse.csr_array(marks, (1, len(self._ckg.items))), []
        if user is not None:
            excluded, users = excluded + self.known(include_seen).excluded[[user]], [user]
        name = self._ckg.users.ids(np.array(users, dtype=int))
        return Audience([ConstantScorer(scores)], np.zeros(1, dtype=int), excluded, lambda _: name)

    def _known(self, include_seen: bool | None) -> Audience:
        """A row for each user of the graph."""
        scorers = [self._scorer, *([self.ahead] if (self.scored_by == AHEAD).any() else [])]
        scorers = [*map(_with_seen_items, scorers)] if include_seen else scorers
        excluded = excluded_items(self.events, self._lists_seen(include_seen))
        return Audience([self.popular, *scorers], self.scored_by, excluded, self._ckg.users.ids)

    def _lists_seen(self, include_seen: bool | None) -> bool:
        return self._ckg.repeats if include_seen is None else include_seen

    @cached_property
    def _changes(self) -> sparse.csr_array:
        """User × item: how many more events there are than the model was fitted on."""
        fitted = self._fitted.resized(self.histories.n_users, self.histories.n_items)
        return self.histories.matrix() - fitted.matrix()


def _with_seen_items(scorer: Scorer) -> Scorer:
    if isinstance(scorer, GivenHistories | CaughtUp):
        inner: Any = scorer.scorer
        return replace(scorer, scorer=with_seen_items(inner))  # type: ignore[arg-type]
    return with_seen_items(scorer)
