"""Exact terms for the paths from a user to an item, and the habits that a node's edges show.

All of it is a function of a history and of the graph, so it serves new users and live events too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.ordering import packed
from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.products import times_dense
from kgrec_dpao.scoring.rhythms import clocks

# Half-lives. Weights of either sign on several of them can also say "not yet" and "overdue".
_VISITS = {"last_visit": 1, "recent_visits": 6}
_DAYS = {"last_days": 3, "last_weeks": 20, "last_months": 120}
OWN_TERMS = ("had", "count", *_VISITS, *_DAYS, "viewed", "last_viewed")
FAR_TERMS = ("layers", "users", "entities")  # the backbone, and three hops through such nodes
TERMS = (*FAR_TERMS, *OWN_TERMS, "prior")  # the last is 1, so that its weight is an item's prior
OWN = slice(len(FAR_TERMS), -1)
_MOST_WALKED_EDGES = 2_000_000  # a list costs two passes over them, about 2 ms
_USERS_AT_ONCE = 50_000


class OwnEdges(NamedTuple):
    """One hop: an entry for each distinct (user, item) of some histories, sorted in that order."""

    users: np.ndarray
    items: np.ndarray
    terms: np.ndarray  # (edges, OWN_TERMS)
    is_repeated: np.ndarray

    def term(self, name: str) -> np.ndarray:
        return self.terms[:, OWN_TERMS.index(name)]


def own_edges(histories: Events, now: np.datetime64 | None = None) -> OwnEdges:
    """Days run back from ``now``, by default from the user's latest event.

    A visit is all of a user's events of one moment. Without times, every event is of the latest.

    >>> edges = own_edges(Events.of([0, 0, 0], [2, 1, 2], n_users=1, n_items=3, times=[1, 2, 3]))
    >>> edges.items.tolist(), np.expm1(edges.term("last_visit")).round(2).tolist()
    ([1, 2], [0.5, 1.25])
    """
    keys, rows = np.unique(packed(histories.users, histories.items), return_inverse=True)
    amounts = histories.weights if histories.are_weights_given else None
    is_target, (visits, days) = histories.has_role(TARGET), _ages(histories, now)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(rows, values if amounts is None else values * amounts, len(keys))

    counts = total(is_target)
    terms = [
        counts > 0,
        np.log1p(counts),
        *(np.log1p(total(is_target * np.exp2(-visits / h))) for h in _VISITS.values()),
        *(np.log1p(total(is_target * np.exp2(-days / h))) for h in _DAYS.values()),
        counts == 0,
        np.log1p(total(~is_target * np.exp2(-visits / _VISITS["recent_visits"]))),
    ]
    table = np.stack(terms, axis=1, dtype=np.float32)
    return OwnEdges(keys >> 32, keys & 0xFFFFFFFF, table, counts > 1)


def _ages(events: Events, now: np.datetime64 | None) -> tuple[np.ndarray, np.ndarray]:
    """How many visits and how many days ago each event was."""
    if now is None and events.times is not None and len(events):
        now = events.times.min()  # a user's own latest event is then the later one
    ages, zeros = dict(clocks(events, now)), np.zeros(len(events), np.float32)
    return ages.get("visits", zeros), ages.get("days", zeros)


def habits(nodes: np.ndarray, edges: OwnEdges, n_nodes: int) -> np.ndarray:
    """A row of sums for each node: its edges, those walked again, and each of their terms."""
    columns = [None, edges.is_repeated, *edges.terms.T]
    return np.stack([np.bincount(nodes, column, n_nodes) for column in columns], axis=1)


def repeats_and_recency(sums: np.ndarray) -> np.ndarray:
    """From ``habits``: the share of a node's edges that were walked again, and their recency."""
    columns = [1, 2 + OWN_TERMS.index("recent_visits")]
    return (sums[:, columns] / sums[:, :1].clip(min=1)).astype(np.float32)


def habits_of_nodes(log: Events) -> tuple[np.ndarray, np.ndarray]:
    """Those of the users and of the items. An item's days run back from the end of the log."""
    of_users, of_items = [], np.zeros((log.n_items, 2 + len(OWN_TERMS)))
    now = log.times.max() if log.times is not None and log.is_dated else None
    for start in range(0, log.n_users, _USERS_AT_ONCE):
        some = log.of_users(np.arange(start, min(start + _USERS_AT_ONCE, log.n_users)))
        edges = own_edges(some)
        of_users.append(habits(edges.users, edges, some.n_users))
        edges = edges if now is None else own_edges(some, now)
        of_items += habits(edges.items, edges, log.n_items)
    return np.vstack(of_users), of_items


