"""Homogeneous views of a CKG, which layers and samplers run on.

A call per edge type makes message passing on the heterograph about 100 times as slow as on one
graph whose edges carry their type. With R relations, ``edata[dgl.ETYPE]`` is:

====== ================================
r      tail to head of a fact
R + r  head to tail of a fact
2R     item to user of an interaction
2R + 1 user to item of an interaction
====== ================================
"""

import numpy as np
import torch

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.training_graph import TrainingGraph


def message_graph(
    data: TrainingGraph, *, facts: bool = True, users_to_items: bool = True
) -> dgl.DGLGraph:
    """All of ``data``'s nodes and edges, less the facts or the user-to-item edges if so asked."""
    heads, relations, tails = data.triples.T
    users, items = data.pairs[:, 0], data.pairs[:, 1] + data.n_users
    interaction = np.full(len(users), 2 * data.n_relations)

    edges = [(items, users, interaction)]
    if users_to_items:
        edges.append((users, items, interaction + 1))
    if facts:
        edges += [(tails, heads, relations), (heads, tails, relations + data.n_relations)]
    src, dst, types = (np.concatenate(column) for column in zip(*edges, strict=True))

    order = np.argsort(dst * data.n_nodes + src, kind="stable")  # sums then read memory in order
    n_nodes = data.n_nodes if facts else data.n_users + data.n_items
    graph = dgl.graph((src[order], dst[order]), num_nodes=n_nodes, idtype=torch.int32)
    graph.edata[dgl.ETYPE] = torch.from_numpy(types[order])
    return graph


def bipartite(src: torch.Tensor, dst: torch.Tensor, n_src: int, n_dst: int) -> dgl.DGLGraph:
    """A block with the given edges."""
    return dgl.create_block((src.int(), dst.int()), num_src_nodes=n_src, num_dst_nodes=n_dst)


def fan_in(sources: torch.Tensor, n_src: int) -> dgl.DGLGraph:
    """A block with a destination for each row of ``sources``, and an edge from each entry."""
    rows = torch.arange(len(sources), device=sources.device).repeat_interleave(sources.shape[1])
    return bipartite(sources.flatten(), rows, n_src, len(sources))


def edges_between(graph: dgl.DGLGraph, sources: range, destinations: range) -> dgl.DGLGraph:
    """The edges from one run of nodes to another, as a block that counts each run from 0."""
    src, dst = graph.edges()
    src, dst = src - sources.start, dst - destinations.start
    keep = (src >= 0) & (src < len(sources)) & (dst >= 0) & (dst < len(destinations))
    block = bipartite(src[keep], dst[keep], len(sources), len(destinations))
    block.edata[dgl.ETYPE] = graph.edata[dgl.ETYPE][keep]
    return block


def in_edges_block(graph: dgl.DGLGraph, nodes: torch.Tensor) -> dgl.DGLGraph:
    """The edges into ``nodes``, as a block from all of ``graph``'s sources to those nodes."""
    nodes = nodes.to(graph.idtype)
    src, _ = graph.in_edges(nodes)  # grouped by destination, in the order of ``nodes``
    dst = torch.repeat_interleave(graph.in_degrees(nodes))
    return bipartite(src, dst, graph.num_src_nodes(), len(nodes))


def keep_edges(graph: dgl.DGLGraph, keep: torch.Tensor) -> dgl.DGLGraph:
    """A block with all of ``graph``'s nodes, and the edges that ``keep`` marks with their types."""
    src, dst = graph.edges()
    block = bipartite(src[keep], dst[keep], graph.num_src_nodes(), graph.num_dst_nodes())
    if dgl.ETYPE in graph.edata:
        block.edata[dgl.ETYPE] = graph.edata[dgl.ETYPE][keep]
    return block
