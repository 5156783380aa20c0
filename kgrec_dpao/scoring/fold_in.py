"""User cold start in NumPy: a graph model's layers at a new user's node, on stored item layers."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, prefixed, unprefixed
from kgrec_dpao.scoring.depths import DepthChooser
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.layer_weights import weighted_pool
from kgrec_dpao.scoring.user_layers import USER_LAYERS, UserLayers, unit

_REGRESSION_USERS = 50_000
_RIDGE = 1e-3
_OWN_FIELDS = ("item_layers", "item_scales", "degree_power", "by_cosine", "regression_weights")


def edge_gates(histories: Events) -> sparse.csr_array:
    """User × item: 1 for each edge, or the given weights over their mean, as layers take means."""
    rows = histories.binary
    if not histories.are_weights_given:
        return rows
    weights = histories.strengths
    means = (weights.sum(axis=1) / histories.sizes.clip(min=1)).repeat(histories.sizes)
    rows = rows.copy()
    rows.data[:] = weights.data / means
    return rows


@dataclass(frozen=True, eq=False)
class EmbeddingRegression:
    """Predicts the embedding that a new user lacks from the embeddings of their items.

    It is a ridge regression, fitted to the known users.
    """

    item_embeddings: np.ndarray
    item_vectors: np.ndarray  # pooled
    weights: np.ndarray

    @classmethod
    def fitted(
        cls, pairs: sparse.csr_array, users: np.ndarray, items: np.ndarray, vectors: np.ndarray
    ) -> Self:
        """``users`` and ``items`` are the embeddings of the rows and the columns of ``pairs``."""
        active = np.flatnonzero(np.diff(pairs.indptr))
        sample = np.random.default_rng(0).permutation(active)[:_REGRESSION_USERS]
        x = _mean_features(pairs[sample], items, vectors).astype(np.float64)
        gram = x.T @ x
        gram += np.diag(_RIDGE * gram.diagonal() + 1e-9)
        return cls(items, vectors, np.linalg.solve(gram, x.T @ users[sample]).astype(np.float32))

    def __call__(self, rows: sparse.csr_array) -> np.ndarray:
        return _mean_features(rows, self.item_embeddings, self.item_vectors) @ self.weights


def _mean_features(rows: sparse.csr_array, *tables: np.ndarray) -> np.ndarray:
    totals = rows.sum(axis=1)[:, None]
    sums, sizes = np.hstack([*(rows @ table for table in tables), totals]), totals.clip(min=1)
    return np.hstack([sums / sizes, sums / np.sqrt(sizes)])


@dataclass(frozen=True, eq=False)
class FoldIn:
    """What a model's layers need to encode a user from their items. It has no row for any user.

    The edge from item i to a user with n items weighs ``item_scales[i] / n ** degree_power``.
    """

    item_layers: np.ndarray  # (L, items, dim): layers 0 to L - 1
    item_scales: np.ndarray
    degree_power: float
    by_cosine: bool
    regression_weights: np.ndarray
    user_layers: UserLayers
    choose_depths: DepthChooser

    def behind(self, embeddings: EmbeddingScorer) -> "FoldInScorer":
        return FoldInScorer(embeddings.users, embeddings.items, self, priors=embeddings.priors)

    def layers(self, embeddings: np.ndarray, gates: sparse.csr_array) -> list[np.ndarray]:
        """Layers 0 to L of the users who have these embeddings and these ``edge_gates``."""
        weights = self.edge_weights(gates)
        return self.layers_from_sums(embeddings, [weights @ layer for layer in self.item_layers])

    def edge_weights(self, gates: sparse.csr_array) -> sparse.csr_array:
        sizes = np.diff(gates.indptr)
        degrees = sizes.repeat(sizes).astype(np.float32)
        values = gates.data * self.item_scales[gates.indices] / degrees**self.degree_power
        return sparse.csr_array((values, gates.indices, gates.indptr), gates.shape)

    def layers_from_sums(self, embeddings: np.ndarray, sums: list[np.ndarray]) -> list[np.ndarray]:
        """``sums`` has the weighted sum of the users' items for each hop."""
        layers = [embeddings]
        for hop, aggregated in enumerate(sums):
            layers.append(self.user_layers.update(hop, layers[-1], aggregated))
        return layers

    def pooled(
        self, layers: list[np.ndarray], depths: np.ndarray, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """The vectors whose dot products are the scores, as ``CachedEncoder.pooled`` gives them."""
        vectors = weighted_pool(lambda some: self.user_layers.pool(some, depths), layers, weights)
        return unit(vectors) if self.by_cosine else vectors

    def to_arrays(self) -> Arrays:
        return {
            **{name: np.asarray(getattr(self, name)) for name in _OWN_FIELDS},
            "model": np.array(self.user_layers.kind),
            **prefixed("user_layers.", self.user_layers.weights),
            **prefixed("depths.", self.choose_depths.to_arrays()),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(
            item_layers=arrays["item_layers"],
            item_scales=arrays["item_scales"],
            degree_power=float(arrays["degree_power"]),
            by_cosine=bool(arrays["by_cosine"]),
            regression_weights=arrays["regression_weights"],
            user_layers=USER_LAYERS[str(arrays["model"])](unprefixed("user_layers.", arrays)),
            choose_depths=DepthChooser.from_arrays(unprefixed("depths.", arrays)),
        )


@dataclass(frozen=True, eq=False)
class FoldInScorer(EmbeddingScorer):
    """``inference.cold_start.InductiveScorer`` without torch, and tested equal to it."""

    model: FoldIn

    def score_histories(self, histories: Events) -> np.ndarray:
        return self.score_vectors(self.encode(histories), histories)

    def encode(self, histories: Events) -> np.ndarray:
        return self.model.pooled(*self.fold_in(histories))

    def fold_in(self, histories: Events) -> tuple[list[np.ndarray], np.ndarray, np.ndarray | None]:
        """The layers, the depths and any layer weights of new users."""
        model, histories = self.model, histories.resized(histories.n_users, len(self.items))
        gates = edge_gates(histories)
        predict = EmbeddingRegression(model.item_layers[0], self.items, model.regression_weights)
        layers = model.layers(predict(gates), gates)
        action = model.choose_depths(histories, layers[0], partial(model.pooled, layers))
        return layers, *action
