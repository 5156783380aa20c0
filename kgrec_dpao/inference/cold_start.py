"""Cold start in torch: a trained backbone's cached layers, and the new users that they encode."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.dpao.next_state import reach_matrix
from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.dpao.states import State, States
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.schema import INTERACTED_BY
from kgrec_dpao.graph.views import bipartite
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import Layers
from kgrec_dpao.models.readout import NodesAtDepth, VectorReadout
from kgrec_dpao.models.sequential import as_array
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.ops.kernels import use_kernels
from kgrec_dpao.scoring.base import Arrays, Attribution, Query, unprefixed
from kgrec_dpao.scoring.depths import DepthChooser
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.fold_in import EmbeddingRegression, FoldIn, edge_gates
from kgrec_dpao.scoring.gate_gradients import GRADIENT_MEANING
from kgrec_dpao.scoring.layer_weights import stored_head, weighted_pool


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


def depth_chooser(encoder: CachedEncoder, arrays: Arrays, state: State) -> DepthChooser:
    """The user agent in a run's ``arrays``. It sees new users on the scale of the encoder's."""
    model, data = encoder.model, encoder.model.data
    depths = encoder.depths[: data.n_users].unique().numpy(force=True)
    head = stored_head(arrays, "user")
    if len(depths) == 1 and not (head and head.output.any()):
        return DepthChooser(depths, head=head)
    deepest = np.full(len(encoder.depths), model.max_depth)
    readout = VectorReadout(encoder.vectors, data.n_users)
    snapshot = Snapshot(readout, deepest, model.max_depth, data.n_users, encoder.device)
    states = States(state, data, reach_matrix(model.graph), model.max_depth)
    return DepthChooser(
        depths, unprefixed("agents.user.", arrays), states.for_new_users(snapshot), head
    )


@dataclass(frozen=True, eq=False)
class InductiveScorer(EmbeddingScorer):
    """Embeddings together with the layers that made them.

    The layers aggregate a new user's items as they do a known user's (fold-in), and their
    gradients attribute a score to the user's edges.
    """

    encoder: CachedEncoder
    choose_depths: DepthChooser

    def score_histories(self, histories: Events) -> np.ndarray:
        vectors = self.encoder.for_scoring(*self.fold_in(histories)).numpy(force=True)
        return self.score_vectors(vectors, histories)

    def fold_in(self, histories: Events) -> tuple[Layers, Tensor, Tensor | None]:
        """The layers, the depths and any layer weights of new users."""
        data, device = self.encoder.model.data, self.encoder.device
        histories = histories.limited_to(data.n_items)
        rows = edge_gates(histories)
        gates = torch.as_tensor(rows.data, device=device) if histories.are_weights_given else None
        owners, items = (torch.tensor(x, dtype=torch.long, device=device) for x in rows.nonzero())
        etypes = torch.full_like(items, data.schema.edge_type_ids[INTERACTED_BY])
        embeddings = torch.as_tensor(self._predict_embeddings(rows), device=device)
        layers = self.encoder.encode_new(embeddings, items + data.n_users, owners, etypes, gates)

        def pooled(depths: np.ndarray) -> np.ndarray:
            return as_array(self.encoder.pooled(layers, torch.as_tensor(depths, device=device)))

        depths, weights = self.choose_depths(histories, as_array(embeddings), pooled)
        own_weights = None if weights is None else torch.as_tensor(weights, device=device)
        return layers, torch.as_tensor(depths, device=device), own_weights

    def as_arrays(self) -> FoldIn:
        """The same fold-in for NumPy."""
        model: Any = self.encoder.model
        item_power, user_power = model.degree_powers
        items = slice(model.data.item_nodes.start, model.data.item_nodes.stop)
        degrees = as_array(model.graph.in_degrees()[items]).clip(min=1)
        return FoldIn(
            item_layers=np.stack([as_array(layer[items]) for layer in self.encoder.layers[:-1]]),
            item_scales=(degrees**-item_power).astype(np.float32),
            degree_power=user_power,
            by_cosine=self.encoder.by_cosine,
            regression_weights=self._predict_embeddings.weights,
            user_layers=model.user_layers(),
            choose_depths=self.choose_depths,
        )

    def embedding_and_depth(self, query: Query) -> tuple[Tensor, Tensor]:
        """The user's layer 0, of shape (1, dim), and their depth, of shape (1,)."""
        return self._embedding_and_action(query)[:2]

    def _embedding_and_action(self, query: Query) -> tuple[Tensor, Tensor, Tensor | None]:
        if query.user is None:
            layers, depths, weights = self.fold_in(query.history)
            return layers[0], depths, weights
        user = torch.tensor([query.user], device=self.encoder.device)
        return self.encoder.layers[0][user], *self.encoder.action_of(user)

    @torch.enable_grad()
    def attribute_vectors(self, query: Query, item: int) -> list[Attribution]:
        """The gradient of the score by a gate on each of the user's edges."""
        encoder, (embedding, depth, weights) = self.encoder, self._embedding_and_action(query)
        edges = np.stack([query.sources + encoder.model.data.n_users, query.etypes])
        sources, etypes = torch.tensor(edges, dtype=torch.long, device=encoder.device)
        gates = torch.ones(len(sources), device=encoder.device, requires_grad=True)
        layers = encoder.encode_new(embedding, sources, torch.zeros_like(sources), etypes, gates)
        score = encoder.for_scoring(layers, depth, weights)[0] @ embedding.new_tensor(
            self.items[item]
        )
        [gradient] = torch.autograd.grad(score, gates)
        return [Attribution(gradient.numpy(force=True), GRADIENT_MEANING, "model")]

    @cached_property
    def _predict_embeddings(self) -> EmbeddingRegression:
        data = self.encoder.model.data
        embeddings = self.encoder.layers[0][: data.item_nodes.stop].numpy(force=True)
        users, items = np.split(embeddings, [data.n_users])
        return EmbeddingRegression.fitted(data.interactions, users, items, self.items)
