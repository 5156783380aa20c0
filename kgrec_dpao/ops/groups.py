"""Edges grouped by relation and by one of their ends, so that a relation is applied per group."""

from typing import NamedTuple

import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.views import bipartite
from kgrec_dpao.ops.cache import per_graph

_EDGES_PER_PIECE = 1 << 20


class RelationGroups(NamedTuple):
    """Each edge u → v of a graph as a path u → group → v, where a group has one edge type."""

    into_groups: dgl.DGLGraph
    out_of_groups: dgl.DGLGraph
    etypes: Tensor  # of each group, ascending


class HeadGroups(NamedTuple):
    graph: dgl.DGLGraph  # each edge, redirected to the group of its destination and type
    heads: tuple[Tensor, ...]  # the groups' destinations, type by type


@per_graph
def relation_groups(graph: dgl.DGLGraph, etypes: Tensor) -> list[RelationGroups]:
    """The graph's edges in pieces of bounded size, each grouped apart."""
    src, dst = graph.edges()
    size = max(_EDGES_PER_PIECE, graph.num_dst_nodes())  # each piece writes to every destination
    pieces = etypes.argsort(stable=True).split(size) if len(etypes) > 2 * size else [slice(None)]
    return [_grouped(graph, src[e].long(), dst[e].long(), etypes[e].long()) for e in pieces]


@per_graph
def head_groups(graph: dgl.DGLGraph, etypes: Tensor) -> HeadGroups:
    tails, heads = graph.edges()
    stride = graph.num_dst_nodes()
    keys, group = (etypes.long() * stride + heads).unique(return_inverse=True)
    return HeadGroups(
        bipartite(tails, group, graph.num_src_nodes(), len(keys)),
        (keys % stride).split((keys // stride).bincount().tolist()),
    )


def _grouped(graph: dgl.DGLGraph, src: Tensor, dst: Tensor, etypes: Tensor) -> RelationGroups:
    """Group each relation's edges by whichever end has fewer distinct nodes."""
    stride = max(graph.num_src_nodes(), graph.num_dst_nodes(), 1)

    def distinct_per_relation(nodes: Tensor) -> Tensor:
        return torch.bincount((etypes * stride + nodes).unique() // stride)

    shares_src = distinct_per_relation(src) < distinct_per_relation(dst)
    edge_shares_src = shares_src[etypes]
    shared_end = torch.where(edge_shares_src, src, dst)
    keys, group = (etypes * stride + shared_end).unique(return_inverse=True)
    group_etypes, group_node = keys // stride, keys % stride

    # A group has one edge on the side of its shared node, and its members' edges on the other.
    ids, by_src = torch.arange(len(keys), device=keys.device), shares_src[group_etypes]
    into_groups = bipartite(
        torch.cat([group_node[by_src], src[~edge_shares_src]]),
        torch.cat([ids[by_src], group[~edge_shares_src]]),
        graph.num_src_nodes(),
        len(keys),
    )
    out_of_groups = bipartite(
        torch.cat([ids[~by_src], group[edge_shares_src]]),
        torch.cat([group_node[~by_src], dst[edge_shares_src]]),
        len(keys),
        graph.num_dst_nodes(),
    )
    return RelationGroups(into_groups, out_of_groups, group_etypes)
