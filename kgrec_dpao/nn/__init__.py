"""Layers for any DGL model.

Each takes a homogeneous graph or a block, and leaves it unchanged. For a heterograph, pass
``dgl.to_homogeneous(graph)`` and its ``edata[dgl.ETYPE]``. Messages travel from source to
destination, so a triple's head gathers from its tail along the edge tail → head.
"""

from kgrec_dpao.nn.kgat import KGATAttention, KGATConv
from kgrec_dpao.nn.kgin import IntentConv, RelationalConv, independence_loss
from kgrec_dpao.nn.lightgcn import LightConv

__all__ = [
    "IntentConv",
    "KGATAttention",
    "KGATConv",
    "LightConv",
    "RelationalConv",
    "independence_loss",
]
