"""Popularity."""

import torch

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.weighting import GuestConfig
from kgrec_dpao.scoring.constant import ConstantScorer


class Pop(ClosedFormModel):
    """Scores an item by its number of users. The floor that every model must clear."""

    Config = GuestConfig

    def fit(self, data: TrainingGraph, device: torch.device) -> ConstantScorer:
        return ConstantScorer(data.item_side(self.config.takes_guests).sum(axis=0))
