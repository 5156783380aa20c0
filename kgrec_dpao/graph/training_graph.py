"""The part of a CKG that a model may learn from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.types import EVIDENCE, INTERACTION
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.heterograph import to_heterograph
from kgrec_dpao.graph.schema import Schema

if TYPE_CHECKING:
    from kgrec_dpao._dgl import dgl

_EDGES_HELD_TWICE = 2_500_000


def pair_matrix(pairs: np.ndarray, n_users: int, n_items: int) -> sparse.csr_array:
    """The binary user × item matrix of distinct ``(user, item)`` rows, with sorted columns."""
    ones = np.ones(len(pairs), dtype=np.float32)
    users, items = (column.astype(np.int32) for column in pairs.T)  # SciPy keeps their type
    return sparse.csr_array((ones, (users, items)), shape=(n_users, n_items))


@dataclass(frozen=True, eq=False)
class TrainingGraph:
    """Training data as numbers. Models are given this, so they never see held-out events.

    Nodes are numbered users first, then items, then entities. ``pairs`` has a row
    ``(user, item)`` per distinct target pair, each counted from 0; ``triples`` has rows
    ``(head node, relation, tail node)``, without inverses.

    ``events`` is the log behind the pairs, or None if it has no times, types, weights or repeats.
    It always agrees with ``pairs``: a copy with fewer pairs has none of the removed pairs' events.
    """

    n_users: int
    n_items: int
    n_entities: int
    n_relations: int
    pairs: np.ndarray
    triples: np.ndarray
    events: Events | None = None
    item_features: np.ndarray | None = None  # (n_items, d) float32, centred; zeros without text
    relations: tuple[str, ...] = ()  # their names; by default they go by their numbers
    repeats: bool = False  # whether a user's next target may be an item that they have had
    guests: Events | None = None  # the baskets without a user, each numbered as a user would be

    def __post_init__(self) -> None:
        if self.events is not None:
            object.__setattr__(self, "events", self.events.matching(self.interactions))

    @cached_property
    def schema(self) -> Schema:
        relations = self.relations or tuple(map(str, range(self.n_relations)))
        kinds = () if self.events is None else self.events.event_types
        event_types = () if kinds == (INTERACTION,) else tuple(kind.name for kind in kinds)
        return Schema(self.n_users, self.n_items, self.n_entities, relations, event_types)

    @cached_property
    def graph(self) -> dgl.DGLGraph:
        """The heterograph that ``CKG.graph`` describes. Backbones take their edges from it."""
        return to_heterograph(
            self.schema, self.pairs, self.triples, self.events, self.item_features
        )

    def structure(self) -> dgl.DGLGraph:
        """``graph``, for deriving a view. A large one is not kept, so that edges are held once."""
        if "graph" in vars(self) or len(self.pairs) + len(self.triples) <= _EDGES_HELD_TWICE:
            return self.graph
        return replace(self, item_features=None).graph

    def without_items(self, hidden: np.ndarray) -> Self:
        """A copy in which the marked items keep their triples, but have no pair and no event."""
        events = None if self.events is None else self.events.where(~hidden[self.events.items])
        guests = None if self.guests is None else self.guests.where(~hidden[self.guests.items])
        return replace(
            self, pairs=self.pairs[~hidden[self.pairs[:, 1]]], events=events, guests=guests
        )

    def with_evidence_as_pairs(self) -> Self:
        """A copy for a model that knows only pairs, in which a view counts as a purchase does."""
        if self.events is None or not self.events.has_role(EVIDENCE).any():
            return self
        return replace(self, pairs=self.histories.pairs().astype(np.int64), events=None)

    def item_side(self, use_guests: bool) -> sparse.csr_array:
        """``interactions`` and, if asked, a further row for each guest's basket."""
        if not (use_guests and self.guests):
            return self.interactions
        return sparse.vstack([self.interactions, self.guests.binary], format="csr")

    @cached_property
    def histories(self) -> Events:
        """The target and evidence events; one for each pair where ``events`` is None."""
        events = self.events
        own = Events.from_matrix(self.interactions) if events is None else events.positive()
        if not own.has_role(EVIDENCE).any():  # the two matrices are equal, so one is held
            vars(own)["binary"] = self.interactions
        return own

    @property
    def n_nodes(self) -> int:
        return self.n_users + self.n_items + self.n_entities

    @property
    def user_nodes(self) -> range:
        return self.schema.nodes("user")

    @property
    def item_nodes(self) -> range:
        return self.schema.nodes("item")

    @cached_property
    def interactions(self) -> sparse.csr_array:
        """The binary user × item matrix X."""
        return pair_matrix(self.pairs, self.n_users, self.n_items)
