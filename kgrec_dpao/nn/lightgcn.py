"""LightGCN's layer (He et al., arXiv:2002.02126)."""

import torch
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl, fn
from kgrec_dpao.nn.inputs import Features, as_pair
from kgrec_dpao.ops.cache import per_graph
from kgrec_dpao.ops.kernels import is_fused
from kgrec_dpao.ops.sparse import fused_weighted_sum


class LightConv(nn.Module):
    r"""One hop of LightGCN: a sum of neighbours, normalised by the degrees d of both ends.

    .. math:: h'_v = \sum_{u \to v} h_u / \sqrt{d_u d_v}

    >>> import dgl
    >>> graph = dgl.graph(([0, 1, 2, 3], [4, 4, 4, 4]))
    >>> LightConv()(graph, torch.ones(5, 1))[4]
    tensor([2.])
    """

    def forward(self, graph: dgl.DGLGraph, feat: Features, degrees: Tensor | None = None) -> Tensor:
        """From (sources, D) features to (destinations, D), with zeros for isolated nodes.

        A block knows only some of its nodes' edges, so give it ``degrees``: those of its source
        nodes in the whole graph. A sample of a node's edges is then scaled up to all of them.
        """
        h, _ = as_pair(graph, feat)
        if is_fused(h):
            return fused_weighted_sum(graph, h, symmetric_weights(graph, degrees, h.dtype))
        src_scale, dst_scale = _scales(graph, degrees, h.dtype)
        with graph.local_scope():
            graph.srcdata["h"] = h * src_scale[:, None]
            graph.update_all(fn.copy_u("h", "m"), fn.sum("m", "sum"))
            return graph.dstdata["sum"] * dst_scale[:, None]


@per_graph
def symmetric_weights(graph: dgl.DGLGraph, degrees: Tensor | None, dtype: torch.dtype) -> Tensor:
    """``LightConv``'s weight of each edge."""
    (src, dst), (src_scale, dst_scale) = graph.edges(), _scales(graph, degrees, dtype)
    return src_scale[src] * dst_scale[dst]


def _scales(
    graph: dgl.DGLGraph, degrees: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    edges_in = graph.in_degrees().clamp(min=1).to(dtype)
    src_degrees = (graph.out_degrees() if degrees is None else degrees).clamp(min=1).to(dtype)
    dst_degrees = edges_in if degrees is None else src_degrees[: graph.num_dst_nodes()]
    return src_degrees.rsqrt(), dst_degrees.sqrt() / edges_in
