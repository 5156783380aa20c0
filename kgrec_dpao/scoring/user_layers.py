"""What KGIN, KGAT and LightGCN do at a user's node, in NumPy, so that serving needs no torch.

Each class mirrors its model's layer and pooling rule, and is tested equal to them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kgrec_dpao.scoring.base import Arrays

_SLOPE = 0.2


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1e-12)


@dataclass(frozen=True, eq=False)
class UserLayers(ABC):
    kind: ClassVar[str]  # its name in a stored run
    weights: Arrays

    @abstractmethod
    def update(self, hop: int, own: np.ndarray, aggregated: np.ndarray) -> np.ndarray:
        """The users' next layer, from their own and from the weighted sum of their items'."""

    def pool(self, layers: list[np.ndarray], depths: np.ndarray) -> np.ndarray:
        return np.sum(_up_to(depths, layers), axis=0)


class LightLayers(UserLayers):
    kind = "lightgcn"

    def update(self, hop: int, own: np.ndarray, aggregated: np.ndarray) -> np.ndarray:
        return aggregated

    def pool(self, layers: list[np.ndarray], depths: np.ndarray) -> np.ndarray:
        return super().pool(layers, depths) / (depths[:, None] + 1).astype(np.float32)


class IntentLayers(UserLayers):
    kind = "kgin"

    def update(self, hop: int, own: np.ndarray, aggregated: np.ndarray) -> np.ndarray:
        logits = own @ self.weights["keys"].T
        attention = np.exp(logits - logits.max(1, keepdims=True))
        attention /= attention.sum(1, keepdims=True)
        return unit(aggregated * (attention @ (1 + self.weights["intents"])))


class AggregatorLayers(UserLayers):
    kind = "kgat"

    def update(self, hop: int, own: np.ndarray, aggregated: np.ndarray) -> np.ndarray:
        def dense(name: str, x: np.ndarray) -> np.ndarray:
            out = x @ self.weights[f"{hop}.{name}.weight"].T + self.weights[f"{hop}.{name}.bias"]
            return np.maximum(out, _SLOPE * out)

        is_graphsage = self.weights[f"{hop}.linear.weight"].shape[1] > own.shape[1]
        out = dense("linear", np.hstack([own, aggregated]) if is_graphsage else own + aggregated)
        if f"{hop}.product_linear.weight" in self.weights:
            out += dense("product_linear", own * aggregated)
        return out

    def pool(self, layers: list[np.ndarray], depths: np.ndarray) -> np.ndarray:
        return np.hstack(_up_to(depths, [layers[0], *map(unit, layers[1:])]))


USER_LAYERS = {layers.kind: layers for layers in (LightLayers, IntentLayers, AggregatorLayers)}


def _up_to(depths: np.ndarray, layers: list[np.ndarray]) -> list[np.ndarray]:
    return [layer * (depths >= hop)[:, None] for hop, layer in enumerate(layers)]
