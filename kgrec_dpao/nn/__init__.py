"""Layers for any DGL model.

``KGINConv`` and ``KGATLayer`` take a heterograph, or a block sampled from one, with features by
node type. The smaller layers take a graph with one edge type or a flat graph, with one feature
tensor or a ``(source, destination)`` pair, so they also work in ``dgl.nn.HeteroGraphConv``.

No layer changes the graph that it is given. Messages travel from source to destination, so a
triple's head aggregates its tail along the edge tail → head.
"""

from kgrec_dpao.graph.sampling import DepthSampler
from kgrec_dpao.nn.kgat import KGATAttention, KGATConv, KGATLayer
from kgrec_dpao.nn.kgin import IntentConv, KGINConv, RelationalConv, independence_loss
from kgrec_dpao.nn.lightgcn import LightConv
from kgrec_dpao.ops.kernels import use_kernels

__all__ = [
    "DepthSampler",
    "IntentConv",
    "KGATAttention",
    "KGATConv",
    "KGATLayer",
    "KGINConv",
    "LightConv",
    "RelationalConv",
    "independence_loss",
    "use_kernels",
]
