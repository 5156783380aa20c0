"""LightGCN's layer (He et al., arXiv:2002.02126)."""

import torch
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.views import derived_once
from kgrec_dpao.ops.sparse import weighted_sum


class LightConv(nn.Module):
    r"""One hop of LightGCN.

    .. math:: h'_v = \sum_{u \to v} h_u / \sqrt{d_u d_v}

    ``feat`` is (sources, D); the result is (destinations, D), with zeros for isolated nodes.

    d is the degree in ``graph``. A block knows only some of its nodes' edges, so give it
    ``degrees``, those of its source nodes in the whole graph. Where it holds a sample of a node's
    edges, the sum is scaled up to all of them.
    """

    def forward(self, graph: dgl.DGLGraph, feat: Tensor, degrees: Tensor | None = None) -> Tensor:
        return weighted_sum(graph, feat, symmetric_weights(graph, degrees, feat.dtype))


@derived_once
def symmetric_weights(graph: dgl.DGLGraph, degrees: Tensor | None, dtype: torch.dtype) -> Tensor:
    """``LightConv``'s weight of each edge."""
    (src, dst), edges_in = graph.edges(), graph.in_degrees().to(dtype)
    src_degrees = (graph.out_degrees() if degrees is None else degrees).to(dtype)
    dst_degrees = edges_in if degrees is None else src_degrees[: graph.num_dst_nodes()]
    return src_degrees.rsqrt()[src] * (dst_degrees.sqrt() / edges_in)[dst]
