"""Whom a list is for: customers with all their events, stored, live or given by the request."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.histories import HistorySource, after_past, read_histories
from kgrec_dpao.inference.ids import positions_of
from kgrec_dpao.inference.lists import Audience
from kgrec_dpao.scoring.base import Scorer, ScoresHistories
from kgrec_dpao.scoring.constant import ConstantScorer
from kgrec_dpao.scoring.histories import GivenHistories, excluded_items
from kgrec_dpao.scoring.neighbours import CaughtUp
from kgrec_dpao.scoring.reranking import PartlyFitted, RerankingScorer, with_seen_items
from kgrec_dpao.scoring.trends import trend_ratios

POPULAR, MODEL, AHEAD = range(3)  # who scores a row
_TREND_HALF_LIFE = 14  # days
# Given ids, the whole history of each who has had events since the run was made.
Recent: TypeAlias = Callable[[list[str]], Mapping[str, Events]]


class Customers(NamedTuple):
    """The users of one request, as rows."""

    ids: pd.Index
    positions: np.ndarray  # in the graph, or -1
    is_changed: np.ndarray  # whether the run lacks some of their events
    events: Callable[[], Events]  # all of them, dislikes included

    @property
    def is_known(self) -> np.ndarray:
        return (self.positions >= 0) | self.is_changed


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
        self.reader, self._cold_start = cache(history_reader), cold_start
        self.stored = cache(self._known)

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
        """Each item's users, times its trend. In a quiet fortnight, the trends stay near 1."""
        targets, counts = self.events.with_role(TARGET), self.targets.sum(axis=0)
        return ConstantScorer(
            counts * (trend_ratios(targets, _TREND_HALF_LIFE) if targets.is_dated else 1)
        )

    @cached_property
    def ahead(self) -> Scorer:
        """Scores the users who are ahead of the model, as a ``GivenHistories`` where it can."""
        if reader := self.reader():
            assert isinstance(reader, ScoresHistories)
            return GivenHistories(reader, self.histories, are_known=True)
        return CaughtUp(self._scorer, self._fitted.binary, (self._changes > 0).astype(np.float32))

    def everyone(self) -> Customers:
        users = np.arange(len(self._ckg.users))
        return Customers(self._ckg.users.ids(users), users, users < 0, lambda: self.events)

    def named(self, ids: list[str], recent: Recent | None) -> Customers:
        positions = positions_of(self._ckg.users, ids)
        names = self._ckg.users.ids(positions)
        names = names if (positions >= 0).all() else names.where(positions >= 0, ids)
        ids = names.tolist()
        found = recent(ids) if recent else {}
        live = {row: found[id_] for row, id_ in enumerate(ids) if id_ in found}
        is_live = np.array([id_ in found for id_ in ids], dtype=bool)
        return Customers(names, positions, is_live, cache(lambda: self._pasts(positions, live)))

    def nobody(self, name: str) -> Customers:
        """A guest."""
        nowhere = np.array([-1])
        return Customers(pd.Index([name]), nowhere, nowhere > 0, lambda: self._pasts(nowhere, {}))

    def with_history(self, history: HistorySource, recent: Recent | None) -> Customers:
        """The users whom ``history`` names keep all of their events, before the given ones."""
        users, events = read_histories(self._ckg, history)
        is_named = isinstance(history, Mapping | pd.DataFrame | os.PathLike)
        own = self.named(list(users), recent) if is_named else self.nobody(users[0])
        if own.is_known.any():
            events = after_past(self._ckg, own.events(), events, self._now)
            events = replace(events, known_users=own.positions)
        return Customers(users, own.positions, np.ones(len(users), bool), lambda: events)

    def of(
        self, customers: Customers, include_seen: bool | None, reader: Scorer | None = None
    ) -> Audience:
        """Those whose events have changed are scored by ``reader``, or else by the model's own.

        A model that cannot read a history keeps its scores, and only leaves out what is new.
        """
        _, positions, is_changed, events = customers
        scorers, subjects = self.stored(include_seen).scorers, positions
        scored_by = np.where(positions >= 0, self.scored_by[positions], POPULAR)
        if is_changed.any() and (reader := reader or self.reader()):
            usable = events().positive().limited_to(self._fitted.n_items)
            inner: Any = with_seen_items(reader) if include_seen else reader
            scorer: Scorer = GivenHistories(inner, usable)
            is_read, has_history = is_changed, np.diff(usable.offsets) > 0
            if isinstance(inner, RerankingScorer) and not is_changed.all():
                scorer = PartlyFitted(inner, usable, ~is_changed & (scored_by == MODEL))
                is_read = is_changed | (has_history & (scored_by != POPULAR))
            by_history = np.where(has_history, len(scorers), POPULAR)
            scored_by = np.where(is_read, by_history, scored_by)
            subjects = np.where(is_read, np.arange(len(positions)), positions)
            scorers = [*scorers, scorer]
        excluded = self.excluded(customers, include_seen)
        return Audience(scorers, scored_by, excluded, customers.ids.take, subjects)

    def excluded(self, customers: Customers, include_seen: bool | None) -> sparse.csr_array:
        if customers.is_changed.any() or not customers.is_known.all():
            return excluded_items(customers.events(), self._lists_seen(include_seen))
        return self.stored(include_seen).excluded[customers.positions]

    def _pasts(self, positions: np.ndarray, live: Mapping[int, Events]) -> Events:
        """A history for each position: the one that ``live`` has for its row, or the graph's."""
        is_stored = positions >= 0
        is_stored[[*live]] = False
        rows = np.flatnonzero(is_stored)
        parts = [self.events.of_users(positions[rows]), *live.values()]
        columns = {
            name: np.concatenate([getattr(x, name) for x in parts]) for name in parts[0].columns()
        }
        owners = [rows[parts[0].users], *(np.full(len(own), row) for row, own in live.items())]
        columns["users"] = np.concatenate(owners).astype(np.int32)
        kinds = max((part.event_types for part in parts), key=len)
        joined = replace(parts[0], n_users=len(positions), event_types=kinds, known_users=positions)
        order = columns["users"].argsort(kind="stable")
        return replace(joined, **{name: x[order] for name, x in columns.items()})  # type: ignore[arg-type]

    def _known(self, include_seen: bool | None) -> Audience:
        """A row for each user of the graph."""
        scorers = [self._scorer, *([self.ahead] if (self.scored_by == AHEAD).any() else [])]
        scorers = [*map(_with_seen_items, scorers)] if include_seen else scorers
        excluded = excluded_items(self.events, self._lists_seen(include_seen))
        users = np.arange(len(self._ckg.users))
        return Audience(
            [self.popular, *scorers], self.scored_by, excluded, self._ckg.users.ids, users
        )

    def _lists_seen(self, include_seen: bool | None) -> bool:
        return self._ckg.repeats if include_seen is None else include_seen

    @cached_property
    def _now(self) -> Any:
        return None if self.events.times is None else self.events.times.max()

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
