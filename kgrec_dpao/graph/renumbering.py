"""Where the nodes of one training graph stand in another, after nodes have come or gone."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from kgrec_dpao.graph.ckg import CKG

NEW = -1
_POLICY_ARRAYS = ("depths", "layer_weights")  # a row for every user, and then for every item


class Renumbering(NamedTuple):
    """For each node of the later graph, its position in the earlier one, or ``NEW``."""

    origins: dict[str, np.ndarray]  # by node type
    earlier_sizes: dict[str, int]

    @classmethod
    def between(cls, earlier: CKG, later: CKG) -> Self:
        """Of the two graphs' training graphs, which lack the ids that only a test part has."""
        before, after = _trained_sizes(earlier), _trained_sizes(later)
        origins = {}
        for kind, name in (("user", "users"), ("item", "items"), ("entity", "entities")):
            ids = getattr(later, name).index[: after[kind]]
            places = getattr(earlier, name).positions(ids)
            origins[kind] = np.where(places < before[kind], places, NEW)
        return cls(origins, before)

    def sizes(self, *kinds: str) -> tuple[int, int]:
        """The earlier and the later length of a table with a row for each node of these types."""
        return (
            sum(self.earlier_sizes[kind] for kind in kinds),
            sum(len(self.origins[kind]) for kind in kinds),
        )

    def moved(self, table: np.ndarray, *kinds: str) -> np.ndarray:
        """Such a table for the later graph, with zeros for the new nodes."""
        blocks, first = [], 0
        for kind in kinds:
            origins = self.origins[kind]
            block = np.zeros((len(origins), *table.shape[1:]), table.dtype)
            block[origins != NEW] = table[first + origins[origins != NEW]]
            blocks.append(block)
            first += self.earlier_sizes[kind]
        return np.concatenate(blocks)

    def destinations(self, *kinds: str) -> np.ndarray:
        """For each row of such a table, its row in the later one, or -1 if its node is gone."""
        count = self.sizes(*kinds)[0]
        rows = np.full(1 + count, NEW)
        rows[self.moved(1 + np.arange(count), *kinds)] = np.arange(self.sizes(*kinds)[1])
        return rows[1:]

    def policy(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Those of a run's arrays that say how each user and item aggregates, for the later graph.

        A new node takes the most common depth and the mean layer weights of its type.
        """
        return {name: self._choices(arrays[name]) for name in _POLICY_ARRAYS if name in arrays}

    def _choices(self, chosen: np.ndarray) -> np.ndarray:
        sides = zip(("user", "item"), np.split(chosen, [self.earlier_sizes["user"]]), strict=True)
        blocks = []
        for kind, own in sides:
            usual = np.bincount(own).argmax() if own.ndim == 1 else own.mean(0)
            blocks.append(self.moved(own, kind))
            blocks[-1][self.origins[kind] == NEW] = usual
        return np.concatenate(blocks)


def _trained_sizes(ckg: CKG) -> dict[str, int]:
    return {
        "user": len(ckg.users) - ckg.test_only_users,
        "item": len(ckg.items) - ckg.test_only_items,
        "entity": len(ckg.entities),
    }
