"""The Collaborative Knowledge Graph."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.catalogue import Catalogue
from kgrec_dpao.data.attributes.triples import NODE_TYPES
from kgrec_dpao.data.events.ordering import packed, run_starts
from kgrec_dpao.data.splits.sessions import GIVEN_CASES, continued_cases
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import UnknownId
from kgrec_dpao.features.encoder import ItemEncoder
from kgrec_dpao.graph.ckg_format import forgotten_at, write_fields
from kgrec_dpao.graph.events import EventParts, Events
from kgrec_dpao.graph.forgetting import fields_without, user_ids
from kgrec_dpao.graph.forgotten import (
    Forgotten,
    forgotten_under,
    is_stored_at,
    keep_out_under,
    note_place,
)
from kgrec_dpao.graph.heterograph import typed_triples
from kgrec_dpao.graph.schema import INTERACTS, Schema
from kgrec_dpao.graph.training_graph import TrainingGraph, pair_matrix
from kgrec_dpao.notebook import card, one_row
from kgrec_dpao.storage import Origin, PathLike, locked

if TYPE_CHECKING:
    import networkx as nx
    from torch_geometric.data import HeteroData

    from kgrec_dpao._dgl import dgl

_Part = TypeVar("_Part", np.ndarray, Events)


@dataclass(frozen=True, eq=False, repr=False)
class CKG:
    """Users, items and entities, joined by interactions and triples, with a fixed split.

    ``train``, ``valid`` and ``test`` are sorted int32 arrays of the distinct ``(user, item)``
    positions of each part's target events. They are disjoint, unless ``repeats`` is set: then a
    held-out pair counts even if an earlier part has it, and lists may hold a user's past items.
    ``events`` has every event of each part, or is None for a log of plain pairs. ``guests`` has
    the purchases in baskets without a user, as those of a single user, or is None.

    ``receipts`` has a row, the hashes of a user and of an event, for each row of the log that is
    settled and so no event: a return, and the purchase that it undid. By them an update knows
    those rows again.

    ``triples`` is a sorted int32 array of distinct ``(head, relation, tail)`` rows without
    inverses; its heads and tails count through the users, then the items, then the entities.

    ``item_features`` has a float32 row for each item, from its text or the user's own vectors, or
    is None. The rows are centred, with a mean squared length of 1; an item without any has zeros.

    ``catalogue`` has today's values, such as true prices, which filters read in place of the
    triples. Like the labels, no model learns from it, and it is not part of the fingerprint.

    The last ``test_only_users`` users and ``test_only_items`` items occur in the test part alone.
    They stand last so that the test part cannot move any other id.

    >>> import kgrec_dpao as kg
    >>> ckg = kg.load_ckg("demo")
    >>> list(ckg.relations)
    ['actor', 'country', 'director', 'genre']
    >>> user, item = ckg.train[0]
    >>> ckg.users[user]
    'alice'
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
    events: EventParts | None = None
    repeats: bool = False
    item_features: np.ndarray | None = None
    item_encoder: ItemEncoder | None = None  # which gives new items their features
    catalogue: Catalogue = field(default_factory=Catalogue)
    guests: EventParts | None = None
    receipts: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), dtype=np.int64))
    forgotten: Forgotten = field(default_factory=Forgotten)  # who is to be kept out
    origin: Origin | None = None  # if it was loaded, or derives from a graph that was

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the ids, the split, the events and the triples.

        >>> import kgrec_dpao as kg
        >>> ckg = kg.load_ckg("demo")
        >>> ckg.fingerprint == ckg.unsplit().fingerprint
        False
        """
        vocabularies = (self.users, self.items, self.entities, self.relations)
        arrays = (self.train, self.valid, self.test, self.triples)
        sizes = [self.test_only_users, self.test_only_items, *map(len, arrays)]
        digest = hashlib.sha256(json.dumps([sizes, *map(list, vocabularies)]).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array, dtype="<i4").tobytes())
        for events in (*(self.events or ()), *(self.guests or ())):
            digest.update(json.dumps([len(events), events.event_types]).encode())
            for name, array in events.columns().items():
                digest.update(f"{name} {array.dtype}".encode())
                digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        if self.repeats:
            digest.update(b"repeats")
        if self.item_features is not None:
            digest.update(np.ascontiguousarray(self.item_features, dtype="<f4").data)
        return digest.hexdigest()

    def known_pairs(self, with_validation: bool = False) -> np.ndarray:
        """The distinct target pairs of the training part, and of the validation part if asked.

        >>> import kgrec_dpao as kg
        >>> ckg = kg.load_ckg("demo")
        >>> len(ckg.known_pairs(with_validation=True)) == len(ckg.train) + len(ckg.valid)
        True
        """
        if not with_validation:
            return self.train
        pairs = np.concatenate([self.train, self._once(self.valid)])
        return _distinct(pairs) if self.repeats else pairs

    def known_events(self, with_validation: bool = False) -> Events:
        """The events behind ``known_pairs``, with the evidence and the negatives of those parts.

        >>> import kgrec_dpao as kg
        >>> ckg = kg.load_ckg("demo")
        >>> len(ckg.known_events().pairs()) == len(ckg.train)
        True
        """
        pairs = pair_matrix(self.known_pairs(with_validation), len(self.users), len(self.items))
        if self.events is None:
            return Events.from_matrix(pairs)
        return self._events_before_test(self.events, with_validation).matching(pairs)

    def baskets(self, with_validation: bool = False) -> sparse.csr_array:
        """The binary basket × item matrix behind ``known_events``, followed by the guests' baskets.

        Where the log names no baskets, what a user bought at one moment is one; without times, all
        that they bought. ``unsplit().baskets()`` has the held-out baskets too.

        >>> import kgrec_dpao as kg, pandas as pd
        >>> log = pd.DataFrame({"order": [1, 1, 2], "user": ["bo", "bo", ""], "item": [*"abb"]})
        >>> kg.build_ckg(log, split="none").baskets().toarray().tolist()
        [[1.0, 1.0], [0.0, 1.0]]
        """
        logs = self.known_events(with_validation).by_basket(), self._guests(with_validation)
        return sparse.vstack([log.binary for log in logs if log is not None], format="csr")

    def _guests(self, with_validation: bool) -> Events | None:
        parts = self.guests and self.guests[: 1 + with_validation]
        return EventParts.unsplit(*parts).train.by_basket() if parts else None

    def unsplit(self) -> CKG:
        """The same graph with every event in its training part.

        >>> import kgrec_dpao as kg
        >>> ckg = kg.load_ckg("demo")
        >>> len(ckg.unsplit().test)
        0
        """
        pairs = np.concatenate([self.train, self._once(self.valid), self._once(self.test)])
        provenance = {key: x for key, x in self.provenance.items() if key != GIVEN_CASES}
        return replace(
            self,
            train=_distinct(pairs),
            valid=self.valid[:0],
            test=self.test[:0],
            events=self.events and EventParts.unsplit(*map(self._once, self.events)),
            guests=self.guests and EventParts.unsplit(*self.guests),
            test_only_users=0,
            test_only_items=0,
            provenance=provenance | {"split": "none"},
        )

    def forget(self, users: str | Iterable[str]) -> CKG:
        """A copy without these users' ids, events and triples. The split stays as it is.

        The copy, and the runs that are trained on it, keep them out of later updates.

        >>> import kgrec_dpao as kg
        >>> "alice" in kg.load_ckg("demo").forget("alice").users
        False
        """
        ids = user_ids(users)
        if unknown := [i for i in ids if i not in self.users and not self.forgotten.covers([i])[0]]:
            raise UnknownId(f"There is no user {unknown[0]!r}; check the id. Nobody was forgotten.")
        return self.keeping_out((self.forgotten | forgotten_under(self.name)).deciding(ids))

    def keeping_out(self, others: Forgotten | None = None) -> CKG:
        """The graph without the users who have been forgotten under its name, and ``others``.

        >>> import kgrec_dpao as kg
        >>> ckg = kg.load_ckg("demo")
        >>> ckg.keeping_out() is ckg
        True
        """
        forgotten = self.forgotten | forgotten_under(self.name) | (others or Forgotten())
        if forgotten == self.forgotten:
            return self
        places = np.flatnonzero(forgotten.covers(self.users))
        notes.dropped(len(places), "forgotten users")
        changes = fields_without(self, places) if len(places) else {}
        return replace(self, forgotten=forgotten, **changes)

    def _once(self, part: _Part) -> _Part:
        """Without the given cases that a longer one continues, so that a click is learned once."""
        if not self.provenance.get(GIVEN_CASES):
            return part
        logs = [getattr(self.events, name) for name in self.provenance[GIVEN_CASES]]
        continued = np.concatenate([continued_cases(log.users, log.items) for log in logs])
        if isinstance(part, Events):
            return part.where(~np.isin(part.users, continued))
        return part[~np.isin(part[:, 0], continued)]

    def _events_before_test(self, parts: EventParts, with_validation: bool) -> Events:
        # Like ids, the types that only the test part has stand last, and are hidden.
        n_types = 1 + int(max(parts.train.types.max(initial=0), parts.valid.types.max(initial=0)))
        events = (
            parts.train.followed_by(self._once(parts.valid)) if with_validation else parts.train
        )
        return replace(events, event_types=events.event_types[:n_types])

    def training_graph(self, with_validation: bool = False) -> TrainingGraph:
        """What a model may learn from: no test pair, and no id that only the test part names.

        >>> import kgrec_dpao as kg
        >>> ckg = kg.load_ckg("demo")
        >>> ckg.training_graph().interactions.shape
        (600, 400)
        """
        triples = self.triples.astype(np.int64)
        nodes = triples[:, ::2]
        first_item, first_entity = len(self.users), len(self.users) + len(self.items)
        is_past_users, is_entity = nodes >= first_item, nodes >= first_entity
        nodes -= self.test_only_users * is_past_users + self.test_only_items * is_entity
        events = self.events and self._events_before_test(self.events, with_validation)
        n_items, guests = len(self.items) - self.test_only_items, self._guests(with_validation)
        return TrainingGraph(
            n_users=len(self.users) - self.test_only_users,
            n_items=n_items,
            n_entities=len(self.entities),
            n_relations=len(self.relations),
            pairs=self.known_pairs(with_validation).astype(np.int64),
            triples=triples,
            events=events if events and not events.is_plain else None,
            item_features=None if self.item_features is None else self.item_features[:n_items],
            relations=tuple(self.relations),
            repeats=self.repeats,
            guests=guests.limited_to(n_items) if guests else None,
        )

    @cached_property
    def graph(self) -> dgl.DGLGraph:
        """The DGL heterograph of the training pairs and the triples, each in both directions.

        Its node types are ``user``, ``item`` and ``entity``, numbered as in the vocabularies. Its
        edge types are ``interacts`` and ``interacted_by`` for the target pairs, and ``R`` and
        ``R_inverse`` for each relation and each event type R. Where the log has events, an edge
        between a user and an item has their ``count``, their total ``weight`` and the last one's
        ``time``, in Unix seconds for dates. Items with text or vectors have ``features``.

        >>> import kgrec_dpao as kg
        >>> ckg = kg.load_ckg("demo")
        >>> ckg.graph.num_edges("interacts") == len(ckg.train)
        True
        """
        graph = self.training_graph().graph
        for ntype, count in (("user", self.test_only_users), ("item", self.test_only_items)):
            if count:
                graph.add_nodes(count, ntype=ntype)
        return graph

    def to_networkx(self) -> nx.MultiDiGraph:
        """A NetworkX graph of the training pairs and the triples, without inverse edges.

        A node is ``(type, id)``, with the attributes ``type``, ``id`` and, if it has one,
        ``label``. An edge has its relation as its key and as the attribute ``relation``.

        >>> import kgrec_dpao as kg
        >>> ckg = kg.load_ckg("demo")
        >>> ckg.to_networkx().nodes["item", "amber-anchor"]["label"]
        'The Amber Anchor'
        """
        import networkx as nx

        graph, nodes = nx.MultiDiGraph(), {}
        for kind, ids in zip(NODE_TYPES, (self.users, self.items, self.entities), strict=True):
            nodes[kind] = [(kind, id_) for id_ in ids]
            graph.add_nodes_from((node, {"type": kind, "id": node[1]}) for node in nodes[kind])
        labels = zip(nodes["item"], self.item_labels or (), strict=False)
        nx.set_node_attributes(graph, {node: label for node, label in labels if label}, "label")

        schema = Schema(*self._sizes, tuple(self.relations))
        names = schema.relation_edge_types
        groups = [("user", INTERACTS, "item", self.train[:, 0], self.train[:, 1])]
        groups += [
            (head_type, names[relation][0], tail_type, heads, tails)
            for head_type, relation, tail_type, heads, tails in typed_triples(schema, self.triples)
        ]
        for head_type, name, tail_type, heads, tails in groups:
            for head, tail in zip(heads.tolist(), tails.tolist(), strict=True):
                graph.add_edge(nodes[head_type][head], nodes[tail_type][tail], name, relation=name)
        return graph

    def to_pyg(self) -> HeteroData:
        """``graph`` as PyTorch Geometric's ``HeteroData``, which needs the extra ``pyg``.

        It has the same node and edge types, numbers and edge data, and so no held-out pair. The
        items' features are their ``x``. Punctuation in a relation's name, which PyG cannot take,
        becomes a single underscore.

        >>> import kgrec_dpao as kg
        >>> ckg = kg.load_ckg("demo")
        >>> data = ckg.to_pyg()
        >>> data["user", "interacts", "item"].num_edges == len(ckg.train)
        True
        """
        from kgrec_dpao.graph.pyg import to_hetero_data  # needs torch

        return to_hetero_data(self.graph)

    def save(self, path: PathLike, force: bool = False) -> None:
        """Store the graph in the folder ``path``. Replacing a different graph needs ``force``.

        Users who were forgotten in the graph that it replaces, or under its name, are left out.

        >>> import kgrec_dpao as kg
        >>> ckg = kg.load_ckg("demo")
        >>> ckg.save("copies/demo")
        >>> kg.load_ckg("copies/demo").fingerprint == ckg.fingerprint
        True
        """
        folder = Path(path)
        note_place(self.name, folder)
        with locked(folder):
            ckg = self.keeping_out(forgotten_at(folder, self.name))
            write_fields(folder, vars(ckg), ckg.fingerprint, force)
        if is_stored_at(self.name, folder):
            keep_out_under(self.name, ckg.forgotten)
        if (later := ckg.keeping_out()) is not ckg:  # a forget has passed meanwhile
            later.save(folder, force=True)

    @property
    def _sizes(self) -> tuple[int, int, int]:
        return len(self.users), len(self.items), len(self.entities)

    def _repr_html_(self) -> str:
        counts = {
            "users": len(self.users),
            "items": len(self.items),
            "entities": len(self.entities),
            "triples": len(self.triples),
            "train pairs": len(self.train),
            "valid pairs": len(self.valid),
            "test pairs": len(self.test),
        }
        sizes = np.bincount(self.triples[:, 1], minlength=len(self.relations))
        relations = pd.DataFrame({"relation": list(self.relations), "triples": sizes})
        largest_first = relations.sort_values("triples", ascending=False, kind="stable")
        repeats = "A repeated purchase counts as a hit, and lists may hold past items."
        title = f"Graph {self.name}" if self.name else "Graph"
        return card(title, [repeats] if self.repeats else [], one_row(counts), largest_first)

    def __repr__(self) -> str:
        name = f"{self.name!r}: " if self.name else ""
        return (
            f"CKG({name}{len(self.users):,} users, {len(self.items):,} items, "
            f"{len(self.entities):,} entities, {len(self.relations):,} relations, "
            f"{len(self.triples):,} triples; {len(self.train):,} train, {len(self.valid):,} valid "
            f"and {len(self.test):,} test pairs)"
        )


def _distinct(pairs: np.ndarray) -> np.ndarray:
    keys = np.sort(packed(*pairs.T))
    keys = keys[run_starts(keys)]
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1, dtype=np.int32)
