"""Prefixes of users' histories, as nodes whose in-edges are the latest events of the prefix."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kgrec_dpao.data.events.ordering import run_starts
from kgrec_dpao.graph.events import Events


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
        rows = np.flatnonzero(events.has_role("target"))
        if not repeats:
            pairs = events.users[rows].astype(np.int64) * events.n_items + events.items[rows]
            rows = np.sort(rows[np.unique(pairs, return_index=True)[1]])
        starts_moment = run_starts(self._moment_ends)
        ends = np.flatnonzero(starts_moment)[starts_moment.cumsum() - 1][rows]
        has_prefix = ends > events.offsets[events.users[rows]]
        return np.column_stack([ends, events.items[rows]])[has_prefix]

    def edges(self, users: np.ndarray, ends: np.ndarray | None = None) -> RecentEdges:
        """The edges into the prefixes of ``users``, by default into their whole histories."""
        ends = self.events.offsets[users + 1] if ends is None else ends
        sizes = np.minimum(ends - self.events.offsets[users], self.window)
        offsets = np.concatenate([[0], sizes.cumsum()])
        prefixes = np.arange(len(users)).repeat(sizes)
        rows = np.arange(offsets[-1]) + (ends - offsets[1:])[prefixes]
        return RecentEdges(prefixes, rows, ends[prefixes] - self._moment_ends[rows], offsets)

    @cached_property
    def _moment_ends(self) -> np.ndarray:
        """For each event, the row after the user's last event of the same moment."""
        return self.events.offsets[self.events.users + 1] - self.events.ages()
