"""LightGCN."""

from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.base import BackboneConfig, Layers
from kgrec_dpao.models.pooling import mean_pool
from kgrec_dpao.models.sequential import RECENCY, SequentialBackbone
from kgrec_dpao.nn import LightConv
from kgrec_dpao.ops.sparse import weighted_sum
from kgrec_dpao.scoring.user_layers import LightLayers


class LightGCN(SequentialBackbone):
    """LightGCN (He et al., arXiv:2002.02126): the mean of a node's smoothed embeddings.

    It ignores the triples. The default recipe trains it by sampled softmax, not BPR. The paper has
    no sequential form, in which recency takes the place of the degrees on a user's edges.
    """

    paper = "He et al., arXiv:2002.02126"
    takes_new_users = is_local = True
    degree_powers = (0.5, 0.5)
    recipes = {
        "default": {"learning_rate": 0.05},
        "paper": {
            "sequential": False,
            "l2": 1e-4,
            "l2_on": "embeddings",
            "batch_size": 2048,
            "learning_rate": 1e-3,
        },
    }

    def __init__(self, data: TrainingGraph, config: BackboneConfig) -> None:
        super().__init__(data, config, message_graph(data, triples=False))
        self.graph.ndata["degree"] = self.graph.in_degrees()  # blocks inherit it
        self.conv = LightConv()

    def propagate(self, hop: int, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        if RECENCY in graph.edata:
            return weighted_sum(graph, h, graph.edata[RECENCY])
        return self.conv(graph, h, graph.srcdata["degree"])

    def pool(self, layers: Layers, depths: Tensor) -> Tensor:
        return mean_pool(layers, depths)

    def user_layers(self) -> LightLayers:
        return LightLayers({})
