"""The node types and edge types of a CKG, and how they are numbered."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from kgrec_dpao.data.attributes.triples import NODE_TYPES

INTERACTS, INTERACTED_BY = "interacts", "interacted_by"

CanonicalEdgeType = tuple[str, str, str]  # DGL's (source type, name, destination type)


@dataclass(frozen=True)
class Schema:
    """The one place that says how nodes and edge types are named and numbered.

    The heterograph counts nodes within their type. Flat views count the users, then the items,
    then the entities, and number the edge types as ``edge_types`` lists them:

    1. ``R_inverse`` for each relation R, from tail to head, so that the head aggregates its tail
    2. ``R`` for each relation, from head to tail
    3. ``interacted_by``, from item to user
    4. ``interacts``, from user to item

    The heterograph also has an edge type and an inverse for each of ``event_types``.
    """

    n_users: int
    n_items: int
    n_entities: int
    relations: tuple[str, ...]
    event_types: tuple[str, ...] = ()

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(NODE_TYPES, (self.n_users, self.n_items, self.n_entities), strict=True))

    @cached_property
    def offsets(self) -> dict[str, int]:
        """The flat number of each type's first node."""
        return dict(zip(NODE_TYPES, accumulate(self.sizes.values(), initial=0), strict=False))

    def nodes(self, node_type: str) -> range:
        """The flat numbers of one type's nodes."""
        return range(self.offsets[node_type], self.offsets[node_type] + self.sizes[node_type])

    def typed(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For flat node numbers, each one's place in ``NODE_TYPES`` and its number in that type."""
        offsets = np.array([*self.offsets.values()])
        types = np.searchsorted(offsets, nodes, side="right") - 1
        return types, nodes - offsets[types]

    @cached_property
    def relation_edge_types(self) -> list[tuple[str, str]]:
        """The names of each relation's edge type and of its inverse."""
        return _edge_type_names(self.relations, {INTERACTS, INTERACTED_BY})

    @cached_property
    def event_edge_types(self) -> list[tuple[str, str]]:
        """The names of each event type's edge type, from user to item, and of its inverse."""
        return _edge_type_names(self.event_types, set(self.edge_types))

    @cached_property
    def triple_edge_types(self) -> list[str]:
        """The edge types that come from triples. They are numbered first."""
        names = self.relation_edge_types
        return [*(inverse for _, inverse in names), *(forward for forward, _ in names)]

    @cached_property
    def edge_types(self) -> list[str]:
        return [*self.triple_edge_types, INTERACTED_BY, INTERACTS]

    @cached_property
    def edge_type_ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.edge_types)}

    def relation_of(self, edge_type: int) -> tuple[int, bool] | None:
        """The relation behind an edge type, and whether the edge runs from its head to its tail.

        None for an interaction.
        """
        if edge_type >= len(self.triple_edge_types):
            return None
        is_forward, relation = divmod(edge_type, len(self.relations))
        return relation, bool(is_forward)


def _edge_type_names(names: tuple[str, ...], reserved: set[str]) -> list[tuple[str, str]]:
    """A name that is taken gains a ``_``."""
    taken = {*reserved, *names}

    def free(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    forward = [free(name) if name in reserved else name for name in names]
    return [(name, free(f"{name}_inverse")) for name in forward]
