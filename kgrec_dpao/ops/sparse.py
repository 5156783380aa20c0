"""Sums and means over a node's in-edges, and dot products along edges.

A sum or mean takes a homogeneous graph or a block and a row per source node, and returns a row
per destination node: zeros where no edge arrives. All come down to one DGL message function,
``u_mul_e`` reduced by ``sum``.
"""

from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from kgrec_dpao._dgl import dgl, fn
from kgrec_dpao.graph.messages import bipartite
from kgrec_dpao.graph.views import derived_once

_ENTRIES_WORTH_CUTTING = 1_000_000  # below this, joining the pieces costs more than it saves
_PIECES = 12
_EDGES_PER_PIECE = 1 << 20


def weighted_sum(graph: dgl.DGLGraph, feat: Tensor, weights: Tensor) -> Tensor:
    """``Σ weights[e] · feat[u]`` over the edges e = u → v."""
    if graph.num_edges() == 0:  # DGL would return no result, or one cut off from the gradient
        return feat[:0].sum(0).repeat(graph.num_dst_nodes(), 1)
    if feat.device.type == "cpu":
        # DGL has no tuned CPU kernel for u_mul_e; embedding_bag is the same sum, many times faster.
        if weights.requires_grad:
            return _LearnedWeightSum.apply(feat, weights, graph)
        return _FixedWeightSum.apply(feat, *_weighted_rows(graph, weights))
    return weighted_sum_by_messages(graph, feat, weights)


def weighted_sum_by_messages(graph: dgl.DGLGraph, feat: Tensor, weights: Tensor) -> Tensor:
    """The definition of ``weighted_sum``, on DGL's own kernel."""
    with graph.local_scope():
        graph.srcdata["h"], graph.edata["w"] = feat, weights[:, None]
        graph.update_all(fn.u_mul_e("h", "w", "m"), fn.sum("m", "sum"))
        return graph.dstdata["sum"]


