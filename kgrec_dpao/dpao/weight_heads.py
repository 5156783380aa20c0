"""Fitting the agents' weight heads, which say how much each hop counts for a node.

This part of the action is continuous, as in a parameterised DQN (Xiong et al., arXiv:1810.06394).
Its reward has a gradient, which the heads follow directly. They are fitted after the backbone,
because the best weights move as it converges.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.dpao.examples import Examples
from kgrec_dpao.scoring.hop_weights import WeightHead
from kgrec_dpao.scoring.paths import TERMS
from kgrec_dpao.training.clock import Deadline

_UNITS, _BATCH_USERS = 16, 256
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 8, 80, 200
_RATE, _SHARED_RATE, _WARM_UP = 0.03, 0.2, 5
_WEIGHT_DECAY = 2.0  # draws each node's weights to the shared ones
# The reward is the wanted items' probabilities to this power. Their logarithm would spend the heads
# on the tail of the ranking, which no list shows, and would make shared weights a weaker control.
_POWER = 0.5
_LIST_LENGTH = 10


class Heads(NamedTuple):
    """The user agent's and the item agent's. The shared weights are the user head's bias."""

    user: WeightHead[Tensor]
    item: WeightHead[Tensor]

    @classmethod
    def first(cls, width: int, generator: torch.Generator) -> Self:
        """Heads that read the backbone alone."""

        def head(layers: float) -> WeightHead[Tensor]:
            hidden = torch.randn(width, _UNITS, generator=generator) / width**0.5
            hidden[-1] = 0  # the mark of a node without edges, which validation may never show
            bias = torch.zeros(1, len(TERMS))
            bias[0, 0] = layers
            return WeightHead(hidden, torch.zeros(1, _UNITS), torch.zeros(_UNITS, len(TERMS)), bias)

        return cls(head(0.7), head(0))

    def rewards(self, examples: Examples, item_states: Tensor, per_node: bool = True) -> Tensor:
        """Each user's. Unless ``per_node``, the heads give only shared weights and the prior."""
        terms, (items, places) = examples.terms, _distinct(examples.items, len(item_states))
        of_items = self.item(item_states[items])
        if per_node:
            weights = of_items.index_select(0, places).view_as(terms)
            logits = (terms * (weights + self.user(examples.states)[:, None])).sum(2)
        else:
            priors = of_items[:, -1].index_select(0, places).view(len(terms), -1)
            logits = terms @ self.user.bias[0] + priors
        gains = (_POWER * (logits + examples.offsets).log_softmax(1)).clamp(min=-30).exp()
        # As in nDCG, the best that a user could get counts about the same for all.
        best = examples.is_wanted.sum(1).clamp(1, _LIST_LENGTH) ** (1 - _POWER)
        return (gains * examples.is_wanted).sum(1) / best


def _distinct(items: Tensor, n_items: int) -> tuple[Tensor | slice, Tensor]:
    """The items whose weights a batch needs, and each entry's place among them."""
    flat = items.flatten()
    return (slice(None), flat) if n_items <= len(flat) else (flat, torch.arange(len(flat)))


def fit_heads(
    examples: Examples, fold: int, item_states: Tensor, per_node: bool, deadline: Deadline
) -> Heads:
    """Without the users of ``fold``. Both kinds get the same steps, so that neither is favoured."""
    rows = (examples.folds != fold).nonzero().squeeze(1)
    generator = torch.Generator().manual_seed(fold)
    heads = Heads.first(item_states.shape[1], generator)
    networks = [*heads.item[:3], *heads.user[:3]]
    groups = {"params": networks}, {"params": [heads.user.bias], "weight_decay": 0.0}
    for weights in (*networks, heads.user.bias):
        weights.requires_grad_()
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True)
    steps = int(np.clip(_EPOCHS * len(rows) / _BATCH_USERS, _FEWEST_STEPS, _MOST_STEPS))
    for step in range(steps if len(rows) else 0):
        left = 1 - max(step / steps, deadline.spent_share)
        if left <= 0:
            break
        for group, rate in zip(optimiser.param_groups, (_RATE, _SHARED_RATE), strict=True):
            group["lr"] = rate * left * min((step + 1) / _WARM_UP, 1)
        batch = examples.take(rows[torch.randperm(len(rows), generator=generator)[:_BATCH_USERS]])
        optimiser.zero_grad()
        (-heads.rewards(batch, item_states, per_node).mean()).backward()
        optimiser.step()
    return Heads(*(WeightHead(*(_of_first_rank(x) for x in head)) for head in heads))


def _of_first_rank(weights: Tensor) -> Tensor:
    return torch.from_numpy(distributed.broadcast_array(weights.detach().numpy())).float()
