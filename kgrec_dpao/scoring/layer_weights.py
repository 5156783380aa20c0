"""A weighted read-out: how much a node's own embedding and each of its hops count.

The functions take NumPy arrays or torch tensors, so that training and serving share them.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from kgrec_dpao.scoring.base import Arrays, unprefixed

Array = TypeVar("Array", bound=Any)
_SMOOTHING = 0.04
_FARTHEST = 6.0  # in standard deviations: a head knows nothing of states beyond


class WeightHead(NamedTuple, Generic[Array]):
    """An agent's second head: from a node's state to a weight for each of layers 0 to L."""

    hidden: Array  # (state, units)
    hidden_bias: Array
    output: Array  # (units, L + 1); zero in a head that gives every node the same weights
    bias: Array

    def __call__(self, states: Array) -> Array:
        units = (states.clip(-_FARTHEST, _FARTHEST) @ self.hidden + self.hidden_bias).clip(min=0)
        x = units @ self.output + self.bias
        # Squareplus: a weight that ReLU had once set to zero could never come back.
        return (x + (x * x + _SMOOTHING) ** 0.5) / 2


def stored_head(arrays: Arrays, side: str) -> WeightHead[Any] | None:
    """The head of the ``user`` or the ``item`` agent in a run's arrays, if the run kept one."""
    own = unprefixed(f"weight_heads.{side}.", arrays)
    return WeightHead(**own) if own else None


def contributions(pool: Callable[[list[Array]], Array], layers: Sequence[Array]) -> list[Array]:
    """What each layer adds to the pooled vector: ``pool`` with all the other layers at zero."""
    zeros = [layer * 0 for layer in layers]
    return [pool([*zeros[:hop], layer, *zeros[hop + 1 :]]) for hop, layer in enumerate(layers)]


def weighted(parts: Sequence[Array], weights: Array) -> Array:
    """The sum of the layers' ``contributions``, each times its column of ``weights``."""
    first, *rest = (part * weights[:, hop, None] for hop, part in enumerate(parts))
    return sum(rest, first)


def weighted_pool(
    pool: Callable[[list[Array]], Array], layers: Sequence[Array], weights: Array | None
) -> Array:
    """``pool(layers)``, or with ``weights`` the weighted sum of their contributions."""
    return pool([*layers]) if weights is None else weighted(contributions(pool, layers), weights)
