"""The agents' weight heads, which say how much a node's own embedding and each hop count.

This part of the action is continuous, as in a parameterised DQN (Xiong et al., arXiv:1810.06394).
Its reward, the likelihood of held-out pairs, has a gradient, which the heads follow directly.
They are fitted after the backbone, because the best weights move as it converges.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.dpao.likelihood import Likelihood
from kgrec_dpao.models.base import SIDES
from kgrec_dpao.models.readout import LayeredReadout, NodesAtDepth
from kgrec_dpao.ops.dense import unit_rows
from kgrec_dpao.scoring.base import Arrays, prefixed
from kgrec_dpao.scoring.layer_weights import WeightHead, weighted
from kgrec_dpao.training.clock import Deadline

_UNITS, _BATCH_USERS = 32, 256
_SHARED_STEPS, _SHARED_RATE = 25, 0.1
_PER_NODE_RATE = 0.025


class Heads(NamedTuple):
    """Both agents' heads, with the coefficients of the ``Likelihood`` that they were fitted to."""

    user: WeightHead[Tensor]
    item: WeightHead[Tensor]
    coefficients: Tensor

    @classmethod
    def plain(cls, width: int, n_layers: int, coefficients: Tensor) -> Self:
        """Heads that give every layer of every node the same weight."""
        rng = np.random.default_rng(0)

        def head() -> WeightHead[Tensor]:
            hidden = rng.uniform(-1, 1, (width + 1, _UNITS)) / np.sqrt(width)
            arrays = hidden[1:], hidden[0], np.zeros((_UNITS, n_layers)), np.ones(n_layers)
            return WeightHead(*(torch.tensor(array).to(coefficients) for array in arrays))

        return cls(head(), head(), coefficients)

    def copy(self) -> Self:
        user, item = (WeightHead(*(x.detach().clone() for x in head)) for head in self[:2])
        return type(self)(user, item, self.coefficients.detach().clone())

    def to_arrays(self) -> Arrays:
        return {
            name: array
            for side, head in zip(SIDES, (self.user, self.item), strict=True)
            for name, array in prefixed(
                f"weight_heads.{side}.", {k: x.numpy(force=True) for k, x in head._asdict().items()}
            ).items()
        }


class HeadTrainer(NamedTuple):
    """Fits heads to some users' validation pairs, on a frozen backbone."""

    readout: LayeredReadout
    depths: Tensor
    states: Tensor
    likelihood: Likelihood

    def shared(self, start: Heads, users: np.ndarray, deadline: Deadline) -> Heads:
        """One set of weights for all users, and one for all items."""
        heads = start.copy()
        free = heads.user.bias, heads.item.bias, heads.coefficients
        return self._fitted(heads, free, users, _SHARED_STEPS, _SHARED_RATE, deadline)

    def per_node(self, start: Heads, users: np.ndarray, steps: int, deadline: Deadline) -> Heads:
        heads = start.copy()
        free = *heads.user, *heads.item, heads.coefficients
        return self._fitted(heads, free, users, steps, _PER_NODE_RATE, deadline)

    def _fitted(
        self,
        heads: Heads,
        free: Iterable[Tensor],
        users: np.ndarray,
        steps: int,
        rate: float,
        deadline: Deadline,
    ) -> Heads:
        weights, rng = [x.requires_grad_() for x in free], np.random.default_rng(steps)
        optimiser = torch.optim.Adam(weights, rate, fused=True)
        for step in range(steps):
            if step and deadline.remaining <= 0:
                break
            optimiser.param_groups[0]["lr"] = rate * (1 - max(step / steps, deadline.spent_share))
            sample = self.likelihood.sample(users, _BATCH_USERS, rng)
            ends = self._vectors(heads.user, sample.users), self._vectors(heads.item, sample.items)
            optimiser.zero_grad()
            self.likelihood.loss(sample, sample.cosines(*ends), heads.coefficients).backward()
            optimiser.step()
        for x in weights:
            distributed.broadcast(x.data)
        return heads.copy()

    def _vectors(self, head: WeightHead[Tensor], nodes: Tensor) -> Tensor:
        parts = self.readout.contributions(NodesAtDepth(nodes, self.depths[nodes]))
        return unit_rows(weighted(parts, head(self.states[nodes])))


def layer_weights(
    user: WeightHead[Tensor], item: WeightHead[Tensor], states: Tensor, n_users: int
) -> Tensor:
    """(users and items, L + 1)"""
    return torch.cat([user(states[:n_users]), item(states[n_users:])])
