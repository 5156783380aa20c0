"""The scorer of a sequential graph model, which computes a user's vector from their events."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.prefixes import Prefixes
from kgrec_dpao.scoring.base import Arrays, Attribution, Query, prefixed, unprefixed
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.layer_weights import weighted_pool
from kgrec_dpao.scoring.user_layers import USER_LAYERS, UserLayers, unit


@dataclass(frozen=True, eq=False)
class HistoryEncoder:
    """``models.sequential`` for a user's node, on the stored layers of the items."""

    item_layers: Sequence[np.ndarray]  # 0 to L - 1
    user_layers: UserLayers
    age_logits: np.ndarray  # one for each age inside the window
    type_names: np.ndarray
    type_logits: np.ndarray  # one for each name, then one for any other type
    transition: np.ndarray

    def edge_weights(self, histories: Events) -> sparse.csr_array:
        """User × item: each user's softmax over their latest events."""
        histories = histories.positive().limited_to(len(self.item_layers[0]))
        edges = Prefixes(histories, len(self.age_logits)).edges(np.arange(histories.n_users))
        places = {name: place for place, name in enumerate(self.type_names)}
        by_type = self.type_logits[[places.get(kind.name, -1) for kind in histories.event_types]]
        weights = np.exp(self.age_logits[edges.ages] + by_type[histories.types[edges.events]])
        if histories.are_weights_given and histories.weights is not None:
            weights *= histories.weights[edges.events]
        weights /= np.bincount(edges.prefixes, weights)[edges.prefixes].astype(np.float32)
        shape = histories.n_users, histories.n_items
        return sparse.csr_array((weights, histories.items[edges.events], edges.offsets), shape)

    def encode(
        self, weights: sparse.csr_array, depths: np.ndarray, layer_weights: np.ndarray | None = None
    ) -> np.ndarray:
        """A unit vector for each row of ``edge_weights``, and zeros for an empty row."""
        sums = [weights @ layer for layer in self.item_layers]
        layers = [sums[0]]
        for hop, aggregated in enumerate(sums):
            layers.append(self.user_layers.update(hop, layers[-1], aggregated))
        pooled = weighted_pool(lambda x: self.user_layers.pool(x, depths), layers, layer_weights)
        vectors = unit(pooled @ self.transition)
        return vectors * (np.diff(weights.indptr) > 0)[:, None]


@dataclass(frozen=True, eq=False)
class SequenceScorer(EmbeddingScorer):
    """``users`` are the vectors of the training histories. Any other history is encoded anew."""

    kind = "sequence"
    encoder: HistoryEncoder
    user_depths: np.ndarray
    user_weights: np.ndarray | None = None  # of the layers

    def score_histories(self, histories: Events) -> np.ndarray:
        return self.score_vectors(self.encode(histories), histories)

    def encode(self, histories: Events) -> np.ndarray:
        """Known users take their own depths and layer weights, and new users the usual ones."""
        users = histories.known_users
        users = np.full(histories.n_users, -1) if users is None else users
        return self._encode(self.encoder.edge_weights(histories), users)

    def attribute_vectors(self, query: Query, item: int) -> list[Attribution]:
        """Leave one out: by how much the score falls without each item of the history."""
        row = self.encoder.edge_weights(query.history)
        row.sum_duplicates()
        shares = row.data * (1 - np.eye(row.nnz + 1, row.nnz, dtype=np.float32))  # last: all items
        shares /= shares.sum(1, keepdims=True).clip(min=1e-12)
        rows = sparse.csr_array(shares) @ sparse.eye_array(row.shape[1], format="csr")[row.indices]
        users = np.full(len(shares), _user_of(query))
        scores = self._encode(rows, users) @ self.items[item]
        by_item = dict(zip(row.indices.tolist(), scores[-1] - scores[:-1], strict=True))
        values = np.array([by_item.get(source, 0.0) for source in query.sources.tolist()])
        return [Attribution(values, "how much the score falls without each past item", "model")]

    def embedding_and_depth(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """The user's layer 0, of shape (1, dim), and their depth, of shape (1,)."""
        embedding = self.encoder.edge_weights(query.history) @ self.encoder.item_layers[0]
        return embedding, self._depths(np.array([_user_of(query)]))

    def with_items(self, vectors: np.ndarray, layers: Sequence[np.ndarray]) -> Self:
        grown = [np.vstack(both) for both in zip(self.encoder.item_layers, layers, strict=False)]
        encoder = replace(self.encoder, item_layers=grown)
        return replace(super().with_items(vectors, layers), encoder=encoder)

    def to_arrays(self) -> Arrays:
        encoder = self.encoder
        return {
            **super().to_arrays(),
            **{name: getattr(encoder, name) for name in _ENCODER_ARRAYS},
            **prefixed("item_layers.", {str(n): x for n, x in enumerate(encoder.item_layers)}),
            **prefixed("user_layers.", encoder.user_layers.weights),
            "model": np.array(encoder.user_layers.kind),
            "user_depths": self.user_depths,
            **({} if self.user_weights is None else {"user_weights": self.user_weights}),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        stored = unprefixed("item_layers.", arrays)
        encoder = HistoryEncoder(
            [stored[str(hop)] for hop in range(len(stored))],
            USER_LAYERS[str(arrays["model"])](unprefixed("user_layers.", arrays)),
            *(arrays[name] for name in _ENCODER_ARRAYS),
        )
        embeddings = vars(EmbeddingScorer.from_arrays(arrays, histories))
        depths, weights = arrays["user_depths"], arrays.get("user_weights")
        return cls(**embeddings, encoder=encoder, user_depths=depths, user_weights=weights)

    def _encode(self, edge_weights: sparse.csr_array, users: np.ndarray) -> np.ndarray:
        weights = self.user_weights
        if weights is not None:
            is_known = ((users >= 0) & (users < len(weights)))[:, None]
            weights = np.where(is_known, weights.take(users, 0, mode="clip"), self._usual_weights)
        return self.encoder.encode(edge_weights, self._depths(users), weights)

    @cached_property
    def _usual_weights(self) -> np.ndarray:
        assert self.user_weights is not None
        return self.user_weights.mean(0)

    def _depths(self, users: np.ndarray) -> np.ndarray:
        is_known = (users >= 0) & (users < len(self.user_depths))
        if is_known.all():
            return self.user_depths[users]
        usual = np.bincount(self.user_depths).argmax()
        return np.where(is_known, self.user_depths.take(users, mode="clip"), usual)


def _user_of(query: Query) -> int:
    """Whose depth and layer weights apply. A known user keeps theirs during a visit."""
    if query.user is not None:
        return query.user
    return -1 if query.history.known_users is None else int(query.history.known_users[0])


_ENCODER_ARRAYS = ("age_logits", "type_names", "type_logits", "transition")
