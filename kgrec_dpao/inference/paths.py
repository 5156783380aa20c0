"""The short paths between a user and an item."""

from typing import NamedTuple

import numpy as np

from kgrec_dpao._dgl import dgl


class Edges(NamedTuple):
    """Messages flow from ``src`` to ``dst``."""

    src: np.ndarray
    dst: np.ndarray
    etypes: np.ndarray
    strengths: np.ndarray


class Paths(NamedTuple):
    """Each leads from the user over one of their edges, and over a bridge or none, to the item."""

    starts: np.ndarray  # which of the user's edges
    middles: np.ndarray  # the edge from the bridge, or from the item if there is none
    ends: np.ndarray  # the edge from the item to the bridge, or -1
    flows: np.ndarray  # the product of those edges' strengths


class PathFinder:
    """A search meets in the middle, so it never lists the neighbours of a hub between the two."""

    def __init__(self, graph: dgl.DGLGraph, strengths: np.ndarray) -> None:
        src, dst = (end.numpy(force=True) for end in graph.edges())
        self.edges = Edges(src, dst, graph.edata[dgl.ETYPE].numpy(force=True), strengths)
        nodes = np.arange(graph.num_nodes() + 2)
        self._into = np.searchsorted(dst, nodes)  # a message graph is sorted by destination
        self.degrees = np.diff(self._into)
        self._by_src = src.argsort(kind="stable")
        self._out_of = np.searchsorted(src[self._by_src], nodes)

    def edges_into(self, node: int) -> np.ndarray:
        return np.arange(self._into[node], self._into[node + 1])

    def between(self, user: int | None, own: np.ndarray, item: int) -> Paths:
        """``own`` are the nodes from which the user's edges come."""
        edges = self.edges
        own = own.clip(max=len(self._into) - 2)  # a node that this graph lacks has no edges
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
