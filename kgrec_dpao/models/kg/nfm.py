"""The neural factorisation machine."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import GENTLE_START, PAIR_SEARCH, PRETRAINED
from kgrec_dpao.models.kg.fm import FeatureModel, FMConfig, ItemParts
from kgrec_dpao.models.pairwise import dots_by_row, tiles
from kgrec_dpao.models.readout import NodesAtDepth
from kgrec_dpao.settings import Share

_START_NOISE, _START_LOGIT = 0.1, 2.0  # the bias keeps ReLU open for low scores


class NFMConfig(FMConfig):
    hidden_layers: int = Field(1, ge=0, le=4)
    """The first is dim wide, and each next one halves."""
    dropout: Share = 0.1
    """The share of each layer's values that a training step zeroes."""


class NFM(FeatureModel):
    r"""Neural factorisation machine, trained by BPR as in the KGAT study.

    .. math:: s = \sum_f x_f w_f + h \cdot \operatorname{MLP}(\sum_{f < g} x_f x_g v_f \odot v_g)

    It has no batch normalisation, and its features' values are those of ``FM``. By default the
    hidden layers start by passing on the sum of their inputs.
    """

    Config = NFMConfig
    paper = "He and Chua, arXiv:1708.05027"
    recipes = {
        "default": {
            **PRETRAINED,
            **GENTLE_START,
            "l2": 0.02,
            "max_steps": 16,
            "layer_lr_scale": 0.01,
            "validation_users": 1000,
        },
        "paper": {"tail_values": "ones"},
    }
    search = {**PAIR_SEARCH, "hidden_layers": [1, 2], "dropout": [0.0, 0.1, 0.3, 0.5]}

    def __init__(self, data: TrainingGraph, config: NFMConfig) -> None:
        super().__init__(data, config)
        widths = [max(config.dim >> layer, 1) for layer in range(config.hidden_layers)]
        self.hidden = nn.ModuleList(map(nn.Linear, [config.dim, *widths], widths))
        self.output = nn.Parameter(torch.ones(widths[-1] if widths else config.dim))  # h
        if config.init == "normal":  # each unit starts near the mean of its inputs, which gives FM
            for layer in self.hidden:
                assert isinstance(layer, nn.Linear)
                layer.weight.data = _START_NOISE * layer.weight.data + 1 / layer.out_features
                nn.init.constant_(layer.bias, _START_LOGIT / layer.out_features)

    def score_candidates(self, users: Tensor, items: Tensor, depths: Tensor) -> Tensor:
        """By the factorisation machine of the same features."""
        return dots_by_row(self.factorised, users, items)

    def score(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        parts = self._parts_of(items)
        x = self.rows(users.nodes) * parts.vectors + parts.products
        for layer in self.hidden:
            x = F.dropout(layer(x).relu_(), self.config.dropout, self.training)
        return x @ self.output + (self.weights.index_select(0, users.nodes) + parts.weights)[:, 0]

    def grid(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        if not self.hidden:
            return super().grid(users, items)
        # W (v ⊙ V + Q) = (W diag v) V + W Q, which is one matrix product for a tile of pairs.
        parts, (first, *rest) = self._parts_of(items), self.hidden
        assert isinstance(first, nn.Linear)
        offsets, own = first(parts.products), self.rows(users.nodes)
        scores = self.weights[users.nodes] + parts.weights.T
        for some in tiles(len(own), 1024 * self.config.dim):
            matrices = (first.weight * own[some, None]).flatten(0, 1).T
            for others in tiles(len(offsets), matrices.shape[1]):
                x = (parts.vectors[others] @ matrices).unflatten(1, (-1, offsets.shape[1]))
                x = x.add_(offsets[others, None]).relu_()
                for layer in rest:
                    x = layer(x).relu_()
                scores[some, others] += (x @ self.output).T
        return scores

    def _parts_of(self, items: NodesAtDepth) -> ItemParts:
        rows = items.nodes - self.data.n_users
        return ItemParts(*(part.index_select(0, rows) for part in self.item_parts()))
