"""LightGCN."""

from functools import cached_property

import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.messages import edges_between, message_graph
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import BackboneConfig, LayeredBackbone, Layers
from kgrec_dpao.models.pooling import mean_pool
from kgrec_dpao.nn import LightConv
from kgrec_dpao.ops.dense import tap_rows


class LightGCN(LayeredBackbone):
    """LightGCN (He et al., arXiv:2002.02126): the mean of a node's smoothed embeddings.

    It ignores the facts. The default recipe trains it by sampled softmax, not BPR.
    """

    paper = "He et al., arXiv:2002.02126"
    takes_new_users = True
    recipes = {
        "default": {"learning_rate": 0.05},
        "paper": {"l2": 1e-4, "l2_on": "embeddings", "batch_size": 2048, "learning_rate": 1e-3},
    }

    def __init__(self, data: TrainingGraph, config: BackboneConfig) -> None:
        super().__init__(data, config, message_graph(data, facts=False))
        self.graph.ndata["degree"] = self.graph.in_degrees()  # blocks inherit it
        self.conv = LightConv()

    def propagate(self, hop: int, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        return self.conv(graph, h, graph.srcdata["degree"])

    def forward(self, nodes: Tensor, hops: int) -> Layers:
        # Threads share out a product by rows, so users and items, whose degrees differ, go apart.
        n_users = self.data.n_users
        user_rows, item_rows = nodes[nodes < n_users], nodes[nodes >= n_users] - n_users
        to_users, to_items = self._directions
        users, items = self.embeddings.split([n_users, self.data.n_items])
        layers = []
        for hop in range(hops + 1):
            if hop:
                users, items = self.conv(to_users, items), self.conv(to_items, users)
            users, own_users = tap_rows(users, user_rows)
            items, own_items = tap_rows(items, item_rows)
            layers.append(torch.cat([own_users, own_items]))
        return layers

    def pool(self, layers: Layers, depths: Tensor) -> Tensor:
        return mean_pool(layers, depths)

    @cached_property
    def _directions(self) -> tuple[dgl.DGLGraph, dgl.DGLGraph]:
        users, items = self.data.user_nodes, self.data.item_nodes
        return edges_between(self.graph, items, users), edges_between(self.graph, users, items)
