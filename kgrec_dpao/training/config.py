"""The trainer's settings, and the defaults that depend on the size of the data."""

import math
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from kgrec_dpao.evaluation.metrics import metric_name
from kgrec_dpao.graph.sampling import ALL_NEIGHBOURS
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.settings import Settings, Share

TRAINING_RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "loss": "bpr",
        "batch_size": 2048,
        "learning_rate": 1e-3,
        "l2": 1e-5,
        "positives_per_user": 1,
        "epochs": 1000,
        "patience": 10,
        "monitor": "recall@20",
        "ema_decay": 0.0,
        "auxiliary_lr_scale": 1.0,
        "negative_candidates": 1,
    },
}
SMALLEST_BATCH = 256
_MANY_PAIRS = 200_000
_STEPS_PER_EPOCH = 16
_SEQUENTIAL_STEPS_PER_EPOCH = 48  # a prefix costs more than a pair, so smaller steps pay
_SEQUENTIAL_NEGATIVES, _SEQUENTIAL_TEMPERATURE = 1024, 0.1
_NEGATIVES_PER_PAIR = 256
_PAIR_BATCH = 16_384  # beyond it, more steps teach a pairwise model more than larger ones
_ITEMS_PER_CANDIDATE = 2000
_MANY_NODES = 500_000
_COLDEST = 0.02  # below that temperature, float32's exp overflows


class TrainerConfig(Settings):
    """The settings of every trained model."""

    l2: NonNegativeFloat = 0.0
    """The weight of the L2 penalty."""
    batch_size: PositiveInt | None = None
    """Pairs in a step. By default it follows the data and the free memory."""
    positives_per_user: PositiveInt = 16
    """How many of one user's pairs stay together in a batch.

    They share their negatives, and the time that this saves is better spent on more negatives.
    """
    learning_rate: PositiveFloat = 0.02
    """Adam's rate for the embeddings."""
    layer_lr_scale: PositiveFloat = 1.0
    """Scales the rate of all weights but the embeddings."""
    auxiliary_lr_scale: PositiveFloat = 0.1
    """Scales the rate of an auxiliary task, such as TransR."""
    optimiser: Literal["auto", "adam", "row-adam"] = "auto"
    """Of the embeddings. ``auto`` takes ``row-adam`` on large graphs and on blocks.

    That keeps one second moment for each embedding, and loses under 1% in accuracy.
    """
    ema_decay: Share = 0.9
    """Of the weights' moving average, which is what is kept. 0 keeps the last weights."""
    kernels: Literal["auto", "dgl", "fused"] = "auto"
    """How a CPU computes sums over edges. Both ways give one result."""
    epochs: PositiveInt = 200
    """The most passes over the training pairs."""
    patience: PositiveInt | None = None
    """Epochs without a better validation score before training stops. It follows the data."""
    monitor: str = "ndcg@20"
    """The validation metric that chooses the epoch."""
    validation_users: PositiveInt = 10_000
    """How many users are scored after each epoch."""

    @field_validator("monitor")
    @classmethod
    def _names_a_metric(cls, monitor: str) -> str:
        return metric_name(monitor)

    def sized_for(self, data: TrainingGraph, sequential: bool = False) -> Self:
        """Fill in what was left open."""
        n_pairs = len(data.pairs)
        # A step over whole tables costs much the same for any batch, so an epoch takes few.
        steps = _SEQUENTIAL_STEPS_PER_EPOCH if sequential else _STEPS_PER_EPOCH
        batch_size = max(math.ceil(n_pairs / steps), SMALLEST_BATCH)
        # Few validation pairs give a noisy curve, and their epochs are cheap.
        patience = 5 if n_pairs > _MANY_PAIRS else 10 if n_pairs > 5_000 else 30
        sized = {"batch_size": self.batch_size or batch_size, "patience": self.patience or patience}
        return self.model_copy(update=sized | {"optimiser": self._optimiser_for(data)})

    def _optimiser_for(self, data: TrainingGraph) -> str:
        if self.optimiser != "auto":
            return self.optimiser
        is_sampled = getattr(self, "execution", None) == "sampled"
        return "row-adam" if is_sampled or data.n_nodes > _MANY_NODES else "adam"


