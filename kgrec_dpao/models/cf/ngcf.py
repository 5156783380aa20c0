"""NGCF."""

import torch.nn.functional as F
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import SOFTMAX_SEARCH, BackboneConfig, Layers
from kgrec_dpao.models.pooling import concat_pool
from kgrec_dpao.nn.lightgcn import symmetric_weights
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.ops.sparse import weighted_sum
from kgrec_dpao.settings import Share


class NGCFConfig(BackboneConfig):
    message_dropout: Share = 0.1
    """The share of each layer's values that a training step zeroes."""
    edge_dropout: Share = 0.0
    """The share of the edges that a training step leaves out."""


class NGCF(LayeredBackbone):
    r"""Neural graph collaborative filtering. With m the symmetrically normalised sum:

    .. math:: x' = \operatorname{LeakyReLU}(W_1 (x + m) + W_2 (x \odot m))

    The normalised layers are concatenated. This is the paper's formula; its code adds self-loops
    and activates the two terms apart. The default recipe trains by sampled softmax, and starts
    W₁ at the identity.
    """

    Config = NGCFConfig
    paper = "Wang et al., arXiv:1905.08108"
    _copies_per_hop = 12
    takes_new_users = is_local = True
    recipes = {
        "default": {"learning_rate": 0.05, "layer_lr_scale": 0.1},
        "paper": {"init": "xavier", "edge_dropout": 0.1, "learning_rate": 1e-4, "batch_size": 1024},
    }
    search = {**SOFTMAX_SEARCH, "message_dropout": [0.0, 0.1, 0.2, 0.3]}

    def __init__(self, data: TrainingGraph, config: NGCFConfig) -> None:
        super().__init__(data, config, message_graph(data, triples=False))
        self.graph.ndata["degree"] = self.graph.in_degrees()
        sums, products = (
            [nn.Linear(config.dim, config.dim) for _ in range(config.depth)] for _ in range(2)
        )
        for first, second in zip(sums, products, strict=True):
            (nn.init.eye_ if config.init == "normal" else nn.init.xavier_uniform_)(first.weight)
            nn.init.xavier_uniform_(second.weight)
            nn.init.zeros_(first.bias)
            nn.init.zeros_(second.bias)
        self.sums, self.products = nn.ModuleList(sums), nn.ModuleList(products)

    def propagate(self, hop: int, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        weights = symmetric_weights(graph, graph.srcdata["degree"], h.dtype)
        weights = F.dropout(weights, self.config.edge_dropout, self.training)
        own, gathered = h[: graph.num_dst_nodes()], weighted_sum(graph, h, weights)
        out = F.leaky_relu(self.sums[hop](own + gathered) + self.products[hop](own * gathered), 0.2)
        return F.dropout(out, self.config.message_dropout, self.training)

    def pool(self, layers: Layers, depths: Tensor) -> Tensor:
        return concat_pool([layers[0], *map(unit_rows, layers[1:])], depths)
