"""Matrix factorisation."""

from torch import Tensor

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import GENTLE_START, EmbeddingConfig
from kgrec_dpao.models.pairwise import VectorModel
from kgrec_dpao.models.readout import NodesAtDepth


class BPR(VectorModel):
    """Matrix factorisation under Bayesian personalised ranking, without biases."""

    paper = "Rendle et al., arXiv:1205.2618"
    recipes = {"default": {**GENTLE_START, "l2": 0.015, "learning_rate": 0.005}}

    def __init__(self, data: TrainingGraph, config: EmbeddingConfig) -> None:
        super().__init__(data, config, data.n_users + data.n_items)

    def vectors(self, at: NodesAtDepth) -> Tensor:
        return self.rows(at.nodes)
