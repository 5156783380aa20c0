"""User cold start: inductive inference for users whom a graph model was not trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from kgrec_dpao.dpao.agent import q_network
from kgrec_dpao.dpao.next_state import reach_matrix
from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.dpao.states import State, States
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.schema import INTERACTED_BY
from kgrec_dpao.inference.encoder import CachedEncoder
from kgrec_dpao.models.base import Layers
from kgrec_dpao.models.readout import VectorReadout
from kgrec_dpao.ops.ranking import sparse_times_dense
from kgrec_dpao.scoring.base import Attribution, Query
from kgrec_dpao.scoring.embeddings import EmbeddingScorer

_REGRESSION_USERS = 50_000
_RIDGE = 1e-3


class DepthChooser:
    """Chooses new users' depths with DPAO's user agent, among those that known users have."""

    def __init__(self, encoder: CachedEncoder, weights: Mapping[str, Tensor], state: State) -> None:
        model, data = encoder.model, encoder.model.data
        self._encoder, self._depths = encoder, encoder.depths[: data.n_users].unique()
        if len(self._depths) == 1:
            return
        deepest = np.full(len(encoder.depths), model.max_depth)
        readout = VectorReadout(encoder.vectors, data.n_users)
        snapshot = Snapshot(readout, deepest, model.max_depth, data.n_users, encoder.device)
        states = States(state, data, reach_matrix(model.graph), model.max_depth)
        self._states = states.for_new_users(snapshot)
        with torch.random.fork_rng([]):
            self._q = q_network(weights["0.weight"].shape[1], model.max_depth)
        self._q.load_state_dict(weights)
        self._q.to(encoder.device).requires_grad_(False)

    def __call__(self, histories: sparse.csr_array, layers: Layers) -> Tensor:
        if len(self._depths) == 1:
            return self._depths.expand(len(layers[0]))
        ones = self._depths.new_ones(len(layers[0]))
        vectors = [self._encoder.pooled(layers, depth * ones) for depth in range(1, len(layers))]
        values = self._q(self._states(histories, layers[0], torch.stack(vectors, 1)))
        return self._depths[values[:, self._depths - 1].argmax(1)]


class EmbeddingRegression:
    """Predicts the embedding that a new user lacks from the embeddings of their items.

    It is a ridge regression, fitted to the known users.
    """

    def __init__(self, encoder: CachedEncoder, items: np.ndarray) -> None:
        data, embeddings = encoder.model.data, encoder.layers[0].numpy(force=True)
        ones = np.ones((len(items), 1), dtype=np.float32)
        self._table = np.hstack([embeddings[data.n_users : data.item_nodes.stop], items, ones])
        active = np.flatnonzero(np.diff(data.interactions.indptr))
        users = np.random.default_rng(0).permutation(active)[:_REGRESSION_USERS]
        x = self._features(data.interactions[users]).double()
        gram = x.T @ x
        gram += torch.diag(_RIDGE * gram.diagonal() + 1e-9)
        targets = torch.from_numpy(embeddings[users]).double()
        self._weights = torch.linalg.solve(gram, x.T @ targets).float()

    def __call__(self, rows: sparse.csr_array) -> Tensor:
        return self._features(rows) @ self._weights

    def _features(self, rows: sparse.csr_array) -> Tensor:
        sums = torch.from_numpy(sparse_times_dense(rows, self._table))
        sizes = sums[:, -1:].clamp(min=1)
        return torch.cat([sums / sizes, sums / sizes.sqrt()], 1)


@dataclass(frozen=True, eq=False)
class InductiveScorer(EmbeddingScorer):
    """Embeddings together with the layers that made them.

    The layers aggregate a new user's items as they do a known user's (fold-in), and their
    gradients attribute a score to the user's edges.
    """

    encoder: CachedEncoder
    choose_depths: DepthChooser

    def score_histories(self, histories: Events) -> np.ndarray:
        vectors = self.encoder.pooled(*self.fold_in(histories)).numpy(force=True)
        return self.score_vectors(vectors, histories)

    def fold_in(self, histories: Events) -> tuple[Layers, Tensor]:
        """The layers and the depths of new users."""
        data, device = self.encoder.model.data, self.encoder.device
        histories = histories.limited_to(data.n_items)
        rows, gates = histories.binary, None
        if histories.are_weights_given:  # only their ratios count, as the layers take means
            weights = histories.strengths
            means = (weights.sum(axis=1) / histories.sizes.clip(min=1)).repeat(histories.sizes)
            rows = rows.copy()
            rows.data[:] = weights.data / means
            gates = torch.as_tensor(rows.data, device=device)
        owners, items = (torch.tensor(x, dtype=torch.long, device=device) for x in rows.nonzero())
        etypes = torch.full_like(items, data.schema.edge_type_ids[INTERACTED_BY])
        embeddings = self._predict_embeddings(rows).to(device)
        layers = self.encoder.encode_new(embeddings, items + data.n_users, owners, etypes, gates)
        return layers, self.choose_depths(histories.binary, layers)

    def embedding_and_depth(self, query: Query) -> tuple[Tensor, Tensor]:
        """The user's layer 0, of shape (1, dim), and their depth, of shape (1,)."""
        if query.user is None:
            layers, depths = self.fold_in(query.history)
            return layers[0], depths
        return self.encoder.layers[0][[query.user]], self.encoder.depths[[query.user]]

    @torch.enable_grad()
    def attribute(self, query: Query, item: int) -> list[Attribution]:
        """The gradient of the score by a gate on each of the user's edges."""
        encoder, (embedding, depth) = self.encoder, self.embedding_and_depth(query)
        edges = np.stack([query.sources + encoder.model.data.n_users, query.etypes])
        sources, etypes = torch.tensor(edges, dtype=torch.long, device=encoder.device)
        gates = torch.ones(len(sources), device=encoder.device, requires_grad=True)
        layers = encoder.encode_new(embedding, sources, torch.zeros_like(sources), etypes, gates)
        score = encoder.pooled(layers, depth)[0] @ embedding.new_tensor(self.items[item])
        [gradient] = torch.autograd.grad(score, gates)
        meaning = "what each message adds to the score in the model's layers"
        return [Attribution(gradient.numpy(force=True), meaning, "model")]

    @cached_property
    def _predict_embeddings(self) -> EmbeddingRegression:
        return EmbeddingRegression(self.encoder, self.items)
