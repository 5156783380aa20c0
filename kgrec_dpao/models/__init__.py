"""Recommenders, a file each. The names here are what a model from outside the package builds on."""

from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import BackboneConfig
from kgrec_dpao.models.pooling import concat_pool, mean_pool, sum_pool

__all__ = [
    "BackboneConfig",
    "LayeredBackbone",
    "concat_pool",
    "mean_pool",
    "message_graph",
    "sum_pool",
]
