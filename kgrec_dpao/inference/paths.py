"""The short paths between a user and an item: finding them, and putting them in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgrec_dpao.data.events.types import EventType
from kgrec_dpao.features.encoder import SIMILAR_TEXT, SIMILAR_VECTOR
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.schema import INTERACTED_BY, INTERACTS, Schema
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.explanation import Path
from kgrec_dpao.inference.ids import IdResolver
from kgrec_dpao.inference.wording import Verbs, event_with, relation_words, spoken_title
from kgrec_dpao.printable import counted

OTHER_USERS = "(other users)"  # in place of their ids
_LIKENESS = {SIMILAR_TEXT: "reads like", SIMILAR_VECTOR: "resembles"}  # in either direction


class Edges(NamedTuple):
    """Messages flow from ``src`` to ``dst``. They are sorted by destination."""

    src: np.ndarray
    dst: np.ndarray
    etypes: np.ndarray
    strengths: np.ndarray


def mean_edges(data: TrainingGraph, triples: bool, users_to_items: bool = True) -> Edges:
    """The edges of ``graph.views.message_graph``, without DGL, each with its share of a mean.

    An evidence event is an edge too, as it is to a model.
    """
    numbers = data.schema.edge_type_ids
    users, items = (data.histories.pairs() + np.array([0, data.n_users], dtype=np.int32)).T
    groups = [(items, users, np.full_like(users, numbers[INTERACTED_BY]))]
    if users_to_items:
        groups.append((users, items, np.full_like(users, numbers[INTERACTS])))
    if triples:
        heads, relations, tails = data.triples.astype(np.int32).T
        names = np.array(data.schema.relation_edge_types, dtype=object).reshape(-1, 2)
        forward, inverse = np.vectorize(numbers.get, otypes=[np.int32])(names)[relations].T
        groups += [(tails, heads, inverse), (heads, tails, forward)]
    src, dst, etypes = map(np.concatenate, zip(*groups, strict=True))
    order = np.argsort(dst.astype(np.int64) * data.n_nodes + src, kind="stable")
    strengths = (1 / np.bincount(dst)[dst[order]]).astype(np.float32)
    return Edges(src[order], dst[order], etypes[order], strengths)


class Paths(NamedTuple):
    """Each leads from the user over one of their edges, and over a bridge or none, to the item."""

    starts: np.ndarray  # which of the user's edges
    middles: np.ndarray  # the edge from the bridge, or from the item if there is none
    ends: np.ndarray  # the edge from the item to the bridge, or -1
    flows: np.ndarray  # the product of those edges' strengths


class PathFinder:
    """A search meets in the middle, so it never lists the neighbours of a hub between the two."""

    def __init__(self, edges: Edges, n_nodes: int) -> None:
        self.edges, src, nodes = edges, edges.src, np.arange(n_nodes + 1)
        self._into = np.searchsorted(edges.dst, nodes)
        self.degrees = np.diff(self._into)
        self._by_src = src.argsort(kind="stable")
        self._out_of = np.searchsorted(src[self._by_src], nodes)

    def edges_into(self, node: int) -> np.ndarray:
        return np.arange(self._into[node], self._into[node + 1])

    def between(self, user: int | None, own: np.ndarray, item: int) -> Paths:
        """``own`` are the nodes from which the user's edges come."""
        edges = self.edges
        sizes = (self._into[own + 1] - self._into[own]) * (own != item)
        starts = np.arange(len(own)).repeat(sizes)
        middles = np.arange(sizes.sum()) + (self._into[own] - sizes.cumsum() + sizes)[starts]

        # Of the item's parallel edges to one node, the strongest stands for them all.
        outgoing = self._by_src[self._out_of[item] : self._out_of[item + 1]]
        outgoing = outgoing[edges.strengths[outgoing].argsort(kind="stable")]
        edge_to = np.full(len(self._into), -1)
        edge_to[edges.dst[outgoing]] = outgoing
        edge_to[[item] if user is None else [user, item]] = -1
        bridges = edges.src[middles]
        found = ((edge_to[bridges] >= 0) | (bridges == item)) & (bridges != own[starts])
        starts, middles, ends = starts[found], middles[found], edge_to[bridges[found]]
        flows = edges.strengths[middles] * np.where(ends < 0, 1, edges.strengths[ends])
        return Paths(starts, middles, ends, flows)


