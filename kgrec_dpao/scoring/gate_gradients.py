"""Attribution through a graph model's layers at a user's node, in NumPy."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kgrec_dpao.scoring.base import Arrays, Attribution, Query
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.fold_in import FoldIn, FoldInScorer, edge_gates

GRADIENT_MEANING = "what each message adds to the score in the model's layers"
_STEP = 1e-5  # of the central differences, which are taken in double precision


@dataclass(frozen=True, eq=False)
class GateGradients(FoldInScorer):
    """Attributes as ``inference.cold_start.InductiveScorer`` does, and is tested equal to it."""

    known_embeddings: np.ndarray  # layer 0; the users' rows come first
    known_depths: np.ndarray
    known_layer_weights: np.ndarray | None

    @classmethod
    def of(cls, embeddings: EmbeddingScorer, model: FoldIn, arrays: Arrays) -> Self:
        """``arrays`` are the model's weights, as a run stores them."""
        known = arrays["backbone.embeddings"], arrays["depths"], arrays.get("layer_weights")
        return cls(embeddings.users, embeddings.items, model, *known, priors=embeddings.priors)

    def embedding_and_depth(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """The user's layer 0, of shape (1, dim), and their depth, of shape (1,)."""
        return self._embedding_and_action(query)[:2]

    def _embedding_and_action(
        self, query: Query
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        if query.user is None:
            layers, depths, weights = self.fold_in(query.history)
            return layers[0], depths, weights
        user, weights = [query.user], self.known_layer_weights
        own_weights = None if weights is None else weights[user]
        return self.known_embeddings[user], self.known_depths[user], own_weights

    def attribute_vectors(self, query: Query, item: int) -> list[Attribution]:
        """The gradient of the score by a gate on each of the user's items."""
        row = self.model.edge_weights(edge_gates(query.history.resized(1, len(self.items))))
        messages = self.model.item_layers[:, row.indices] * row.data[:, None].astype(np.float64)
        sums = messages.sum(1, keepdims=True) + _STEP * np.hstack([messages, -messages])
        embedding, depth, weights = self._embedding_and_action(query)
        copies = np.zeros(2 * row.nnz, dtype=int)  # of the user, each with one gate moved
        layers = self.model.layers_from_sums(embedding[copies], list(sums))
        vectors = self.model.pooled(
            layers, depth[copies], None if weights is None else weights[copies]
        )
        raised, lowered = np.split(vectors @ self.items[item], 2)
        by_item = dict(zip(row.indices.tolist(), (raised - lowered) / (2 * _STEP), strict=True))
        values = np.array([by_item.get(source, 0.0) for source in query.sources.tolist()])
        return [Attribution(values, GRADIENT_MEANING, "model")]
