"""The part of a CKG that a model may learn from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.histories import Histories


def pair_matrix(pairs: np.ndarray, n_users: int, n_items: int) -> sparse.csr_array:
    """The binary user × item matrix of distinct ``(user, item)`` rows, with sorted columns."""
    ones = np.ones(len(pairs), dtype=np.float32)
    users, items = (column.astype(np.int32) for column in pairs.T)  # SciPy keeps their type
    return sparse.csr_array((ones, (users, items)), shape=(n_users, n_items))


@dataclass(frozen=True, eq=False)
class TrainingGraph:
    """Training pairs and facts as numbers. Models are given this, so they never see held-out pairs.

    Nodes are numbered users first, then items, then entities. ``pairs`` has a row
    ``(user, item)`` per interaction, each counted from 0; ``triples`` has a row
    ``(head node, relation, tail node)`` per fact, without inverses.
    """

    n_users: int
    n_items: int
    n_entities: int
    n_relations: int
    pairs: np.ndarray
    triples: np.ndarray

    @property
    def n_nodes(self) -> int:
        return self.n_users + self.n_items + self.n_entities

    @property
    def user_nodes(self) -> range:
        return range(self.n_users)

    @property
    def item_nodes(self) -> range:
        return range(self.n_users, self.n_users + self.n_items)

    @cached_property
    def interactions(self) -> sparse.csr_array:
        """The binary user × item matrix X."""
        return pair_matrix(self.pairs, self.n_users, self.n_items)

    @cached_property
    def histories(self) -> Histories:
        """Every user's training interactions, in the form that scorers take."""
        return Histories(self.interactions)
