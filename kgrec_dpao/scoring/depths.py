"""DPAO's user agent in NumPy, which chooses the depths of new users."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, prefixed, unprefixed
from kgrec_dpao.scoring.hop_weights import WeightHead
from kgrec_dpao.scoring.layer_weights import squareplus, stored_head
from kgrec_dpao.scoring.paths import habits, own_edges, repeats_and_recency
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
        self, histories: Events, embeddings: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """``vectors`` is (users, depths, width): the pooled vectors at every depth."""
        if self.kind == "embedding":
            return embeddings
        walks = [np.ones(len(vectors))]
        for of_items in self.item_walks:
            walks.append(walks[-1] + histories.binary @ of_items)
        counts = count_features(histories.sizes, np.zeros(len(vectors)), walks)
        scores = vectors @ self.panel.T
        means = scores.mean(2)
        shapes = unit(scores - means[:, :, None])
        agreement = (shapes[:, 1:] * shapes[:, :-1]).sum(2)
        structure = (np.hstack([counts, means, agreement]) - self.mean) / self.deviation
        edges = own_edges(histories)
        own = repeats_and_recency(habits(edges.users, edges, histories.n_users))
        return np.hstack([structure, *[unit(embeddings)] * (self.kind.item() == "both"), own])


@dataclass(frozen=True, eq=False)
class DepthChooser:
    """Chooses among the depths that known users have. ``states`` is None if all users are alike."""

    depths: np.ndarray
    q_weights: Arrays = field(default_factory=dict)
    states: NewUserStates | None = None
    head: WeightHead[np.ndarray] | None = None  # of the layer weights in a run of format 3

    def __call__(
        self, histories: Events, embeddings: np.ndarray, pooled: Pooling
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The users' depths, and their layer weights if the run has any."""
        count, head = len(embeddings), self.head
        if self.states is None:
            any_state = np.zeros((count, len(head.hidden) if head else 0), dtype=np.float32)
            return self.depths.repeat(count), squareplus(head(any_state)) if head else None
        every_depth = range(1, len(self.states.item_walks) + 1)
        vectors = np.stack([pooled(np.full(count, depth)) for depth in every_depth], 1)
        states = self.states(histories, embeddings, vectors)
        depths = self.greedy(states)
        if head is None:
            return depths, None
        # The head reads the structure, which leads a state. A shared one reads nothing.
        structure = np.pad(states, ((0, 0), (0, len(head.hidden))))[:, : len(head.hidden)]
        return depths, squareplus(head(structure.astype(np.float32)))

    def greedy(self, states: np.ndarray) -> np.ndarray:
        return self.depths[self.q_values(states)[:, self.depths - 1].argmax(1)]

    def q_values(self, states: np.ndarray) -> np.ndarray:
        x = states[:, : self.q_weights["0.weight"].shape[1]]  # format 3 had no habits
        for layer in _LINEAR_LAYERS:
            x = x.clip(min=0) if layer else x
            x = x @ self.q_weights[f"{layer}.weight"].T + self.q_weights[f"{layer}.bias"]
        return x

    def to_arrays(self) -> Arrays:
        states = prefixed("states.", self.states._asdict()) if self.states else {}
        head = prefixed("weight_heads.user.", self.head._asdict()) if self.head else {}
        return {"depths": self.depths, **prefixed("q.", self.q_weights), **states, **head}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        stored = unprefixed("states.", arrays)
        states = NewUserStates(**stored) if stored else None
        return cls(arrays["depths"], unprefixed("q.", arrays), states, stored_head(arrays, "user"))
