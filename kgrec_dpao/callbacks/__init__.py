"""Callbacks follow a training or a hyperparameter search, and log it to experiment trackers."""

from kgrec_dpao.callbacks.base import Callback, Summary
from kgrec_dpao.callbacks.trackers import MLflow, TensorBoard
from kgrec_dpao.training.reporter import Step

__all__ = ["Callback", "MLflow", "Step", "Summary", "TensorBoard"]
