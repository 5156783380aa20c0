"""The Collaborative Knowledge Graph."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.graph.training_graph import TrainingGraph


@dataclass(frozen=True, eq=False, repr=False)
class CKG:
    """Users, items and entities, joined by interactions and facts, with a fixed split.

    ``train``, ``valid`` and ``test`` are disjoint, sorted int32 arrays of distinct
    ``(user, item)`` positions. ``triples`` is a sorted int32 array of distinct
    ``(head, relation, tail)`` rows without inverses; its heads and tails count through the users,
    then the items, then the entities.

    The last ``test_only_users`` users and ``test_only_items`` items occur in the test part alone.
    They stand last so that the test part cannot move any other id.
    """

    users: Vocabulary
    items: Vocabulary
    entities: Vocabulary
    relations: Vocabulary
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    triples: np.ndarray
    test_only_users: int = 0
    test_only_items: int = 0
    name: str | None = None
    item_labels: tuple[str, ...] | None = None  # a title for each item, "" where it has none
    provenance: dict[str, Any] = field(default_factory=dict)  # what was read, chosen and dropped

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the ids, the split and the facts."""
        vocabularies = (self.users, self.items, self.entities, self.relations)
        arrays = (self.train, self.valid, self.test, self.triples)
        sizes = [self.test_only_users, self.test_only_items, *map(len, arrays)]
        digest = hashlib.sha256(json.dumps([sizes, *map(list, vocabularies)]).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array, dtype="<i4").tobytes())
        return digest.hexdigest()

    def training_graph(self, with_validation: bool = False) -> TrainingGraph:
        """What a model may learn from: no test pair, and no id that only the test part names."""
        triples = self.triples.astype(np.int64)
        nodes = triples[:, ::2]
        first_item, first_entity = len(self.users), len(self.users) + len(self.items)
        nodes -= self.test_only_users * (nodes >= first_item) + self.test_only_items * (
            nodes >= first_entity
        )
        pairs = np.concatenate([self.train, self.valid]) if with_validation else self.train
        return TrainingGraph(
            n_users=len(self.users) - self.test_only_users,
            n_items=len(self.items) - self.test_only_items,
            n_entities=len(self.entities),
            n_relations=len(self.relations),
            pairs=pairs.astype(np.int64),
            triples=triples,
        )
