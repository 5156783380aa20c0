"""Ranking losses. Each draws its own negatives and says how its model's scores are formed."""

import math
from collections.abc import Callable
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrec_dpao.graph.negatives import NegativeSampler
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.ops.softmax import has_bfloat16_products, log_partition
from kgrec_dpao.ops.sparse import pair_dots
from kgrec_dpao.training.config import BackboneTrainerConfig

# From node numbers to a table of their distinct vectors, and each argument's rows in it.
Encode = Callable[..., tuple[Tensor, list[Tensor]]]
_GROUP = 256
_PAIRS_WORTH_BFLOAT16 = 200_000


class RankingLoss(Protocol):
    def __call__(self, encode: Encode, users: Tensor, items: Tensor) -> Tensor:
        """The mean loss of the pairs, which are node numbers."""

    def for_scoring(self, vectors: Tensor) -> Tensor:
        """Pooled vectors in the form whose dot products this loss trains."""


def make_loss(
    data: TrainingGraph, config: BackboneTrainerConfig, device: torch.device, cold_start: bool
) -> RankingLoss:
    """With ``cold_start``, the softmax takes no item without interactions as a negative."""
    if config.loss == "bpr":
        return BPR(data)
    assert config.temperature is not None
    assert config.negatives is not None
    items = torch.tensor(data.item_nodes)
    if cold_start:
        items = items[torch.from_numpy(data.histories.binary.sum(axis=0) > 0)]
    is_large = len(data.pairs) >= _PAIRS_WORTH_BFLOAT16
    in_bfloat16 = config.precision == "bfloat16" or (
        config.precision == "auto" and is_large and has_bfloat16_products(device)
    )
    return SampledSoftmax(items.to(device), config.temperature, config.negatives, in_bfloat16)


def bpr_loss(table: Tensor, anchors: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """The mean of ``-ln σ(a·p - a·n)``, for rows of ``table``."""
    dots = pair_dots(table, anchors.repeat(2), torch.cat([positives, negatives]))
    positive, negative = dots.chunk(2)
    return F.softplus(negative - positive).mean()


class BPR:
    """Each pair against one item drawn uniformly from those its user does not have."""

    def __init__(self, data: TrainingGraph) -> None:
        users, items = torch.from_numpy(data.pairs).T
        self._unseen = NegativeSampler(users, items, data.n_items)
        self._first_item = data.n_users

    def __call__(self, encode: Encode, users: Tensor, items: Tensor) -> Tensor:
        table, rows = encode(users, items, self._unseen.draw(users) + self._first_item)
        return bpr_loss(table, *rows)

    def for_scoring(self, vectors: Tensor) -> Tensor:
        return vectors


class SampledSoftmax:
    r"""Cross-entropy of each pair against uniform negatives, on cosines over a temperature.

    .. math:: \ln(1 + \sum_j e^{s(u, j) - s(u, i)})

    The sum depends on the user alone, so it is computed once for each distinct user. Every group
    of 256 users draws its own negatives: one set for the whole batch would leave most items
    never pushed down. As in a full softmax, a negative may be one of the user's items.
    """

    def __init__(
        self, items: Tensor, temperature: float, negatives: int, in_bfloat16: bool = False
    ) -> None:
        self.in_bfloat16 = in_bfloat16
        self._items = items  # the node numbers that negative sampling draws from
        self._temperature, self._negatives = temperature, min(negatives, len(items))

    def __call__(
        self,
        encode: Encode,
        users: Tensor,
        items: Tensor,
        rivals: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> Tensor:
        """From the groups' users and negatives, ``rivals`` marks which count against whom."""
        distinct, user_of_pair = users.unique(return_inverse=True)
        n_groups = math.ceil(len(distinct) / _GROUP)
        size = math.ceil(len(distinct) / n_groups)
        grouped = torch.cat([distinct, distinct[: n_groups * size - len(distinct)]])

        negatives = self._draw_negatives(n_groups * self._negatives)
        table, rows = encode(grouped, items, negatives)
        user_rows, item_rows, negative_rows = rows
        return softmax_loss(
            table,
            user_rows.view(n_groups, size),
            negative_rows.view(n_groups, self._negatives),
            user_of_pair,
            item_rows,
            self._temperature,
            self.in_bfloat16,
            rivals(grouped.view(n_groups, size), negatives.view(n_groups, -1)) if rivals else None,
        )

    def for_scoring(self, vectors: Tensor) -> Tensor:
        return unit_rows(vectors)

    def _draw_negatives(self, count: int) -> Tensor:
        """From random permutations: uniform, and with less noise than independent draws."""
        size, device = len(self._items), self._items.device
        orders = [torch.randperm(size, device=device) for _ in range(math.ceil(count / size))]
        return self._items[torch.cat(orders)[:count]]


def softmax_loss(
    table: Tensor,
    users: Tensor,
    negatives: Tensor,
    user_of_pair: Tensor,
    items: Tensor,
    temperature: float,
    in_bfloat16: bool = False,
    counts: Tensor | None = None,
) -> Tensor:
    """The loss of ``SampledSoftmax``, for rows of a ``table`` of unit vectors.

    ``users`` is (groups, size) and ``negatives`` (groups, n). Each pair has an entry in ``items``,
    and one in ``user_of_pair`` that counts through the groups.
    """
    own = table.index_select(0, users.flatten()).unflatten(0, users.shape) / temperature
    positive = pair_dots(table, users.flatten()[user_of_pair], items) / temperature
    dtype = torch.bfloat16 if in_bfloat16 else table.dtype
    partition = log_partition(own, table, negatives, dtype, counts).flatten()
    return F.softplus(partition.index_select(0, user_of_pair) - positive).mean()
