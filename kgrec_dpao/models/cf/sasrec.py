"""SASRec."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import Layers
from kgrec_dpao.models.sequential import SequentialBackbone, SequentialConfig
from kgrec_dpao.scoring.user_layers import LightLayers
from kgrec_dpao.settings import LogRange


class SASRecConfig(SequentialConfig):
    depth: ClassVar[int] = 1  # type: ignore[misc]  # no setting, as there are no hops
    sequential: Literal[True] = True
    """It always predicts the next item."""
    history_pooling: Literal["attention"] = "attention"
    """It always attends."""
    history_heads: int = Field(1, ge=1, le=64)


class SASRec(SequentialBackbone):
    """Self-Attentive Sequential Recommendation (Kang and McAuley, arXiv:1808.09781).

    Causal self-attention over a user's latest items, with a learned vector for each place. The
    items' embeddings are both its input and what its output is compared with. It reads no graph.

    It departs from the paper in these ways. The loss is a sampled softmax on cosines, not a binary
    one with one negative, and priors are added to the scores. It learns from all of a history, cut
    into windows, not only from the latest window, and places count from a window's first item.
    Muon trains its matrices. The attention's result and the last block's each pass through one more
    linear layer, the layer norms leave their gains to the layer that follows, the attention's
    weights have no dropout, and event types have vectors. ``recipe=paper`` has the paper's sizes.
    """

    Config = SASRecConfig
    paper = "Kang and McAuley, arXiv:1808.09781"
    takes_new_users = needs_times = True
    depth_sides = ()
    why_not_sampled = "it has no graph"
    attends_by_age, feed_forward_scale = False, 1
    _copies_per_hop, _reads_all_users = 1, False
    search = {
        "temperature": LogRange(0.05, 0.2),
        "history_dropout": [0.0, 0.1, 0.2, 0.5],
        "learning_rate": LogRange(0.005, 0.04),
        "dim": [64, 128],
    }
    recipes = {
        "paper": {
            "loss": "softmax",
            "dim": 50,
            "history_window": 200,
            "history_blocks": 2,
            "history_dropout": 0.2,
        }
    }

    def __init__(self, data: TrainingGraph, config: SASRecConfig) -> None:
        nothing = torch.zeros(0, dtype=torch.int32)
        graph = dgl.graph((nothing, nothing), num_nodes=data.item_nodes.stop)
        super().__init__(data, config, graph)

    def forward(self, nodes: Tensor, hops: int) -> Layers:
        return [self.layer_zero(nodes)]

    def propagate(self, hop: int, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        return h[: graph.num_dst_nodes()]

    def pool(self, layers: Layers, depths: Tensor) -> Tensor:
        return layers[0]

    def user_layers(self) -> LightLayers:
        return LightLayers({})
