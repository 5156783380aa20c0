"""DGCF."""

import torch
from pydantic import Field, NonNegativeFloat, ValidationInfo, field_validator
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import message_graph
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import SOFTMAX_SEARCH, BackboneConfig, Layers
from kgrec_dpao.models.pooling import mean_pool
from kgrec_dpao.nn import LightConv
from kgrec_dpao.nn.kgin import distance_correlations
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.ops.sparse import edge_dots, weighted_sum

_CORRELATED_NODES = 128


class DGCFConfig(BackboneConfig):
    depth: int = Field(1, ge=1, le=8)
    intents: int = Field(4, ge=1, le=64, validate_default=True)
    """The chunks of an embedding, each with its own graph (K)."""
    iterations: int = Field(2, ge=1, le=8)
    """Rounds of routing in each layer (T)."""
    independence_weight: NonNegativeFloat = 0.01
    """The weight of the loss that keeps the intents apart."""

    @field_validator("intents")
    @classmethod
    def _divides_the_width(cls, intents: int, info: ValidationInfo) -> int:
        if info.data.get("dim", intents) % intents:
            raise ValueError("dim must be a multiple of intents")
        return intents


class DGCF(LayeredBackbone):
    """Disentangled graph collaborative filtering.

    An embedding is cut into a chunk per intent. Every edge shares its weight out among the
    intents, and shifts it toward those in which its two ends agree.

    As in RecBole, the layers are averaged where the paper sums them, and only adjacent chunks are
    pushed to be independent. The default recipe trains by sampled softmax.
    """

    Config = DGCFConfig
    paper = "Wang et al., arXiv:2007.01764"
    _copies_per_hop = 8
    why_not_sampled = "its edge weights depend on all the edges of both ends"
    recipes = {
        "default": {"learning_rate": 0.05},
        "paper": {"init": "xavier", "l2": 1e-3, "l2_on": "embeddings"},
    }
    search = {**SOFTMAX_SEARCH, "depth": [1, 2, 3], "intents": [2, 4, 8]}

    def __init__(self, data: TrainingGraph, config: DGCFConfig) -> None:
        super().__init__(data, config, message_graph(data, triples=False))
        self.conv = LightConv()

    def forward(self, nodes: Tensor, hops: int) -> Layers:
        with self.graph.local_scope():  # the edges' logits last for one pass
            return super().forward(nodes, hops)

    def propagate(self, hop: int, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        logits = graph.edata["logits"].T if hop else None
        h, logits = self._route(h, logits, is_last=hop == self.max_depth - 1)
        if logits is not None:
            graph.edata["logits"] = logits.T
        return h

    def pool(self, layers: Layers, depths: Tensor) -> Tensor:
        return mean_pool(layers, depths)

    def batch_losses(self, batch: Tensor, vectors: Tensor, depths: Tensor) -> dict[str, Tensor]:
        intents, weight = self.config.intents, self.config.independence_weight
        if intents == 1 or not weight:
            return {}
        rows = torch.randperm(len(vectors))[:_CORRELATED_NODES].to(vectors.device)
        chunks = torch.stack(vectors.index_select(0, rows).chunk(intents, 1))
        adjacent = distance_correlations(torch.cdist(chunks, chunks)).diagonal(1)
        return {"independence": weight * adjacent.sum() / (intents * (intents + 1) / 2)}

    def _route(
        self, h: Tensor, logits: Tensor | None, is_last: bool
    ) -> tuple[Tensor, Tensor | None]:
        """One layer, and the (intents, edges) logits after it. None stands for equal ones."""
        chunks = h.chunk(self.config.intents, 1)
        keys = [unit_rows(chunk).tanh() for chunk in chunks]
        for iteration in range(1, self.config.iterations + 1):
            if logits is None:  # equal shares cancel out of the normalisation
                gathered = self.conv(self.graph, h).chunk(len(chunks), 1)
            else:
                gathered = tuple(map(self._gather, chunks, logits.softmax(0)))
            if is_last and iteration == self.config.iterations:
                break
            pairs = zip(keys, gathered, strict=True)
            agreement = torch.stack([edge_dots(self.graph, x, unit_rows(y)) for x, y in pairs])
            logits = agreement if logits is None else logits + agreement
        return torch.cat(gathered, 1), logits

    def _gather(self, chunk: Tensor, shares: Tensor) -> Tensor:
        degrees = shares.new_zeros(len(chunk)).index_add(0, self.graph.edges()[1], shares)
        scale = degrees.clamp(min=1e-12).rsqrt()[:, None]
        return scale * weighted_sum(self.graph, scale * chunk, shares)
