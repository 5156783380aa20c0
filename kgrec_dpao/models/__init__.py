"""Recommenders, a file each. The names here are what a model from outside the package builds on."""

from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import BackboneConfig
from kgrec_dpao.models.pooling import concat_pool, mean_pool, sum_pool
from kgrec_dpao.settings import LogRange

__all__ = [
    "BackboneConfig",
    "LayeredBackbone",
    "LogRange",
    "concat_pool",
    "mean_pool",
    "message_graph",
    "sum_pool",
]
