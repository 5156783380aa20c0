"""Sums over a node's in-edges and dot products along edges, on the chosen kernels.

DGL has no tuned CPU kernel for ``u_mul_e``, so the fused forms compute the same sums with torch's
``embedding_bag``. Each is tested against the message function that defines it.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrec_dpao._dgl import dgl, fn
from kgrec_dpao.graph.host import HostGraph
from kgrec_dpao.ops.cache import per_graph
from kgrec_dpao.ops.dense import scale_by_type
from kgrec_dpao.ops.groups import RelationGroups
from kgrec_dpao.ops.kernels import is_fused

_ENTRIES_WORTH_CUTTING = 1_000_000  # below this, joining the pieces costs more than it saves
_PIECES = 12
_PAIRS_AT_ONCE = 8192  # their rows then stay in the cache


def weighted_sum(graph: dgl.DGLGraph, feat: Tensor, weights: Tensor) -> Tensor:
    """``Σ weights[e] · feat[u]`` over the edges e = u → v, and zeros where no edge arrives."""
    if is_fused(feat):
        return fused_weighted_sum(graph, feat, weights)
    with graph.local_scope():
        graph.srcdata["x"], graph.edata["w"] = feat, weights[:, None]
        graph.update_all(fn.u_mul_e("x", "w", "m"), fn.sum("m", "sum"))
        return graph.dstdata["sum"]


def fused_weighted_sum(graph: dgl.DGLGraph, feat: Tensor, weights: Tensor) -> Tensor:
    """``weighted_sum`` as one sparse product."""
    if graph.num_edges() == 0:
        return feat[:0].sum(0).repeat(graph.num_dst_nodes(), 1)
    if weights.requires_grad:
        return _LearnedWeightSum.apply(feat, weights, graph)
    return _FixedWeightSum.apply(feat, *_weighted_rows(graph, weights))


def fused_mean(graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
    """The mean of ``feat[u]`` over the edges u → v, as one sparse product."""
    return fused_weighted_sum(graph, feat, _mean_weights(graph, feat.dtype))


def fused_relational_sum(groups: RelationGroups, feat: Tensor, relations: Tensor) -> Tensor:
    """``RelationalConv``'s two steps as sparse products."""
    into, out_of = groups.into_groups, groups.out_of_groups
    sums = fused_weighted_sum(into, feat, feat.new_ones(into.num_edges()))
    related = scale_by_type(sums, relations, groups.etypes)
    return fused_weighted_sum(out_of, related, feat.new_ones(out_of.num_edges()))


def edge_dots(graph: dgl.DGLGraph, sources: Tensor, destinations: Tensor) -> Tensor:
    """``sources[u] · destinations[v]`` for each edge u → v."""
    if is_fused(sources):
        return _EdgeDots.apply(sources, destinations, graph)
    with graph.local_scope():
        graph.srcdata["x"], graph.dstdata["y"] = sources, destinations
        graph.apply_edges(fn.u_dot_v("x", "y", "dot"))
        return graph.edata["dot"].squeeze(1)


def pair_dots(table: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """``(table[left] * table[right]).sum(1)``, without a copy of the rows in either direction."""
    if table.device.type != "cpu":
        one, other = table.index_select(0, torch.cat([left, right])).tensor_split(2)
        return (one * other).sum(1)
    return _PairDots.apply(table, left, right)


def edge_softmax(graph: dgl.DGLGraph, logits: Tensor) -> Tensor:
    """DGL's softmax over each node's in-edges, on any device."""
    if isinstance(graph, HostGraph):
        return graph.edge_softmax(logits)
    return dgl.ops.edge_softmax(graph, logits)


@per_graph
def _mean_weights(graph: dgl.DGLGraph, dtype: torch.dtype) -> Tensor:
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
    if len(matrix) == 1:
        return matrix[0].times(dense)
    sizes = [len(piece.offsets) - 1 for piece in matrix]
    result = dense.new_empty(sum(sizes), dense.shape[1])
    for piece, rows in zip(matrix, result.split(sizes), strict=True):
        rows.copy_(piece.times(dense))
    return result


@per_graph
def _weighted_rows(graph: dgl.DGLGraph, weights: Tensor) -> tuple[_Matrix, _Matrix]:
    matrix, transpose = (_rows(graph, weights, layout) for layout in ("csc", "csr"))
    return matrix.in_even_pieces(), transpose.in_even_pieces()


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
        total = torch.zeros_like(table)
        pieces = (column.split(_PAIRS_AT_ONCE) for column in (left, right, grad[:, None]))
        for one, other, scale in zip(*pieces, strict=True):
            total.index_add_(0, one, table.index_select(0, other).mul_(scale))
            total.index_add_(0, other, table.index_select(0, one).mul_(scale))
        return total, None, None
