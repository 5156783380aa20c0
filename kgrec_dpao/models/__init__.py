"""Recommenders, a file each, and the interfaces that they share."""

from kgrec_dpao.models.base import BackboneConfig, ClosedFormModel, LayeredBackbone
from kgrec_dpao.models.scorers import Scorer

__all__ = ["BackboneConfig", "ClosedFormModel", "LayeredBackbone", "Scorer"]
