"""Rules that turn a node's layers 0 to L into one vector, cut at the node's own depth.

Below, a is that depth. ``layers`` holds a (nodes, width) tensor per layer and ``depths`` is
(nodes,). Rows of layers past a node's depth are ignored.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def sum_pool(layers: Sequence[Tensor], depths: Tensor) -> Tensor:
    """The sum of layers 0 to a.

    >>> layers = [torch.full((2, 1), value) for value in (1.0, 2.0, 4.0)]
    >>> sum_pool(layers, depths=torch.tensor([1, 2])).tolist()
    [[3.0], [7.0]]
    """
    first, *rest = _cut(layers, depths)
    return sum(rest, first)


def mean_pool(layers: Sequence[Tensor], depths: Tensor) -> Tensor:
    """The mean of layers 0 to a. Dividing by L + 1 instead would shrink shallow items' scores.

    >>> layers = [torch.full((2, 1), value) for value in (1.0, 2.0, 3.0)]
    >>> mean_pool(layers, depths=torch.tensor([1, 2])).tolist()
    [[1.5], [2.0]]
    """
    return sum_pool(layers, depths) * (depths + 1).to(layers[0].dtype).reciprocal()[:, None]


def concat_pool(layers: Sequence[Tensor], depths: Tensor) -> Tensor:
    """Layers 0 to a side by side, then zeros. A dot product stops at the shallower node's depth.

    >>> layers = [torch.full((2, 1), value) for value in (1.0, 2.0, 4.0)]
    >>> concat_pool(layers, depths=torch.tensor([1, 2])).tolist()
    [[1.0, 2.0, 0.0], [1.0, 2.0, 4.0]]
    """
    return torch.cat(_cut(layers, depths), dim=1)


def _cut(layers: Sequence[Tensor], depths: Tensor) -> list[Tensor]:
    shallowest = int(depths.min()) if depths.is_cpu else 0  # asking a GPU would stall it
    return [
        layer if hop <= shallowest else layer * (depths >= hop).to(layer.dtype)[:, None]
        for hop, layer in enumerate(layers)
    ]
