"""What every model declares, and the three kinds: closed-form, trained and composite."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.host import graph_to
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.ops.kernels import Kernels
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.settings import LogRange, Search, Settings, Width

Layers = list[Tensor]  # a (nodes, width) tensor for each of layers 0 to L
SIDES = ("user", "item")
LARGE_GRAPH_EDGES = 20_000_000  # from here on, every model takes the fused kernels to save memory
_EDGES_WORTH_FUSING = 100_000
SOFTMAX_SEARCH: Search = {
    "temperature": LogRange(0.08, 0.4),
    "learning_rate": LogRange(0.005, 0.08),
    "depth": [1, 2, 3, 4],
    "dim": [64, 128],
}
# With one negative per pair, small starting vectors and a gentle rate fit far better.
GENTLE_START = {"init_scale": 0.01, "learning_rate": 0.01, "positives_per_user": 1}
# For models that are slow to learn from random embeddings, as in the KGAT study.
PRETRAINED = {"pretrain": "auto"}
PAIR_SEARCH: Search = {"learning_rate": LogRange(0.002, 0.05), "l2": LogRange(1e-5, 0.1)}


class Model:
    """What every model declares."""

    Config: ClassVar[type[Settings]] = Settings
    paper: ClassVar[str] = ""
    needs_triples: ClassVar[bool] = False
    uses_triples: ClassVar[bool] = False  # where there are any, without needing them
    needs_repeats: ClassVar[bool] = False  # it offers what the user has had already
    needs_times: ClassVar[bool] = False  # or at least the order of each user's events
    depth_sides: ClassVar[tuple[str, ...]] = ()  # whose depths DPAO can choose
    dpao_depth: ClassVar[int] = 4  # the most that it may give a node, unless the user says
    takes_new_users: ClassVar[bool] = False  # cold start: from a history, without retraining
    takes_new_items: ClassVar[bool] = False  # from their triples
    # It chooses its own settings on validation, and ends by learning those pairs too.
    tunes_itself: ClassVar[bool] = False
    part_settings: ClassVar[tuple[str, ...]] = ()  # those of its settings that name other models
    # Values for the model's and the trainer's settings, by the name of the recipe.
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    search: ClassVar[Search] = {}  # the hyperparameters that ``tune`` varies

    @classmethod
    def relation_weights(cls, data: TrainingGraph, config: Any) -> int:
        """For the memory estimate, how many weights the model keeps for its edge types."""
        return 0

    @classmethod
    def folds_in_without_torch(cls) -> bool:
        """Whether a run stores the model's layers at a user's node for NumPy to run."""
        return False


class ClosedFormModel(Model, ABC):
    """A model without epochs."""

    takes_new_users = True
    is_deterministic: ClassVar[bool] = True  # so that a study needs only one seed of it

    def __init__(self, config: Any) -> None:
        self.config = config

    @abstractmethod
    def fit(self, data: TrainingGraph, device: torch.device) -> Scorer: ...

    def items_in_time(self, data: TrainingGraph, seconds: float, device: torch.device) -> int:
        """The most items that a fit can take in that time, for a model with ``max_items``."""
        return data.n_items


class CompositeModel(Model):
    """A model that is made of other models."""

    tunes_itself = True


class EmbeddingConfig(Settings):
    dim: Width = 64
    """The width of an embedding."""
    init: Literal["normal", "xavier"] = "normal"
    """How the embeddings start."""
    init_scale: PositiveFloat = 0.1
    """The standard deviation of normal embeddings."""


class BackboneConfig(EmbeddingConfig):
    """A backbone's hyperparameters. Subclass it to add your own, and name it as ``Config``.

    >>> class MyConfig(BackboneConfig):
    ...     heads: int = 4
    >>> MyConfig(depth=2).heads
    4
    """

    depth: int = Field(3, ge=1, le=8)
    """Hops. Under DPAO, the most that a node may take."""


def is_sequential(config: Settings) -> bool:
    """Whether a model's settings make it predict the next item."""
    return getattr(config, "sequential", False) is True


