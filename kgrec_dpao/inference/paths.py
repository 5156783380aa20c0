"""The short paths between a user and an item."""

from typing import NamedTuple

import numpy as np

from kgrec_dpao.graph.schema import INTERACTED_BY, INTERACTS
from kgrec_dpao.graph.training_graph import TrainingGraph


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
