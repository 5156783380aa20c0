"""Prefixes of users' histories, as nodes whose in-edges are the latest events of the prefix."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kgrec_dpao.data.events.ordering import run_starts
from kgrec_dpao.graph.events import Events

_EVENTS_AT_ONCE = 4096  # their attention weights then stay in the cache


class RecentEdges(NamedTuple):
    """An edge from each of a prefix's latest events to the prefix, sorted by prefix."""

    prefixes: np.ndarray  # counted from 0
    events: np.ndarray  # rows of the events
    ages: np.ndarray  # how many events of the prefix are later
    offsets: np.ndarray  # prefix p has the edges ``offsets[p]:offsets[p + 1]``


@dataclass(frozen=True, eq=False)
class Prefixes:
    """A prefix is named by its user and by the row of ``events`` before which it ends.

    >>> events = Events.of([0, 0, 0], [7, 8, 9], n_users=1, n_items=10, times=[1, 2, 2])
    >>> Prefixes(events, window=5).next_items(repeats=False).tolist()  # a basket has one prefix
    [[1, 8], [1, 9]]
    """

    events: Events
    window: int  # the most events of one prefix that count

    def next_items(self, repeats: bool) -> np.ndarray:
        """The ``(end of a prefix, item)`` rows to learn from: each target after its prefix.

        Events of one moment do not predict each other. Without ``repeats``, only a user's first
        target event for an item counts.
        """
        events = self.events
        rows = np.flatnonzero(events.has_role("target")) if repeats else self.first_targets()
        starts_moment = run_starts(self._moment_ends)
        ends = np.flatnonzero(starts_moment)[starts_moment.cumsum() - 1][rows]
        has_prefix = ends > events.offsets[events.users[rows]]
        return np.column_stack([ends, events.items[rows]])[has_prefix]

    def first_targets(self) -> np.ndarray:
        """The ascending rows of each user's first target event for an item."""
        events = self.events
        rows = np.flatnonzero(events.has_role("target"))
        pairs = events.users[rows].astype(np.int64) * events.n_items + events.items[rows]
        return np.sort(rows[np.unique(pairs, return_index=True)[1]])

    def edges(self, users: np.ndarray, ends: np.ndarray | None = None) -> RecentEdges:
        """The edges into the prefixes of ``users``, by default into their whole histories."""
        ends = self.events.offsets[users + 1] if ends is None else ends
        sizes = np.minimum(ends - self.events.offsets[users], self.window)
        offsets = np.concatenate([[0], sizes.cumsum()])
        prefixes = np.arange(len(users)).repeat(sizes)
        rows = np.arange(offsets[-1]) + (ends - offsets[1:])[prefixes]
        return RecentEdges(prefixes, rows, ends[prefixes] - self._moment_ends[rows], offsets)

    def packed(self, users: np.ndarray, is_asked: np.ndarray) -> np.ndarray:
        """(rows, window): the events of ``users``, one history after another, cut into rows.

        ``is_asked`` marks the events that end a prefix to learn from. What follows a user's last
        one is left out, and so is a row without any. The first events fill up the last row.

        >>> events = Events.of([0, 0, 0, 1, 1, 1], range(6), n_users=2, n_items=6)
        >>> is_asked = np.array([1, 1, 0, 1, 1, 0], dtype=bool)
        >>> Prefixes(events, window=3).packed(np.array([1, 0]), is_asked).tolist()
        [[3, 4, 0], [1, 3, 4]]
        """
        asked, starts = np.flatnonzero(is_asked), self.events.offsets[:-1]
        ends = starts.copy()
        np.maximum.at(ends, self.events.users[asked], asked + 1)
        sizes = (ends - starts)[users]
        stream = np.arange(sizes.sum()) + (ends[users] - sizes.cumsum()).repeat(sizes)
        rows = np.resize(stream, (-(-len(stream) // self.window), self.window))
        return rows[is_asked[rows].any(1)]

    def places(self, rows: np.ndarray) -> np.ndarray:
        """For each event in ``packed`` rows, how many of its history stand right before it."""
        users, steps = self.events.users[rows], np.arange(rows.shape[1])
        goes_on = (np.diff(rows, prepend=-2) == 1) & (np.diff(users, prepend=-1) == 0)
        return steps - np.maximum.accumulate(np.where(goes_on, 0, steps), axis=1)

    def padded(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Some users at a time, with a row of their latest events and one of ``places`` for each.

        Users of like lengths go together. A shorter row starts with copies of its first event, each
        of which is a history by itself. A user without events is left out.
        """
        sizes = np.diff(self.events.offsets).clip(max=self.window)
        users = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        while len(users):
            length = sizes[users[0]]
            some, users = np.split(users, [max(_EVENTS_AT_ONCE // length, 1)])
            places = (np.arange(-length, 0) + sizes[some, None]).clip(min=0)
            yield some, places + (self.events.offsets[some + 1] - sizes[some])[:, None], places

    @cached_property
    def _moment_ends(self) -> np.ndarray:
        """For each event, the row after the user's last event of the same moment."""
        return self.events.offsets[self.events.users + 1] - self.events.ages()
