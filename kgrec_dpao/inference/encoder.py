"""A trained backbone with every node's layers cached, so a new node costs only its own edges."""

import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.views import bipartite
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import Layers
from kgrec_dpao.models.readout import NodesAtDepth
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.ops.kernels import use_kernels
from kgrec_dpao.scoring.layer_weights import weighted_pool


class CachedEncoder:
    """Encodes known nodes from the cache, and new nodes by message passing from the cache."""

    def __init__(
        self,
        model: LayeredBackbone,
        depths: Tensor,
        by_cosine: bool,
        layer_weights: Tensor | None = None,
    ) -> None:
        self.model, self.by_cosine, self.device = model, by_cosine, model.embeddings.device
        self.depths, self._hops = depths.to(self.device), int(depths.max())
        self.layer_weights = None if layer_weights is None else layer_weights.to(self.device)
        with use_kernels(model.kernel_choice):
            self.layers = model.layer_by_layer(model.max_depth)

    def pooled(self, layers: Layers, depths: Tensor, weights: Tensor | None = None) -> Tensor:
        vectors = weighted_pool(lambda some: self.model.pool(some, depths), layers, weights)
        return unit_rows(vectors) if self.by_cosine else vectors

    def for_scoring(self, layers: Layers, depths: Tensor, weights: Tensor | None = None) -> Tensor:
        """``pooled`` at the scorer's width, which has no room for layers that no node reads."""
        return self.pooled(layers[: self._hops + 1], depths, weights)

    def vectors(self, at: NodesAtDepth) -> Tensor:
        """Without layer weights, as DPAO's agents see them."""
        return self.pooled([layer[at.nodes] for layer in self.layers], at.depths)

    def vectors_of(self, nodes: Tensor) -> Tensor:
        return self.for_scoring([layer[nodes] for layer in self.layers], *self.action_of(nodes))

    def action_of(self, nodes: Tensor) -> tuple[Tensor, Tensor | None]:
        """The nodes' depths, and their layer weights if the run has any."""
        return self.depths[nodes], None if self.layer_weights is None else self.layer_weights[nodes]

    def encode_new(
        self,
        embeddings: Tensor,
        sources: Tensor,
        owners: Tensor,
        etypes: Tensor,
        gates: Tensor | None = None,
    ) -> Layers:
        """Inductive inference: the layers of new nodes, which receive messages but send none.

        Each edge leads from one of ``sources`` to a row of ``embeddings``. ``gates`` scale the
        edges' messages, so that gradients by them attribute a score.
        """
        count = len(embeddings)
        if gates is None:
            sources, places = sources.unique(return_inverse=True)
            gates = embeddings.new_ones(len(sources))
        else:
            places = torch.arange(len(sources), device=self.device)
        block = bipartite(count + places, owners, count + len(sources), count)
        block.edata[dgl.ETYPE] = etypes
        self.model.prepare_block(block, sources, torch.cat([embeddings, self.layers[0][sources]]))
        layers = [embeddings]
        for hop, layer in enumerate(self.layers[:-1]):
            h = torch.cat([layers[-1], layer[sources] * gates[:, None]])
            layers.append(self.model.propagate(hop, block, h))
        return layers
