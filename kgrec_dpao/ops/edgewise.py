"""KGIN's relational sum for large graphs, a few thousand edges at a time.

Grouping the edges by relation holds them several times over, and each piece of them writes a whole
table. This form holds nothing but its result.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl

_EDGES_AT_ONCE = 4096  # their rows then stay in the cache
_MANY_EDGES, _MANY_DESTINATIONS = 1 << 22, 1 << 18


def suits_edgewise(graph: dgl.DGLGraph) -> bool:
    return graph.num_edges() >= _MANY_EDGES and graph.num_dst_nodes() >= _MANY_DESTINATIONS


def edgewise_sum(graph: dgl.DGLGraph, feat: Tensor, relations: Tensor, etypes: Tensor) -> Tensor:
    """``Σ relations[etypes[e]] ⊙ feat[u]`` over the edges e = u → v."""
    return _EdgewiseSum.apply(feat, relations, graph.num_dst_nodes(), *graph.edges(), etypes)


def _chunks(columns: tuple[Tensor, ...]) -> Iterator[list[Tensor]]:
    for chunk in zip(*(column.split(_EDGES_AT_ONCE) for column in columns), strict=True):
        yield [column.long() for column in chunk]  # index_add_ is fast only for int64


class _EdgewiseSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feat: Tensor, relations: Tensor, n_dst: int, *edges: Tensor) -> Tensor:
        ctx.save_for_backward(feat, relations)
        ctx.edges, sums = edges, feat.new_zeros(n_dst, feat.shape[1])
        for src, dst, etypes in _chunks(edges):
            messages = feat.index_select(0, src).mul_(relations.index_select(0, etypes))
            sums.index_add_(0, dst, messages)
        return sums

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        feat, relations = ctx.saved_tensors
        feat_grad, relations_grad = feat.new_zeros(feat.shape), torch.zeros_like(relations)
        for src, dst, etypes in _chunks(ctx.edges):
            incoming = grad.index_select(0, dst)
            relations_grad.index_add_(0, etypes, feat.index_select(0, src).mul_(incoming))
            feat_grad.index_add_(0, src, incoming.mul_(relations.index_select(0, etypes)))
        return feat_grad, relations_grad, None, None, None, None
