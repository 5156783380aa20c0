"""LINE."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from kgrec_dpao.graph.negatives import NegativeSampler
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import GENTLE_START, PAIR_SEARCH, EmbeddingConfig
from kgrec_dpao.models.cf.bpr import BPR
from kgrec_dpao.models.pairwise import Batch, logistic, rows_of


class LINEConfig(EmbeddingConfig):
    second_order: NonNegativeFloat = 1.0
    """The weight of the loss on context vectors."""


class LINE(BPR):
    """Large-scale information network embedding, on the user-item graph.

    A node's vector predicts its neighbours' vectors (first order) and context vectors (second).
    As in RecBole, and unlike the paper, the orders share the vectors and negatives are uniform.
    """

    Config = LINEConfig
    paper = "Tang et al., arXiv:1503.03578"
    recipes = {"default": {**GENTLE_START, "l2": 0.06, "learning_rate": 0.005}}
    search = {**PAIR_SEARCH, "second_order": [0.0, 0.3, 0.6, 1.0]}

    def __init__(self, data: TrainingGraph, config: LINEConfig) -> None:
        super().__init__(data, config)
        self.contexts = self.table(len(self.embeddings))
        users, items = torch.from_numpy(data.pairs).T
        self._absent_users = NegativeSampler(items + data.n_users, users, data.n_users)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        anchors, *others = self._maybe_mirrored(*(part.nodes for part in batch))
        own = self.rows(anchors)

        def loss_against(table: Tensor) -> Tensor:
            return 2 * logistic(*(rows_of(table, torch.stack(others)) * own).sum(2))

        second = self.config.second_order * loss_against(self.contexts)
        return {"ranking": loss_against(self.embeddings), "second_order": second}

    def _maybe_mirrored(self, users: Tensor, items: Tensor, negatives: Tensor) -> list[Tensor]:
        """On half of the batches, each item is set against a user who does not have it."""
        usable = self._absent_users.count(items) > 0
        if torch.rand(()) < 0.5 or not usable.any():
            return [users, items, negatives]
        negatives = self._absent_users.draw(items[usable])
        return [items[usable], users[usable], negatives]