class Terms(NamedTuple):
    """All that the agents weigh, for some users and every item."""

    far: dict[str, np.ndarray]  # (users, items) each: the ``FAR_TERMS`` that the graph has
    edges: OwnEdges
    states: np.ndarray  # of the users

    def at(self, items: np.ndarray) -> np.ndarray:
        """(users, columns, TERMS), for a row of ``items`` per user."""
        table = np.zeros((*items.shape, len(TERMS)), np.float32)
        for name, values in self.far.items():
            table[:, :, TERMS.index(name)] = np.take_along_axis(values, items, axis=1)
        own, wanted = packed(*self.edges[:2]), packed(*np.broadcast_arrays(_rows(items), items))
        places = np.searchsorted(own, wanted)
        is_own = np.append(own, -1)[places] == wanted
        table[is_own, OWN] = self.edges.terms[places[is_own]]
        table[:, :, -1] = 1
        return table


def _rows(table: np.ndarray) -> np.ndarray:
    return np.arange(len(table))[:, None]


@dataclass(frozen=True, eq=False)
class Paths:
    """The graph as the terms and the states read it.

    With ``own_apart``, an item that the user has had is judged by that edge alone. It is for logs
    with repeats, where a trained user's vector would remember the purchase but not its age.
    """

    known: Events  # of the known users, with a column for each row of ``links``
    links: sparse.csr_array  # see ``graph.item_links``; empty for a model that reads no triples
    own_apart: bool

    def terms(self, histories: Events, layers: np.ndarray) -> Terms:
        """``layers`` are the backbone's logits for these users, and are overwritten."""
        edges = own_edges(histories.positive().limited_to(self.known.n_items))
        far = {"layers": layers, **self._walked(edges, histories.n_users)}
        if self.own_apart:
            had = edges.term("had") > 0
            for values in far.values():
                values[edges.users[had], edges.items[had]] = 0
        sums = habits(edges.users, edges, histories.n_users)
        return Terms(far, edges, _states(sums, self._user_scale))

    def shares(self, edges: OwnEdges, item: int) -> Iterator[tuple[str, np.ndarray]]:
        """For each kind of walk from one user to ``item``: the share that starts at each edge."""
        for name, (steps, _) in self._steps.items():
            flows = _strengths(edges) * (steps[edges.items] @ steps[[item]].toarray()[0])
            yield name, flows / max(flows.sum(), 1e-20)

    def _walked(self, edges: OwnEdges, n_users: int) -> dict[str, np.ndarray]:
        """log(1 + x), for walks that end at an item x times as often as at the average one."""
        starts, terms = np.zeros((self.known.n_items, n_users), np.float32), {}
        starts[edges.items, edges.users] = _strengths(edges)
        for name, (steps, transposed) in self._steps.items():
            ends = times_dense(steps, times_dense(transposed, starts))
            ends = np.ascontiguousarray(np.asarray(ends).T)
            ends /= ends.mean(axis=1, keepdims=True).clip(min=1e-20)
            terms[name] = np.log1p(ends, out=ends)
        return terms

    @cached_property
    def _steps(self) -> dict[str, tuple[sparse.csr_array, sparse.csr_array]]:
        """For each kind of walk, the item × node matrix of its steps, and its transpose.

        As in LightGCN, an edge is divided by the roots of the degrees of both its ends.
        """
        pairs = self.known.binary
        by_user = pairs[:: 1 + pairs.nnz // _MOST_WALKED_EDGES].T.tocsr()
        by_entity = self.links[:, self.links.sum(axis=0) > 1]
        steps = {}
        for name, edges in (("users", by_user), ("entities", by_entity)):
            if edges.nnz:
                of_items, of_nodes = (edges.sum(axis=axis).clip(min=1) ** 0.5 for axis in (1, 0))
                scaled = (edges / of_items[:, None] / of_nodes).astype(np.float32)
                steps[name] = scaled.tocsr(), scaled.T.tocsr()
        return steps

    @cached_property
    def user_states(self) -> np.ndarray:
        return _states(self.known_habits[0], self._user_scale)

    @cached_property
    def item_states(self) -> np.ndarray:
        return _states(self.known_habits[1], _scale(self.known_habits[1]))

    @cached_property
    def known_habits(self) -> tuple[np.ndarray, np.ndarray]:
        return habits_of_nodes(self.known)

    @cached_property
    def _user_scale(self) -> np.ndarray:
        return _scale(self.known_habits[0])


def _strengths(edges: OwnEdges) -> np.ndarray:
    """Walks start at all of a user's items, and more often at the recent ones."""
    return 0.2 + edges.term("recent_visits") + edges.term("last_viewed")


def _logs(sums: np.ndarray) -> np.ndarray:
    """Of the degree, and of the other ``habits`` per edge, which a few edges move only a little."""
    degrees = sums[:, :1]
    return np.log(np.hstack([1 + degrees, (sums[:, 1:] + 0.3) / (degrees + 3)]))


def _scale(sums: np.ndarray) -> np.ndarray:
    """The mean and the deviation over the nodes with edges, so that a growing log shifts little."""
    logs = _logs(sums[sums[:, 0] > 0])
    return np.stack([logs.mean(axis=0), logs.std(axis=0) + 1e-3])


def _states(sums: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The last column marks a node without edges."""
    return np.hstack([(_logs(sums) - scale[0]) / scale[1], sums[:, :1] == 0]).astype(np.float32)