class _Step(NamedTuple):
    edge_type: str
    clause: str  # joins the two nodes' labels
    label: str  # in a picture


@dataclass(frozen=True)
class PathDescriber:
    """Turns one user's paths, as node numbers and edge types, into their JSON form."""

    ids: IdResolver
    schema: Schema
    user: str
    history: Events
    verbs: Verbs
    others_event: EventType | None  # what other users did; None if their edges are of several types
    name_users: bool

    def describe(
        self, nodes: Sequence[int], etypes: Sequence[int], count: int, weight: float
    ) -> Path:
        """``nodes`` come after the user. ``count`` paths differ from it only in the other user."""
        described = [("user", self.user, "You"), *(self._node(node, count) for node in nodes)]
        types, ids, labels = map(list, zip(*described, strict=True))
        steps = [*map(self._step, etypes)]
        opening = f"Your profile has {labels[1]} ({steps[0].label})"
        if steps[0].edge_type == INTERACTS:
            event = event_with(self.history, nodes[0] - self.schema.n_users)
            opening = f"You {self.verbs.did(labels[1], event)}"
            steps[0] = steps[0]._replace(label=" ".join(self.verbs.did("", event).split()))
        return Path(
            nodes=ids,
            relations=[step.edge_type for step in steps],
            weight=weight,
            text=f"{opening}{self._rest(types[2:], labels[2:], steps[1:]).removesuffix('.')}.",
            types=types,
            labels=labels,
            relation_labels=[step.label for step in steps],
        )

    def _node(self, node: int, count: int) -> tuple[str, str, str]:
        kind, id_, label = self.ids.model_node(node)
        if kind != "user":
            return kind, id_, spoken_title(label) if kind == "item" else label
        if not self.name_users:
            return kind, OTHER_USERS, counted(count, "other person", "other people")
        return (
            kind,
            id_,
            f"user {label}" + f" and {counted(count - 1, 'other', 'others')}" * (count > 1),
        )

    def _others_did(self, item: str) -> str:
        if self.others_event is None:
            return f"showed interest in {item}".strip()
        return self.verbs.did(item, self.others_event)

    def _step(self, etype: int) -> _Step:
        """A path runs from the user to the item, against the messages on an edge of this type."""
        relation = self.schema.relation_of(etype)
        if relation is None:
            verb = " ".join(self._others_did("").split())
            if etype == self.schema.edge_type_ids[INTERACTED_BY]:
                return _Step(INTERACTS, verb, f"also {verb}")
            return _Step(INTERACTED_BY, "is in the history of", "as did")
        number, starts_at_tail = relation
        edge_type = self.schema.relation_edge_types[number][starts_at_tail]
        if likeness := _LIKENESS.get(self.schema.relations[number]):
            return _Step(edge_type, likeness, likeness)
        words = relation_words(self.schema.relations[number])
        if starts_at_tail:
            return _Step(edge_type, f"is the {words} of", f"{words} of")
        return _Step(edge_type, f"has the {words}", words)

    def _rest(self, types: list[str], labels: list[str], steps: list[_Step]) -> str:
        """What follows the user's own edge in the sentence."""
        if [step.edge_type for step in steps] == [INTERACTED_BY, INTERACTS]:
            had_it, had_this = map(self._others_did, ("it", labels[1]))
            return f", and {labels[0]} who {had_it} also {had_this}"
        words = {step.label.removesuffix(" of") for step in steps}
        if types[0] == "entity" and len(words) == 1:
            return f", which has {labels[0]} ({words.pop()}) in common with {labels[1]}"
        clauses = zip(steps, labels, strict=True)
        return "".join(f", which {step.clause} {label}" for step, label in clauses)