class PairTrainerConfig(TrainerConfig):
    """Those of a model that has its own loss on one negative for each pair."""

    max_steps: PositiveInt = 64
    """The most steps in an epoch, where the batch size follows the data."""
    negative_candidates: int | None = Field(None, ge=1, le=1024)
    """The best-scored of this many items is a pair's negative. It follows the catalogue's size."""
    pretrain: Literal["none", "als", "auto"] = "none"
    """Start the embeddings from ALS's factors. ``auto`` does so on large data."""
    max_candidates: PositiveInt = 16
    """The most ``negative_candidates``, where their number follows the data."""

    def sized_for(self, data: TrainingGraph, sequential: bool = False) -> Self:
        sized = super().sized_for(data)
        assert sized.batch_size
        batch_size = max(math.ceil(len(data.pairs) / self.max_steps), _PAIR_BATCH)
        # In a large catalogue a uniform negative is soon too easy to teach anything.
        candidates = min(max(data.n_items // _ITEMS_PER_CANDIDATE, 1), self.max_candidates)
        own = {
            "batch_size": self.batch_size or min(sized.batch_size, batch_size),
            "negative_candidates": self.negative_candidates or candidates,
        }
        if self.pretrain == "auto":
            sized = sized.model_copy(
                update={"pretrain": "als" if len(data.pairs) > _MANY_PAIRS else "none"}
            )
        return sized.model_copy(update=own)


class BackboneTrainerConfig(TrainerConfig):
    """Those of a layered backbone, which takes its loss from the trainer."""

    loss: Literal["softmax", "bpr"] = "softmax"
    """A sampled softmax on cosines, or BPR on dot products."""
    temperature: float | None = Field(None, ge=_COLDEST)
    """Divides the softmax's cosines. By default it falls as the catalogue grows."""
    min_temperature: float = Field(0.1, ge=_COLDEST)
    """The lowest ``temperature``, where it follows the data."""
    negatives: int | None = Field(None, ge=1, le=65536)
    """Items that each user is set against in a softmax step. It follows the data."""
    max_negatives: int = Field(2048, ge=1)
    """The most ``negatives``, where their number follows the data."""
    popularity_prior: float | None = None
    """Raises popular items. Validation chooses each prior that is left open."""
    cold_item_prior: float | None = None
    """Raises items that have no interactions."""
    trend_prior: float | None = None
    """Raises items that sell more than they used to."""
    viewed_prior: float | None = None
    """Raises items that the user has viewed and not bought."""
    repeat_prior: float | None = None
    """Raises items that the user has bought before."""
    pretrain: Literal["none", "als"] = "none"
    """Start the embeddings from ALS's factors."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the softmax's products. ``auto`` is bfloat16 on large data, if the device has it.

    It scores the same as float32.
    """
    l2_on: Literal["outputs", "embeddings"] = "outputs"
    """Whether ``l2`` shrinks the pooled vectors or the embeddings."""
    execution: Literal["auto", "full", "sampled"] = "auto"
    """Passes over the whole graph, or sampled blocks. ``auto`` takes the first that fits."""
    fanout: int = Field(10, ge=ALL_NEIGHBOURS)
    """Neighbours per node and hop in sampled blocks; -1 takes all."""
    sparse_updates: bool = True
    """With sampled blocks, a step moves only the embeddings that it read."""

    @field_validator("fanout")
    @classmethod
    def _takes_a_neighbour(cls, fanout: int) -> int:
        if fanout == 0:
            raise ValueError("expected a positive number, or -1 for every neighbour")
        return fanout

    def sized_for(self, data: TrainingGraph, sequential: bool = False) -> Self:
        n_pairs = len(data.pairs)
        # The more items compete, the sharper the softmax has to be to tell them apart.
        temperature = round(max(min(0.9 * data.n_items**-0.2, 0.25), self.min_temperature), 3)
        # Negatives are scored once per user: 256 for each of the user's positives in the batch.
        positives_per_user = min(self.positives_per_user, max(n_pairs // data.n_users, 1))
        negatives = min(_NEGATIVES_PER_PAIR * positives_per_user, self.max_negatives)
        if sequential:
            negatives = min(_SEQUENTIAL_NEGATIVES, self.max_negatives)
            temperature = _SEQUENTIAL_TEMPERATURE
        sized = {
            "negatives": self.negatives or negatives,
            "temperature": self.temperature or temperature,
            "execution": "full" if self.execution == "auto" else self.execution,
        }
        return super().sized_for(data, sequential).model_copy(update=sized)
