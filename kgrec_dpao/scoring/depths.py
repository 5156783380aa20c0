"""DPAO's user agent in NumPy, which chooses the depths of new users."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from kgrec_dpao.scoring.base import Arrays, prefixed, unprefixed
from kgrec_dpao.scoring.user_layers import unit

Pooling = Callable[[np.ndarray], np.ndarray]  # from a depth for each user to their vectors
_LINEAR_LAYERS = (0, 2, 4)  # their places in ``dpao.agent.q_network``


def count_features(
    degrees: np.ndarray, triples: np.ndarray, walks: Sequence[np.ndarray]
) -> np.ndarray:
    """A row for each node: its numbers of edges, and the growth of its walks at each hop."""
    return np.vstack([np.log1p([degrees, triples]), np.diff(np.log(walks), axis=0)]).T


class NewUserStates(NamedTuple):
    """``dpao.states.States`` for users outside the graph, on the scale of those inside it."""

    kind: np.ndarray  # the setting ``state``, as text
    item_walks: np.ndarray  # (L, items): the numbers of walks of 0 to L - 1 hops
    panel: np.ndarray  # the vectors of the most active items
    mean: np.ndarray  # of the known users' structure
    deviation: np.ndarray

    def __call__(
        self, histories: sparse.csr_array, embeddings: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """``vectors`` is (users, depths, width): the pooled vectors at every depth."""
        if self.kind == "embedding":
            return embeddings
        walks = [np.ones(len(vectors))]
        for of_items in self.item_walks:
            walks.append(walks[-1] + histories @ of_items)
        counts = count_features(np.diff(histories.indptr), np.zeros(len(vectors)), walks)
        scores = vectors @ self.panel.T
        means = scores.mean(2)
        shapes = unit(scores - means[:, :, None])
        agreement = (shapes[:, 1:] * shapes[:, :-1]).sum(2)
        structure = (np.hstack([counts, means, agreement]) - self.mean) / self.deviation
        return structure if self.kind == "structure" else np.hstack([structure, unit(embeddings)])


@dataclass(frozen=True, eq=False)
class DepthChooser:
    """Chooses among the depths that known users have. A single depth needs no agent."""

    depths: np.ndarray
    q_weights: Arrays = field(default_factory=dict)
    states: NewUserStates | None = None

    def __call__(
        self, histories: sparse.csr_array, embeddings: np.ndarray, pooled: Pooling
    ) -> np.ndarray:
        if self.states is None:
            return self.depths.repeat(len(embeddings))
        every_depth = range(1, len(self.states.item_walks) + 1)
        vectors = np.stack([pooled(np.full(len(embeddings), depth)) for depth in every_depth], 1)
        values = self.q_values(self.states(histories, embeddings, vectors))
        return self.depths[values[:, self.depths - 1].argmax(1)]

    def q_values(self, states: np.ndarray) -> np.ndarray:
        x = states
        for layer in _LINEAR_LAYERS:
            x = x.clip(min=0) if layer else x
            x = x @ self.q_weights[f"{layer}.weight"].T + self.q_weights[f"{layer}.bias"]
        return x

    def to_arrays(self) -> Arrays:
        states = prefixed("states.", self.states._asdict()) if self.states else {}
        return {"depths": self.depths, **prefixed("q.", self.q_weights), **states}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        stored = unprefixed("states.", arrays)
        states = NewUserStates(**stored) if stored else None
        return cls(arrays["depths"], unprefixed("q.", arrays), states)
