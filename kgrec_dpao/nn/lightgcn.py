"""LightGCN's layer (He et al., arXiv:2002.02126)."""

from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.operators import neighbour_sum


class LightConv(nn.Module):
    r"""One hop of LightGCN.

    .. math:: h'_v = \sum_{u \to v} h_u / \sqrt{d_u d_v}

    ``feat`` is (sources, D); the result is (destinations, D), with zeros for isolated nodes.

    d is the degree in ``graph``. A block knows only some of its nodes' edges, so give it
    ``degrees``, those of its source nodes in the whole graph. Where it holds a sample of a node's
    edges, the sum is scaled up to all of them.
    """

    def forward(self, graph: dgl.DGLGraph, feat: Tensor, degrees: Tensor | None = None) -> Tensor:
        edges_in = graph.in_degrees().clamp(min=1).to(feat.dtype)
        if degrees is None:
            src_degrees, dst_degrees = graph.out_degrees().clamp(min=1).to(feat.dtype), edges_in
        else:
            src_degrees = degrees.clamp(min=1).to(feat.dtype)
            dst_degrees = src_degrees[: graph.num_dst_nodes()]
        total = neighbour_sum(graph, feat * src_degrees.rsqrt()[:, None])
        return total * (dst_degrees.sqrt() / edges_in)[:, None]