def neighbour_mean(graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
    """The mean of ``feat[u]`` over the edges u → v."""
    return weighted_sum(graph, feat, _equal_shares(graph, feat.dtype))


def relational_mean(graph: dgl.DGLGraph, feat: Tensor, etypes: Tensor, relations: Tensor) -> Tensor:
    """The mean of ``relations[etypes[e]] ⊙ feat[u]`` over the edges e = u → v.

    The relation factors out of a sum, so it is applied once per group of edges, not per edge.
    """
    first, *rest = _relation_groups(graph, etypes, feat.dtype)
    if not rest:
        return first.means(feat, relations)
    # A row per group and hop would outweigh all else, so they are computed again for the gradient.
    parts = (
        checkpoint(piece.means, feat, relations, use_reentrant=False, preserve_rng_state=False)
        for piece in (first, *rest)
    )
    return reduce(Tensor.add_, parts)


def edge_dots(graph: dgl.DGLGraph, sources: Tensor, destinations: Tensor) -> Tensor:
    """``sources[u] · destinations[v]`` for each edge u → v: DGL's ``u_dot_v``."""
    return _EdgeDots.apply(sources, destinations, graph)


def pair_dots(table: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """``(table[left] * table[right]).sum(1)``, without a copy of the rows in either direction."""
    return _PairDots.apply(table, left, right)


@derived_once
def _equal_shares(graph: dgl.DGLGraph, dtype: torch.dtype) -> Tensor:
    return graph.in_degrees().to(dtype).reciprocal()[graph.edges()[1]]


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

    def in_even_pieces(self) -> list["_SparseRows"]:
        """Threads share out a product by rows, so one whose halves differ in entries is cut up."""
        n_rows, n_entries = len(self.offsets) - 1, len(self.columns)
        if (
            n_entries < _ENTRIES_WORTH_CUTTING
            or 0.42 < self.offsets[n_rows // 2] / n_entries < 0.58
        ):
            return [self]
        work = self.offsets + torch.arange(n_rows + 1)
        cuts = torch.searchsorted(work, torch.arange(_PIECES + 1) * work[-1] // _PIECES).unique()
        pieces = []
        for first, end in pairwise(cuts.tolist()):
            offsets = self.offsets[first : end + 1]
            span = slice(offsets[0], offsets[-1])
            pieces.append(_SparseRows(offsets - offsets[0], self.columns[span], self.values[span]))
        return pieces


_Matrix = list[_SparseRows]  # its rows, piece after piece


def _product(matrix: _Matrix, dense: Tensor) -> Tensor:
    parts = [piece.times(dense) for piece in matrix]
    return torch.cat(parts) if len(parts) > 1 else parts[0]


@derived_once
def _weighted_rows(graph: dgl.DGLGraph, weights: Tensor) -> tuple[_Matrix, _Matrix]:
    return _rows(graph, weights, "csc").in_even_pieces(), _rows(
        graph, weights, "csr"
    ).in_even_pieces()


def _rows(graph: dgl.DGLGraph, weights: Tensor, layout: str) -> _SparseRows:
    """A row per destination for ``csc``, and per source for ``csr``."""
    offsets, columns, edges = graph.adj_tensors(layout)
    weights = weights.detach()
    # DGL leaves the edge ids out when they are already in order.
    return _SparseRows(offsets, columns, weights[edges] if len(edges) else weights.clone())


def _dots(graph: dgl.DGLGraph, sources: Tensor, destinations: Tensor) -> Tensor:
    if graph.num_edges() == 0:
        return sources.new_zeros(0)
    ends = (end.detach().contiguous() for end in (sources, destinations))
    return dgl.ops.u_dot_v(graph, *ends).squeeze(1).clone()


class _FixedWeightSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feat: Tensor, matrix: _Matrix, transpose: _Matrix) -> Tensor:
        ctx.transpose = transpose
        return _product(matrix, feat)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _product(ctx.transpose, grad), None, None


class _LearnedWeightSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feat: Tensor, weights: Tensor, graph: dgl.DGLGraph) -> Tensor:
        ctx.graph = graph
        ctx.save_for_backward(feat, weights)
        return _rows(graph, weights, "csc").times(feat)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        feat, weights = ctx.saved_tensors
        return _rows(ctx.graph, weights, "csr").times(grad), _dots(ctx.graph, feat, grad), None


class _EdgeDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sources: Tensor, destinations: Tensor, graph: dgl.DGLGraph) -> Tensor:
        ctx.graph = graph
        ctx.save_for_backward(sources, destinations)
        return _dots(graph, sources, destinations)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        sources, destinations = ctx.saved_tensors
        to_sources = _rows(ctx.graph, grad, "csr").times(destinations)
        return to_sources, _rows(ctx.graph, grad, "csc").times(sources), None


class _PairDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(table, left, right)
        return _dots(dgl.graph((left, right), num_nodes=len(table)), table, table)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        table, left, right = ctx.saved_tensors
        rows, order = torch.cat([left, right]).sort(stable=True)
        offsets = F.pad(rows.bincount(minlength=len(table)).cumsum(0), (1, 0))
        partners = _SparseRows(offsets, torch.cat([right, left])[order], grad.repeat(2)[order])
        return partners.times(table), None, None


class _RelationGroups(NamedTuple):
    gather: dgl.DGLGraph  # sources to groups
    scatter: dgl.DGLGraph  # groups to destinations
    etypes: Tensor  # of each group

    def means(self, feat: Tensor, relations: Tensor) -> Tensor:
        grouped = weighted_sum(self.gather, feat, self.gather.edata["w"])
        related = grouped * relations.index_select(0, self.etypes)
        return weighted_sum(self.scatter, related, self.scatter.edata["w"])


@derived_once
def _relation_groups(
    graph: dgl.DGLGraph, etypes: Tensor, dtype: torch.dtype
) -> list[_RelationGroups]:
    """In pieces of a bounded number of edges."""
    (src, dst), shares = graph.edges(), graph.in_degrees().to(dtype).reciprocal()
    size = max(_EDGES_PER_PIECE, graph.num_dst_nodes())  # each piece writes to every destination
    pieces = etypes.argsort(stable=True).split(size) if len(etypes) > 2 * size else [slice(None)]
    return [_grouped(graph, src[e].long(), dst[e].long(), etypes[e].long(), shares) for e in pieces]


def _grouped(
    graph: dgl.DGLGraph, src: Tensor, dst: Tensor, etypes: Tensor, shares: Tensor
) -> _RelationGroups:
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
    gather.edata["w"] = shares.new_ones(gather.num_edges())
    scatter.edata["w"] = shares[scatter.edges()[1]]
    return _RelationGroups(gather, scatter, group_etypes)