class TrainingHooks(Model):
    """What a trained model may add to the training loop. Each hook does nothing by default."""

    starts_with_auxiliary: ClassVar[bool] = False  # whether that task also precedes the first epoch

    def penalties(self) -> dict[str, Tensor]:
        """Named terms to add to every step's ranking loss."""
        return {}

    def auxiliary_losses(self, steps: int) -> Iterator[Tensor]:
        """The losses of an auxiliary task, minimised in turn after an epoch of ``steps`` steps."""
        yield from ()

    def constrain(self) -> None:
        """Put the weights back within their constraints. Follows every optimiser step."""

    def refresh(self) -> None:
        """Recompute what is derived from the parameters without gradient. Follows every epoch."""

    def edge_weights(self) -> Mapping[str, Tensor]:
        """What ``refresh`` has left on a graph's edges, for checkpoints to keep."""
        return {}

    @property
    def warming_up(self) -> bool:
        """Whether the coming epoch trains only a part of the model, and so should not be kept."""
        return False


class TrainedModel(nn.Module, TrainingHooks, ABC):
    """A table of embeddings that the trainer fits.

    Nodes are numbered as in ``TrainingGraph``. ``depths`` has an entry per user, then per item.
    """

    Config: ClassVar[type[EmbeddingConfig]] = EmbeddingConfig
    prefers_fused: ClassVar[bool] = False  # where benchmarks/kernels.py finds them faster

    def __init__(self, data: TrainingGraph, config: Any, n_rows: int) -> None:
        super().__init__()
        self.data, self.config = data, config
        self.embeddings = self.table(n_rows)
        self.epoch = 0  # how many have ended
        self.kernel_choice = self.default_kernels(data, config)
        self._seed = torch.initial_seed() % 2**32

    @classmethod
    def learns_from(cls, data: TrainingGraph, config: Any) -> TrainingGraph:
        """The data to build the model on. Only a sequential model tells a view from a purchase."""
        return data if is_sequential(config) else data.with_evidence_as_pairs()

    @classmethod
    def default_kernels(cls, data: TrainingGraph, config: Any) -> Kernels:
        """DGL's, unless the graph is large enough for the fused ones to save time or memory."""
        n_edges = 2 * (len(data.pairs) + len(data.triples))
        has_edge_weights = cls.prefers_fused or is_sequential(config)
        fewest = _EDGES_WORTH_FUSING if has_edge_weights else LARGE_GRAPH_EDGES
        return "fused" if n_edges >= fewest else "dgl"

    def table(self, n_rows: int) -> nn.Parameter:
        """New embeddings, started as the settings say."""
        table = nn.Parameter(torch.empty(n_rows, self.config.dim))
        if self.config.init == "xavier":
            nn.init.xavier_uniform_(table)
        else:
            nn.init.normal_(table, std=self.config.init_scale)
        return table

    def epoch_random(self) -> np.random.Generator:
        """For what is drawn once per epoch. A resumed run draws the same again."""
        return np.random.default_rng([self._seed, self.epoch])

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Go on from the weights of this model on other training pairs."""
        self.load_state_dict(weights)
        self.refresh()

    def states(self) -> Tensor:
        """The embedding of each user and item, as DPAO's agents see it."""
        return self.embeddings.detach()[: self.data.n_users + self.data.n_items]

    @property
    def max_depth(self) -> int:
        return self.config.depth if self.depth_sides else 1

    def constant_depths(self, depth: int | None = None) -> Tensor:
        """The policy that gives every user and item one depth, by default the configured one."""
        return self.paired_depths(depth or self.max_depth, depth or self.max_depth)

    def paired_depths(self, user_depth: int, item_depth: int) -> Tensor:
        """The policy that gives all users one depth and all items another."""
        sizes = self.data.n_users, self.data.n_items
        depths = torch.tensor([user_depth, item_depth]).repeat_interleave(torch.tensor(sizes))
        return depths.to(self.embeddings.device)

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """Take the graphs along wherever ``.to(device)`` moves the parameters."""
        super()._apply(fn, recurse)
        graphs = {name: v for name, v in vars(self).items() if isinstance(v, dgl.DGLGraph)}
        vars(self).update({name: graph_to(g, self.embeddings.device) for name, g in graphs.items()})
        return self
