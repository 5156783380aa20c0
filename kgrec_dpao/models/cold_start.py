"""Cold-start training: a model learns to place a node from its triples and features alone."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.settings import Settings, Share

_MOST_HIDDEN = 0.3


class ColdStartConfig(Settings):
    item_features: bool = True
    """Add a linear map of an item's text or vectors to its embedding."""
    cold_start: bool = True
    """Learn to rank items that nobody has had yet, from what is known about them."""
    embedding_dropout: Share | None = None
    """With cold_start, the share of the embeddings that a step hides. By default, validated."""

    def sized_for(self, data: TrainingGraph, valid_items: np.ndarray) -> Self:
        """By default, hide the share of the validation pairs whose item has no interactions.

        Hiding more would cost accuracy on the items that do have some.
        """
        if self.embedding_dropout is not None:
            return self
        is_cold = data.histories.binary.sum(axis=0)[valid_items] == 0
        share = round(min(float(is_cold.sum()) / max(len(is_cold), 1), _MOST_HIDDEN), 2)
        return self.model_copy(update={"embedding_dropout": share * self.cold_start})


class EmbeddingMask(nn.Module):
    """Which nodes' own embeddings a training step may read.

    A user or item without interactions keeps an embedding of zero, like one that arrives later. Of
    those that the graph describes in another way, a random share is hidden in each step.
    """

    def __init__(self, data: TrainingGraph, share: float, has_features: bool) -> None:
        super().__init__()
        history, size = data.histories.binary, data.item_nodes.stop
        is_warm = np.concatenate([history.sum(axis=1), history.sum(axis=0)]) > 0
        is_described = np.bincount(data.triples[:, ::2].ravel(), minlength=size)[:size] > 0
        if has_features and data.item_features is not None:
            is_described[data.n_users :] |= data.item_features.any(axis=1)
        self._share = share
        self.cold_nodes = nn.Buffer(torch.from_numpy(np.flatnonzero(~is_warm)), persistent=False)
        chances = np.pad(
            is_warm * (1 - share * is_described), (0, data.n_entities), constant_values=1
        )
        self.chances = nn.Buffer(torch.tensor(chances, dtype=torch.float32), persistent=False)

    def forward(self, embeddings: Tensor, nodes: Tensor | None) -> Tensor:
        """``embeddings`` are those of ``nodes``, by default of all."""
        if not (self.training and self._share):
            return embeddings
        chances = self.chances if nodes is None else self.chances[nodes]
        return embeddings * torch.bernoulli(chances)[:, None]
