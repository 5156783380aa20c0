"""A log of events as parallel arrays: who did what to which item, when and how much."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.identity import NO_BASKET
from kgrec_dpao.data.events.ordering import dense_ranks, packed, run_starts, sort_order
from kgrec_dpao.data.events.types import INTERACTION, NEGATIVE, TARGET, EventRole, EventType

# The arrays that a log may lack, by the name of the table's column that each comes from.
DETAILS = {"time": "times", "weight": "weights", "basket": "baskets", "value": "values"}
COLUMNS = ("users", "items", "types", *DETAILS.values())
GAPS = {"weights": np.float32(1), "baskets": np.int64(NO_BASKET), "values": np.float32("nan")}
_FEW_EVENTS = 2048  # such as a request's, which a plain sort orders sooner


class EventEdges(NamedTuple):
    """One entry per distinct (user, item, type), sorted in that order."""

    users: np.ndarray
    items: np.ndarray
    types: np.ndarray
    times: np.ndarray | None  # of the last event
    counts: np.ndarray  # int32
    weights: np.ndarray  # float32: the sum of the events' weights, or their count if they have none
    last: np.ndarray  # the row of the last event, to index ``Events.ages()`` and the like


@dataclass(frozen=True, eq=False)
class Events:
    """Events sorted by user and then by time. Build them with ``Events.of``, which sorts.

    This is both a part of a graph's log and the form in which histories are given to a scorer.

    Attributes:
        users, items: int32 positions, below ``n_users`` and ``n_items``.
        types: uint8 positions in ``event_types``.
        times: ``datetime64`` if they are real dates, numbers if they only give an order, or None.
        weights: Positive float32 amounts, such as quantities, or None.
        baskets: An int64 that a user's events of one order or session share, or None. It is
            ``NO_BASKET`` for an event outside any.
        values: What each event was worth, as float32 with NaN where that is unknown, or None.
        are_weights_given: Whether a caller chose the weights, so that a scorer takes them as they
            are. Amounts from a log count only as far as validation found them to help.

    >>> events = Events.of([0, 1, 0], [2, 2, 1], n_users=2, n_items=3, times=[9, 4, 5])
    >>> events.items.tolist(), events.offsets.tolist(), events.ages().tolist()
    ([1, 2, 2], [0, 2, 3], [1, 0, 0])
    """

    n_users: int
    n_items: int
    users: np.ndarray
    items: np.ndarray
    types: np.ndarray
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    event_types: tuple[EventType, ...] = (INTERACTION,)
    are_weights_given: bool = False
    known_users: np.ndarray | None = None  # for a scorer: each history's user in its own model
    baskets: np.ndarray | None = None
    values: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        users: np.typing.ArrayLike,
        items: np.typing.ArrayLike,
        n_users: int,
        n_items: int,
        *,
        types: np.typing.ArrayLike | None = None,
        times: np.typing.ArrayLike | None = None,
        weights: np.typing.ArrayLike | None = None,
        baskets: np.typing.ArrayLike | None = None,
        values: np.typing.ArrayLike | None = None,
        event_types: tuple[EventType, ...] = (INTERACTION,),
        pair_hash: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> Self:
        """Sort the columns. Without ``types``, every event is of the first type.

        A user's events of one moment keep the order given. With ``pair_hash``, a function of users
        and items, they follow it instead, so that neither ids nor the rows' order mean anything.
        """
        users, items = np.asarray(users, dtype=np.int32), np.asarray(items, dtype=np.int32)
        events = cls(
            n_users,
            n_items,
            users,
            items,
            np.zeros(len(users), np.uint8) if types is None else np.asarray(types, np.uint8),
            None if times is None else np.asarray(times),
            None if weights is None else np.asarray(weights, dtype=np.float32),
            event_types,
            baskets=None if baskets is None else np.asarray(baskets, dtype=np.int64),
            values=None if values is None else np.asarray(values, dtype=np.float32),
        )
        return events.where(events._order(pair_hash))

    @classmethod
    def from_matrix(cls, rows: sparse.csr_array) -> Self:
        """An event, without a time or a weight, for each entry of a user × item matrix."""
        users = np.repeat(np.arange(rows.shape[0], dtype=np.int32), np.diff(rows.indptr))
        items = rows.indices.astype(np.int32, copy=False)
        return cls(rows.shape[0], rows.shape[1], users, items, np.zeros(len(users), np.uint8))

    @classmethod
    def single(cls, items: np.ndarray, n_items: int) -> Self:
        """One user who has ``items``, at no particular time."""
        return cls.of(np.zeros(len(items)), items, 1, n_items)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def is_dated(self) -> bool:
        """Whether the times are real dates, which can be compared between users."""
        return self.times is not None and self.times.dtype.kind == "M"

    @cached_property
    def is_plain(self) -> bool:
        """Whether the events say no more than their distinct pairs do."""
        if self.columns().keys() & DETAILS.values():
            return False
        is_one_type = self.has_role(TARGET).all() and (self.types == self.types[:1]).all()
        return bool(is_one_type and self.matrix().nnz == len(self))

    @cached_property
    def offsets(self) -> np.ndarray:
        """User u's events are the rows ``offsets[u]:offsets[u + 1]``."""
        return np.searchsorted(self.users, np.arange(self.n_users + 1, dtype=np.int32))

    @cached_property
    def binary(self) -> sparse.csr_array:
        """The user × item matrix with a 1 for each pair that has an event."""
        matrix = self.matrix()
        matrix.data[:] = 1
        return matrix

    @property
    def strengths(self) -> sparse.csr_array:
        """``binary``, or the weights of its entries where a caller gave them."""
        return self.matrix(self.weights) if self.are_weights_given else self.binary

    @property
    def sizes(self) -> np.ndarray:
        """Each user's number of distinct items."""
        return np.diff(self.binary.indptr)

    def ages(self) -> np.ndarray:
        """How many of the user's events are later than each event, as int32.

        Events of one moment, such as a basket, have the same age. Without times, all ages are 0.
        """
        if self.times is None:
            return np.zeros(len(self), dtype=np.int32)
        starts = np.flatnonzero(run_starts(self.users) | run_starts(self.times))
        ends = np.append(starts[1:], len(self))[: len(starts)]
        later = self.offsets[self.users[starts] + 1] - ends
        return np.repeat(later.astype(np.int32), ends - starts)

    def has_role(self, role: EventRole) -> np.ndarray:
        """Mark the events whose type has this role."""
        return np.array([kind.role == role for kind in self.event_types])[self.types]

    def with_role(self, role: EventRole) -> Self:
        """The events whose type has this role."""
        return self.where(self.has_role(role))

    def positive(self) -> Self:
        """The target and evidence events: what a model should take as a history."""
        return self.where(~self.has_role(NEGATIVE))

    def where(self, rows: np.ndarray) -> Self:
        """The events that a mask marks, or those at ascending positions."""
        if rows.dtype == bool and rows.all():
            return self
        return replace(self, **{name: column[rows] for name, column in self.columns().items()})

    def of_users(self, users: np.ndarray) -> Self:
        """The histories of ``users``, who are renumbered 0, 1, ... in the order given."""
        starts = self.offsets[users]
        sizes = self.offsets[np.asarray(users) + 1] - starts
        rows = np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)
        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        return replace(self.where(rows), n_users=len(sizes), users=owners)

    def resized(self, n_users: int, n_items: int) -> Self:
        """The same events among other numbers of users and items, less those that do not fit."""
        if (n_users, n_items) == (self.n_users, self.n_items):
            return self
        inside = self.where((self.users < n_users) & (self.items < n_items))
        return replace(inside, n_users=n_users, n_items=n_items)

    def limited_to(self, n_items: int) -> Self:
        """Without the items from position ``n_items`` on, which a model does not know."""
        return self.resized(self.n_users, min(n_items, self.n_items))

    def renumbered(self, users: np.ndarray, items: np.ndarray, n_users: int, n_items: int) -> Self:
        """Move user u to ``users[u]`` and item i to ``items[i]``. A -1 drops its events."""
        new_users = users.astype(np.int32)[self.users]
        new_items = items.astype(np.int32)[self.items]
        moved = replace(self, n_users=n_users, n_items=n_items, users=new_users, items=new_items)
        moved = moved.where((new_users >= 0) & (new_items >= 0))
        return moved.where(np.argsort(moved.users, kind="stable"))

    def followed_by(self, later: Self) -> Self:
        """Both logs as one. They number ids and types alike, and both have times or neither."""
        if not len(later):
            return self
        names = self.columns() | {name: x for name, x in later.columns().items() if name in GAPS}
        both = {name: np.concatenate([self._filled(name), later._filled(name)]) for name in names}
        joined = replace(self, **both)  # type: ignore[arg-type]
        return joined.where(joined._order())

    def matrix(self, values: np.ndarray | None = None) -> sparse.csr_array:
        """The float32 user × item matrix of each pair's sum of ``values``, by default its count."""
        data = np.ones(len(self), np.float32) if values is None else values.astype(np.float32)
        offsets = self.offsets.astype(np.int32)
        matrix = sparse.csr_array((data, self.items.copy(), offsets), (self.n_users, self.n_items))
        matrix.sum_duplicates()
        return matrix

    def by_basket(self) -> Self:
        """The target events with each basket as a user, so that ``binary`` is basket × item.

        Events that name no basket are one if they share a user and, given times, a moment.

        >>> Events.of([0, 0, 0], [2, 1, 2], 1, 3, baskets=[5, 5, 8]).by_basket().sizes.tolist()
        [2, 1]
        """
        events = self.with_role(TARGET)
        named = events._filled("baskets")
        moments = 0 if events.times is None else dense_ranks(events.times)
        keys = packed(events.users, dense_ranks(np.where(named == NO_BASKET, moments, named)))
        distinct, rows = np.unique(keys, return_inverse=True)
        baskets = replace(events, n_users=len(distinct), users=rows.astype(np.int32))
        return baskets.where(baskets._order())

    def pairs(self) -> np.ndarray:
        """The sorted distinct ``(user, item)`` rows, as int32."""
        return np.stack(self.matrix().nonzero(), axis=1, dtype=np.int32)

    def is_among(self, marked: sparse.csr_array) -> np.ndarray:
        """Mark the events whose pair has a non-zero entry in a user × item matrix."""
        # SciPy's indexing fails on unpickled arrays, which is what a study's workers have.
        users, items = self.users.copy(), self.items.copy()
        return marked[users, items] != 0 if len(self) else np.zeros(0, dtype=bool)

    def edges(self) -> EventEdges:
        """The events aggregated to one edge per user, item and type."""
        keys = packed(self.users, self.items)
        if len(self) <= _FEW_EVENTS:
            order = np.lexsort([self.types, keys])
        else:
            order = sort_order(keys, lambda rows: self.types[rows], lambda rows: rows)
        starts = np.flatnonzero(run_starts(keys[order]) | run_starts(self.types[order]))
        counts = np.diff(starts, append=len(self))
        last = order[starts + counts - 1]
        sums = counts if self.weights is None else np.add.reduceat(self.weights[order], starts)
        return EventEdges(
            self.users[last],
            self.items[last],
            self.types[last],
            None if self.times is None else self.times[last],
            counts.astype(np.int32),
            sums.astype(np.float32),
            last,
        )

    def matching(self, interactions: sparse.csr_array) -> Self:
        """The events whose target pairs are exactly the entries of a user × item matrix.

        A target pair that the matrix lacks loses all its events, since a view would give away a
        hidden purchase. An entry without a target event gets one, as old as the oldest event.
        """
        events = self.resized(*interactions.shape)
        surplus = events.with_role(TARGET).matrix().sign() - interactions
        if not surplus.nnz:
            return events
        kept, missing = events.where(~events.is_among(surplus > 0)), self.from_matrix(surplus < 0)
        first_target = [kind.role for kind in self.event_types].index(TARGET)
        added = replace(missing, types=missing.types + first_target, event_types=self.event_types)
        if self.times is not None:
            oldest = self.times.min() if len(self) else np.zeros((), self.times.dtype)
            added = replace(added, times=np.full(len(added), oldest))
        return added.followed_by(kept) if len(added) else kept

    def columns(self) -> dict[str, np.ndarray]:
        """The arrays that these events have, by name."""
        return {name: array for name in COLUMNS if (array := getattr(self, name)) is not None}

    def _filled(self, name: str) -> np.ndarray:
        column = getattr(self, name)
        return np.full(len(self), GAPS[name]) if column is None else column

    def _order(
        self, pair_hash: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        keys = self.users if self.times is None else packed(self.users, dense_ranks(self.times))
        if pair_hash is None:
            return np.argsort(keys, kind="stable")
        rest = [array for name, array in self.columns().items() if name not in ("users", "times")]
        return sort_order(
            keys,
            lambda rows: pair_hash(self.users[rows], self.items[rows]),
            *(array.__getitem__ for array in rest),
        )


class EventParts(NamedTuple):
    """The events of each part of a split."""

    train: Events
    valid: Events
    test: Events

    @classmethod
    def unsplit(cls, first: Events, *others: Events) -> Self:
        """All these events as the training part."""
        nothing = first.where(np.arange(0))
        return cls(reduce(Events.followed_by, others, first), nothing, nothing)

    def with_items(self, places: np.ndarray, n_items: int) -> Self:
        """The same events with item i at ``places[i]``."""
        users = np.arange(self.train.n_users)
        return type(self)(*(part.renumbered(users, places, len(users), n_items) for part in self))
