"""Weights on a backbone's own layers, as runs of format 3 store them.

The functions take NumPy arrays or torch tensors, so that updates and serving share them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from kgrec_dpao.scoring.base import Arrays, unprefixed
from kgrec_dpao.scoring.hop_weights import Array, WeightHead

_SMOOTHING = 0.04


def squareplus(x: Array) -> Array:
    """From a head's outputs to layer weights, which are positive."""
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
