"""The likelihood of validation pairs, by which layer weights and their priors are fitted.

Without priors of its own, a choice per node could seem to win merely by imitating popularity.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.readout import NodesAtDepth, VectorReadout

_NEGATIVES = 4096
_PRIOR_USERS, _PRIOR_NEGATIVES, _PRIOR_ITERATIONS = 512, 1024, 6
_RIDGE = 1e-3  # a signal that no pair has would otherwise get a coefficient without bound


class PairSample(NamedTuple):
    """Some users with their validation pairs, and negatives that they share."""

    users: Tensor  # node numbers
    items: Tensor  # node numbers: the negatives, then the item of each pair
    owners: Tensor  # each pair's row in ``users``
    shares: Tensor  # of the loss; every user counts the same
    offsets: Tensor  # (users, negatives): corrects for sampling, and rules out a user's own items

    def cosines(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Of the negatives and of the pairs, from the vectors of ``users`` and ``items``."""
        negatives, positives = items.tensor_split([self.offsets.shape[1]])
        return users @ negatives.T, (users.index_select(0, self.owners) * positives).sum(1)


class Likelihood:
    """A sampled softmax on ``scale · cosine + popularity · log(1 + degree) + cold``.

    ``coefficients`` are the logarithm of the scale, and then those two.
    """

    def __init__(self, data: TrainingGraph, valid: HeldOut, device: torch.device) -> None:
        self._valid, self._n_users, self._device = valid, data.n_users, device
        degrees = data.histories.binary.sum(axis=0)
        popularity = np.log1p(degrees) - np.log1p(degrees[degrees > 0]).mean()
        signals = np.column_stack([popularity * (degrees > 0), degrees == 0])
        self.signals = torch.tensor(signals, dtype=torch.float32, device=device)

    def sample(
        self, users: np.ndarray, size: int, rng: np.random.Generator, negatives: int = _NEGATIVES
    ) -> PairSample:
        """At most ``size`` of ``users``."""
        users, n_items = rng.choice(users, min(size, len(users)), False), len(self.signals)
        items = rng.choice(n_items, min(negatives, n_items), replace=False)
        owners, positives = self._valid.relevant[users].nonzero()
        offsets = np.full((len(users), len(items)), np.log(n_items / len(items)), np.float32)
        offsets[self._valid.seen[users][:, items].nonzero()] = -1e4
        shares = (1 / len(users) / np.bincount(owners)[owners]).astype(np.float32)
        numbers = users, np.concatenate([items, positives]) + self._n_users, owners
        return PairSample(
            *(torch.tensor(x, dtype=torch.long, device=self._device) for x in numbers),
            *(torch.as_tensor(x, device=self._device) for x in (shares, offsets)),
        )

    def loss(
        self, sample: PairSample, cosines: tuple[Tensor, Tensor], coefficients: Tensor
    ) -> Tensor:
        scale, priors = coefficients[0].exp(), coefficients[1:]
        biases = self.signals[sample.items - self._n_users] @ priors
        of_negatives, of_pairs = biases.tensor_split([sample.offsets.shape[1]])
        partition = (scale * cosines[0] + (sample.offsets + of_negatives)).logsumexp(1)
        margins = partition.index_select(0, sample.owners) - scale * cosines[1] - of_pairs
        return F.softplus(margins) @ sample.shares + _RIDGE * priors.square().sum()


class PriorFit:
    """Fits the priors that suit a read-out at some depths, always on the same sample."""

    def __init__(
        self, data: TrainingGraph, valid: HeldOut, temperature: float, device: torch.device
    ) -> None:
        self._likelihood = Likelihood(data, valid, device)
        rng = np.random.default_rng(0)
        self._sample = self._likelihood.sample(valid.users, _PRIOR_USERS, rng, _PRIOR_NEGATIVES)
        self._start = torch.tensor([-np.log(temperature), 0, 0], dtype=torch.float32, device=device)

    def coefficients(self, readout: VectorReadout, depths: Tensor) -> Tensor:
        sample, found = self._sample, self._start.clone().requires_grad_()
        ends = (readout.vectors(NodesAtDepth(nodes, depths[nodes])) for nodes in sample[:2])
        cosines = sample.cosines(*ends)
        optimiser = torch.optim.LBFGS(
            [found], max_iter=_PRIOR_ITERATIONS, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            value = self._likelihood.loss(sample, cosines, found)
            value.backward()
            return value.detach()

        optimiser.step(loss)
        return found.detach()

    def added_to(self, readout: VectorReadout, depths: Tensor) -> VectorReadout:
        """``readout`` with the priors that suit ``depths``, as a last column of its vectors."""
        priors = on_cosine_scale(self.coefficients(readout, depths))
        column = F.pad(self._likelihood.signals @ priors, (readout.n_users, 0), value=1)
        return VectorReadout(_WithColumn(readout, column), readout.n_users)


def on_cosine_scale(coefficients: Tensor) -> Tensor:
    """The popularity and the cold-item prior, as terms to add to a cosine."""
    return coefficients[1:] / coefficients[0].exp()


@dataclass(frozen=True)
class _WithColumn:
    readout: VectorReadout
    column: Tensor

    def __call__(self, at: NodesAtDepth) -> Tensor:
        return torch.cat([self.readout.vectors(at), self.column[at.nodes, None]], 1)
