"""The priors that suit some depths, fitted by the likelihood of validation pairs.

Without priors of its own, a depth could seem to win merely by imitating popularity.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.readout import NodesAtDepth, VectorReadout

_USERS, _NEGATIVES, _ITERATIONS = 512, 1024, 6
_RIDGE = 1e-3  # a signal that no pair has would otherwise get a coefficient without bound


class PriorFit:
    """A sampled softmax on ``scale · cosine + popularity · log(1 + degree) + cold``.

    It always reads the same users, with their validation pairs and negatives that they share.
    """

    def __init__(
        self, data: TrainingGraph, valid: HeldOut, temperature: float, device: torch.device
    ) -> None:
        degrees, rng = data.histories.binary.sum(axis=0), np.random.default_rng(0)
        popularity = np.log1p(degrees) - np.log1p(degrees[degrees > 0]).mean()
        signals = np.column_stack([popularity * (degrees > 0), degrees == 0])
        users = rng.choice(valid.users, min(_USERS, len(valid.users)), replace=False)
        negatives = rng.choice(data.n_items, min(_NEGATIVES, data.n_items), replace=False)
        owners, positives = valid.relevant[users].nonzero()
        # They correct for the sampling, and rule out a user's own items.
        offsets = np.full((len(users), len(negatives)), np.log(data.n_items / len(negatives)))
        offsets[valid.seen[users][:, negatives].nonzero()] = -1e4
        shares = 1 / len(users) / np.bincount(owners)[owners]  # every user counts the same
        start = [-np.log(temperature), 0, 0]  # the logarithm of the scale, and the two priors

        self._users, self._items, self._owners = (
            torch.tensor(x, dtype=torch.long, device=device)
            for x in (users, np.concatenate([negatives, positives]), owners)
        )
        self._signals, self._offsets, self._shares, self._start = (
            torch.tensor(x, dtype=torch.float32, device=device)
            for x in (signals, offsets, shares, start)
        )

    def added_to(self, readout: VectorReadout, depths: Tensor) -> VectorReadout:
        """``readout`` with the priors that suit ``depths``, as a last column of its vectors."""
        ends = self._users, self._items + readout.n_users
        users, items = (readout.vectors(NodesAtDepth(nodes, depths[nodes])) for nodes in ends)
        negatives, positives = items.tensor_split([self._offsets.shape[1]])
        found = self._fitted(users @ negatives.T, (users[self._owners] * positives).sum(1))
        column = F.pad(self._signals @ found[1:] / found[0].exp(), (readout.n_users, 0), value=1)
        return VectorReadout(_WithColumn(readout, column), readout.n_users)

    def _fitted(self, of_negatives: Tensor, of_pairs: Tensor) -> Tensor:
        """The coefficients, given those cosines."""
        found, signals = self._start.clone().requires_grad_(), self._signals[self._items]
        optimiser = torch.optim.LBFGS([found], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            scale, priors = found[0].exp(), found[1:]
            biases = (signals @ priors).tensor_split([self._offsets.shape[1]])
            partition = (scale * of_negatives + (self._offsets + biases[0])).logsumexp(1)
            margins = partition.index_select(0, self._owners) - scale * of_pairs - biases[1]
            value = F.softplus(margins) @ self._shares + _RIDGE * priors.square().sum()
            value.backward()
            return value.detach()

        optimiser.step(loss)
        return found.detach()


@dataclass(frozen=True)
class _WithColumn:
    readout: VectorReadout
    column: Tensor

    def __call__(self, at: NodesAtDepth) -> Tensor:
        return torch.cat([self.readout.vectors(at), self.column[at.nodes, None]], 1)
