"""Sums over a node's in-edges, in the forms that are fastest on a CPU.

Each takes a homogeneous graph or a block and a row per source node, and returns a row per
destination node: zeros where no edge arrives.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrec_dpao._dgl import dgl, fn
from kgrec_dpao.graph.messages import bipartite

View = TypeVar("View")


def derived_once(
    derive: Callable[[dgl.DGLGraph, Tensor], View],
) -> Callable[[dgl.DGLGraph, Tensor], View]:
    """Keep ``derive(graph, edge_values)`` while the graph lives and the values stay the same."""
    views: WeakKeyDictionary[dgl.DGLGraph, tuple[Tensor, View]] = WeakKeyDictionary()

    @wraps(derive)
    def lookup(graph: dgl.DGLGraph, edge_values: Tensor) -> View:
        known = views[graph][0] if graph in views else None
        if known is None or known.dtype != edge_values.dtype or not known.equal(edge_values):
            views[graph] = edge_values.clone(), derive(graph, edge_values)
        return views[graph][1]

    return lookup


def neighbour_sum(graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
    """``Σ feat[u]`` over the edges u → v."""
    return _send_and_sum(graph, feat, fn.copy_u("h", "m"))


def weighted_sum(graph: dgl.DGLGraph, feat: Tensor, weights: Tensor) -> Tensor:
    """``Σ weights[e] · feat[u]`` over the edges e = u → v."""
    if weights.requires_grad or feat.device.type != "cpu":
        return _send_and_sum(graph, feat, fn.u_mul_e("h", "w", "m"), w=weights[:, None])
    # DGL has no tuned CPU kernel for u_mul_e; embedding_bag is the same sum, many times faster.
    return _FixedWeightSum.apply(feat, *_weighted_rows(graph, weights))


def relational_sum(graph: dgl.DGLGraph, feat: Tensor, etypes: Tensor, relations: Tensor) -> Tensor:
    """``Σ relations[etypes[e]] ⊙ feat[u]`` over the edges e = u → v.

    The relation factors out of a sum, so it is applied once per group of edges, not per edge.
    """
    groups = _relation_groups(graph, etypes)
    grouped = neighbour_sum(groups.gather, feat) * relations.index_select(0, groups.etypes)
    return neighbour_sum(groups.scatter, grouped)


def _send_and_sum(graph: dgl.DGLGraph, feat: Tensor, message: Any, **edata: Tensor) -> Tensor:
    if graph.num_edges() == 0:  # DGL would return no result, or one cut off from the gradient
        return feat[:0].sum(0).repeat(graph.num_dst_nodes(), 1)
    with graph.local_scope():
        graph.srcdata["h"] = feat
        graph.edata.update(edata)
        graph.update_all(message, fn.sum("m", "sum"))
        return graph.dstdata["sum"]


class _SparseRows(NamedTuple):
    offsets: Tensor
    columns: Tensor
    values: Tensor

    def times(self, dense: Tensor) -> Tensor:
        return F.embedding_bag(
            self.columns,
            dense.detach().contiguous(),
            self.offsets,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )


@derived_once
def _weighted_rows(graph: dgl.DGLGraph, weights: Tensor) -> tuple[_SparseRows, _SparseRows]:
    def rows(layout: str) -> _SparseRows:
        offsets, columns, edges = graph.adj_tensors(layout)
        # DGL leaves the edge ids out when they are already in order.
        return _SparseRows(offsets, columns, weights[edges] if len(edges) else weights.clone())

    return rows("csc"), rows("csr")


class _FixedWeightSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feat: Tensor, matrix: _SparseRows, transpose: _SparseRows) -> Tensor:
        ctx.transpose = transpose
        return matrix.times(feat)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose.times(grad), None, None


class _RelationGroups(NamedTuple):
    gather: dgl.DGLGraph  # sources to groups
    scatter: dgl.DGLGraph  # groups to destinations
    etypes: Tensor  # of each group


@derived_once
def _relation_groups(graph: dgl.DGLGraph, etypes: Tensor) -> _RelationGroups:
    """Group each relation's edges by whichever end has fewer distinct nodes."""
    src, dst = (end.long() for end in graph.edges())
    etypes = etypes.long()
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
    gather = bipartite(
        torch.cat([group_node[by_src], src[~edge_shares_src]]),
        torch.cat([ids[by_src], group[~edge_shares_src]]),
        graph.num_src_nodes(),
        len(keys),
    )
    scatter = bipartite(
        torch.cat([ids[~by_src], group[edge_shares_src]]),
        torch.cat([group_node[~by_src], dst[edge_shares_src]]),
        len(keys),
        graph.num_dst_nodes(),
    )
    return _RelationGroups(gather, scatter, group_etypes)
