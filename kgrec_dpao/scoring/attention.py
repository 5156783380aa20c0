"""The scorer of a model that attends over a history: ``models.history_attention`` in NumPy."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.prefixes import Prefixes
from kgrec_dpao.scoring.base import Arrays, Attribution, Query, prefixed, unprefixed
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.user_layers import unit

_UNSEEN, _EPSILON = np.float32(-1e4), 1e-5


@dataclass(frozen=True, eq=False)
class AttentionEncoder:
    weights: Arrays  # as ``HistoryAttention`` names them
    heads: int
    window: int
    type_names: np.ndarray
    usual_type: int  # stands for any that it does not know
    reads_triples: bool  # whether the items' vectors came from them

    def encode(self, histories: Events, items: np.ndarray) -> np.ndarray:
        """A unit vector for each history, and zeros for an empty one."""
        histories = histories.positive().limited_to(len(items))
        known = {name: place for place, name in enumerate(self.type_names)}
        types = np.array([known.get(kind.name, self.usual_type) for kind in histories.event_types])
        vectors = np.zeros((histories.n_users, items.shape[1]), dtype=np.float32)
        for users, events, places in Prefixes(histories, self.window).padded():
            x = items[histories.items[events]] * items.shape[1] ** 0.5
            x += self.weights["types"][types[histories.types[events]]]
            if "places" in self.weights:
                x += self.weights["places"][places]
            steps = np.arange(places.shape[1])
            ages = steps[:, None] - steps
            logits = ((ages < 0) | (ages > places[:, None, :, None])) * _UNSEEN
            if histories.are_weights_given and histories.weights is not None:
                logits += np.log(histories.weights[events])[:, None, None]
            vectors[users] = unit(self._linear("output", self._last(x, logits, abs(ages))))
        return vectors

    def _last(self, x: np.ndarray, logits: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """The last event's output from the last block."""
        count = sum(name.endswith("query.weight") for name in self.weights)
        for number in range(count):
            asking = slice(-1 if number == count - 1 else 0, None)
            own = logits[:, :, asking]
            if "age_logits" in self.weights:
                own = own + self.weights["age_logits"][number][:, ages[asking]]
            x = self._block(f"blocks.{number}.", x, own, asking)
        return x[:, 0]

    def _block(self, name: str, x: np.ndarray, logits: np.ndarray, asking: slice) -> np.ndarray:
        normed = _layer_norm(x)
        parts = np.split(self._linear(name + "key_value", normed), 2, axis=2)
        queries, keys, values = (
            part.reshape(*part.shape[:2], self.heads, -1).swapaxes(1, 2)
            for part in (self._linear(name + "query", normed[:, asking]), *parts)
        )
        weights = queries * queries.shape[3] ** -0.5 @ np.ascontiguousarray(keys.swapaxes(2, 3))
        weights += logits
        weights -= weights.max(3, keepdims=True)
        means = np.exp(weights, out=weights) @ values / weights.sum(3, keepdims=True)
        x = x[:, asking]
        x = x + self._linear(name + "mix", means.swapaxes(1, 2).reshape(x.shape))
        return x + self._linear(name + "down", self._linear(name + "up", _layer_norm(x)).clip(0))

    def _linear(self, name: str, x: np.ndarray) -> np.ndarray:
        rows = x.reshape(-1, x.shape[-1]) @ self.weights[f"{name}.weight"].T
        rows += self.weights[f"{name}.bias"]
        return rows.reshape(*x.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class AttentionScorer(EmbeddingScorer):
    """``users`` are the vectors of the training histories. Any other history is encoded anew."""

    kind = "attention"
    encoder: AttentionEncoder

    def score_histories(self, histories: Events) -> np.ndarray:
        return self.score_vectors(self.encode(histories), histories)

    def encode(self, histories: Events) -> np.ndarray:
        return self.encoder.encode(histories, self.items)

    def attribute_vectors(self, query: Query, item: int) -> list[Attribution]:
        """Leave one out: by how much the score falls without each item of the history."""
        history = query.history.positive().limited_to(len(self.items))
        history = history.where(np.arange(len(history))[-self.encoder.window :])
        left_out = np.append(np.unique(history.items), -1)  # the last copy is whole
        copies = history.of_users(np.zeros(len(left_out), dtype=np.int64))
        scores = (
            self.encode(copies.where(copies.items != left_out[copies.users])) @ self.items[item]
        )
        by_item = dict(zip(left_out[:-1].tolist(), scores[-1] - scores[:-1], strict=True))
        values = np.array([by_item.get(source, 0.0) for source in query.sources.tolist()])
        return [Attribution(values, "how much the score falls without each past item", "model")]

    def to_arrays(self) -> Arrays:
        sizes = {name: np.asarray(x) for name, x in vars(self.encoder).items() if name != "weights"}
        weights = prefixed("weights.", self.encoder.weights)
        return {**super().to_arrays(), **prefixed("encoder.", sizes), **weights}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        stored = unprefixed("encoder.", arrays)
        sizes: dict[str, Any] = {name: x if x.ndim else x.item() for name, x in stored.items()}
        encoder = AttentionEncoder(unprefixed("weights.", arrays), **sizes)
        return cls(**vars(EmbeddingScorer.from_arrays(arrays, histories)), encoder=encoder)


def _layer_norm(x: np.ndarray) -> np.ndarray:
    x = x - x.mean(2, keepdims=True)
    x *= (np.einsum("ijk,ijk->ij", x, x)[:, :, None] / x.shape[2] + _EPSILON) ** -0.5
    return x
