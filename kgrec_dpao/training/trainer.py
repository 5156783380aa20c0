"""What training any model takes: batches, optimisers, and a moving average (EMA) of the weights."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any, SupportsFloat

import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.caller import setting
from kgrec_dpao.errors import TrainingError
from kgrec_dpao.graph.blocks import Subgraph
from kgrec_dpao.models.base import TrainedModel
from kgrec_dpao.models.readout import Readout
from kgrec_dpao.ops.kernels import use_kernels
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.training.checkpoints import State, optimiser_state, restore_optimiser
from kgrec_dpao.training.config import TrainerConfig
from kgrec_dpao.training.muon import Muon
from kgrec_dpao.training.row_adam import RowAdam

logger = logging.getLogger(__name__)
Terms = Mapping[str, SupportsFloat]  # a value may still be on its way from the device
_ROWS_AVERAGED_PER_PAIR = 16


class NonFiniteLoss(ArithmeticError):
    """A loss term became NaN or infinite."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}; try a lower rate with {setting('learning_rate', 'RATE')}.")


def finite(losses: dict[str, float]) -> dict[str, float]:
    for name, value in losses.items():
        if not math.isfinite(value):
            raise NonFiniteLoss(f"the {name} loss became {value}")
    return losses


class Trainer(ABC):
    """``depths`` has an entry for each user, then for each item."""

    def __init__(
        self, model: TrainedModel, config: TrainerConfig, sparse_updates: bool = False
    ) -> None:
        self.model, self.config = model, config
        if config.kernels != "auto":
            model.kernel_choice = config.kernels
        self._pairs = self.training_pairs().to(model.embeddings.device)
        self._weights = list(model.parameters())
        self._sparse_updates = sparse_updates
        self._averages = [weight.detach().clone() for weight in self._weights if config.ema_decay]
        self._backward = distributed.gradient_sync(model, model.embeddings)
        self._steps = 0

    def training_pairs(self) -> Tensor:
        """The rows that an epoch goes through once."""
        return _learnable_pairs(self.model)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self._pairs) / (self.config.batch_size or len(self._pairs)))

    def batches(self) -> list[Tensor]:
        """One epoch's pairs of node numbers, in batches of near-equal size.

        Up to ``positives_per_user`` of a user's pairs stay together. A step's cost grows with its
        distinct users, so larger groups make it cheaper.
        """
        order = torch.randperm(len(self._pairs), device=self._pairs.device)
        pairs = self._pairs.index_select(0, order)
        del order
        if self.config.positives_per_user > 1:
            pairs = _grouped_by_user(pairs, self.config.positives_per_user)
        return list(pairs.tensor_split(self.steps_per_epoch))

    def begin(self) -> None:
        """What comes before a new model's first step."""
        if self.model.epoch > 0:
            return
        self._pretrain()
        if self.model.starts_with_auxiliary:
            self._train_auxiliary(self.steps_per_epoch)
        self._restart_averages()

    def continue_from(self, weights: dict[str, Tensor], epochs: int) -> None:
        """In place of ``begin``: take the weights that as many epochs on other pairs gave."""
        self.model.epoch, self._steps = epochs, epochs * self.steps_per_epoch
        self.model.load_weights(weights)
        self._restart_averages()

    def _restart_averages(self) -> None:
        for mean, weight in zip(self._averages, self._weights, strict=False):
            mean.copy_(weight.detach())

    @abstractmethod
    def _pretrain(self) -> None:
        """Give the embeddings a better start, if the settings ask for one."""

    def step(self, batch: Tensor, depths: Tensor) -> Terms:
        """One step on a batch of pairs. Under torchrun, each rank takes a shard of it."""
        with use_kernels(self.model.kernel_choice):
            with distributed.shard(batch.to(depths.device, torch.long)) as (own, weight):
                terms = self.losses(own, depths)
            return self._descend({name: weight * term for name, term in terms.items()})

    @abstractmethod
    def losses(self, batch: Tensor, depths: Tensor) -> dict[str, Tensor]:
        """The terms to minimise, each a mean over the pairs."""

    @abstractmethod
    def step_on_triples(self, nodes: Tensor, depths: Tensor) -> Terms:
        """One BPR step. Both arguments are (3, n): anchors, positives and negatives."""

    @abstractmethod
    def readout(self, hops: int, blocks: list[Subgraph] | None = None) -> Readout:
        """The averaged model as it is now, for depths up to ``hops``.

        A layered backbone computes its layers from ``blocks``, if they are given.
        """

    def scorer(self, depths: Tensor) -> Scorer:
        return self.readout(int(depths.max())).scorer(depths)

    def end_epoch(self, steps: int) -> dict[str, float]:
        """Train the model's auxiliary task, if it has one, and refresh what it derives."""
        self.model.epoch += 1
        losses = self._train_auxiliary(steps)
        with self.averaged():
            self.model.refresh()
        return {"side": sum(losses) / len(losses)} if losses else {}

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the model in evaluation mode, with the EMA in place of its weights."""
        self.model.eval()
        self._swap_averages()
        try:
            with torch.no_grad(), use_kernels(self.model.kernel_choice):
                yield
        finally:
            self._swap_averages()

    def weights(self) -> dict[str, Tensor]:
        """A copy of the averaged weights."""
        with self.averaged():
            return {name: value.clone() for name, value in self.model.state_dict().items()}

    def settle_on(self, weights: dict[str, Tensor]) -> None:
        """Take earlier ``weights`` as the averaged ones."""
        with self.averaged():
            self.model.load_state_dict(weights)
            self.model.refresh()

    def state(self) -> State:
        """All that ``restore`` needs to make the next step the same one."""
        return {
            "weights": self.model.state_dict(),
            "edge_weights": dict(self.model.edge_weights()),
            "means": self._averages,
            "optimisers": [*map(optimiser_state, (*self._optimisers, self._auxiliary_optimiser))],
            "steps": self._steps,
            "epoch": self.model.epoch,
        }

    def restore(self, state: State) -> None:
        self.model.load_state_dict(state["weights"])
        self.model.epoch, self._steps = state["epoch"], state["steps"]
        for mean, stored in zip(self._averages, state["means"], strict=True):
            mean.copy_(stored)
        optimisers = *self._optimisers, self._auxiliary_optimiser
        for optimiser, stored in zip(optimisers, state["optimisers"], strict=True):
            restore_optimiser(optimiser, stored)
        with self.averaged():
            self.model.refresh()
        for name, weights in self.model.edge_weights().items():
            weights.copy_(state["edge_weights"][name])

    def _train_auxiliary(self, steps: int) -> list[float]:
        # After part of an epoch, the task takes fewer of its batches, and not larger ones.
        most = steps if steps < self.steps_per_epoch else None
        with use_kernels(self.model.kernel_choice):
            losses = islice(self.model.train().auxiliary_losses(self.steps_per_epoch), most)
            values = []
            for loss in losses:
                values.append(self._differentiate({"side": loss})["side"])
                self._optimise(self._auxiliary_optimiser)
            return values

    @cached_property
    def _optimisers(self) -> list[torch.optim.Optimizer]:
        """Made on first use: torch imports its compiler for them, which an update can skip."""
        embeddings, rate = self.model.embeddings, self.config.learning_rate
        matrices, layer_rate = self._matrices(), rate * self.config.layer_lr_scale
        apart = {id(weight) for weight in (embeddings, *matrices)}
        layers = [weight for weight in self._weights if id(weight) not in apart]
        own: list[torch.optim.Optimizer] = []
        if self.config.optimiser == "row-adam":
            own = [RowAdam(embeddings, rate)]
        elif self._sparse_updates:
            own = [torch.optim.SparseAdam([embeddings], rate)]
        groups: list[dict[str, Any]] = [
            {"params": [] if own else [embeddings]},
            {"params": layers, "lr": layer_rate},
        ]
        own += [Muon(matrices, layer_rate)] if matrices else []
        return [torch.optim.Adam(groups, rate, fused=True), *own]

    def _matrices(self) -> list[Tensor]:
        """The weights that Muon trains in place of Adam."""
        return []

    @cached_property
    def _auxiliary_optimiser(self) -> torch.optim.Optimizer:
        rate = self.config.learning_rate * self.config.auxiliary_lr_scale
        return torch.optim.Adam(self._weights, rate, fused=True)

    def _descend(self, terms: dict[str, Tensor]) -> Terms:
        reported = self._differentiate(terms | self.model.penalties())
        self._update_weights()
        return reported

    def _differentiate(self, terms: dict[str, Tensor]) -> dict[str, float]:
        """Give the weights the gradient of the terms' sum, and return the terms' values."""
        values = torch.stack([*terms.values()])
        self._backward(values.sum())
        means = distributed.all_reduce_mean(values.detach()).tolist()
        return finite(dict(zip(terms, means, strict=True)))

    def _update_weights(self) -> None:
        self._steps += 1
        self._optimise(*self._optimisers)
        self._update_averages()

    def _optimise(self, *optimisers: torch.optim.Optimizer) -> None:
        for optimiser in optimisers:
            optimiser.step()
        self.model.constrain()
        self.model.zero_grad()

    @torch.no_grad()
    def _update_averages(self) -> None:
        # A short memory at first, or the random start would weigh on the average for epochs.
        decay = min(self.config.ema_decay, self._steps / (self._steps + 9))
        batch = len(self._pairs) / self.steps_per_epoch
        for mean, weight in zip(self._averages, self._weights, strict=False):
            # A sparse step must not cost a whole table, so its average moves only now and then.
            is_sparse = self._sparse_updates and weight is self.model.embeddings
            every = math.ceil(len(weight) / _ROWS_AVERAGED_PER_PAIR / batch) if is_sparse else 1
            if self._steps % every == 0:
                mean.lerp_(weight, 1 - decay**every)

    def _swap_averages(self) -> None:
        for mean, weight in zip(self._averages, self._weights, strict=False):
            mean.data, weight.data = weight.data, mean.data


def _grouped_by_user(pairs: Tensor, positives_per_user: int) -> Tensor:
    users, by_user = pairs[:, 0].sort(stable=True)
    sizes, by_user = users.bincount().int(), by_user.int()  # an array per pair is large in int64
    places = torch.arange(len(users), dtype=torch.int32, device=users.device)
    places -= (sizes.cumsum(0) - sizes).int().index_select(0, users)
    runs = (places % positives_per_user == 0).cumsum(0, dtype=torch.int32) - 1
    del users, places
    order = torch.randperm(int(runs[-1]) + 1, device=runs.device).int()
    order = order.index_select(0, runs).argsort(stable=True)
    return pairs.index_select(0, by_user[order])


def _learnable_pairs(model: TrainedModel) -> Tensor:
    """The pairs as node numbers, less those of users who leave no item to rank below theirs."""
    data = model.data
    pairs = torch.from_numpy(data.pairs)
    has_all = pairs[:, 0].bincount() == data.n_items
    learnable = pairs[~has_all[pairs[:, 0]]] + torch.tensor([0, data.n_users])
    if len(learnable) == 0:
        raise TrainingError(
            "Every user has every item, so there is nothing to rank; add items or interactions."
        )
    if has_all.any():
        logger.warning("%d users have every item and are left out of the loss.", has_all.sum())
    return learnable.int()
