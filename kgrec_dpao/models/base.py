"""What every model declares, and the kinds: solved in one step, trained, and layered."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from kgrec_dpao._dgl import dgl
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.sampling import DepthSampler, blocks_over
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.settings import LogRange, Search, Settings, Width

Layers = list[Tensor]  # a (nodes, width) tensor for each of layers 0 to L
SIDES = ("user", "item")
SOFTMAX_SEARCH: Search = {
    "temperature": LogRange(0.08, 0.4),
    "learning_rate": LogRange(0.005, 0.08),
    "depth": [1, 2, 3, 4],
    "dim": [64, 128],
}
# With one negative per pair, small starting vectors and a gentle rate fit far better.
GENTLE_START = {"init_scale": 0.01, "learning_rate": 0.01, "run_length": 1}
PAIR_SEARCH: Search = {"learning_rate": LogRange(0.002, 0.05), "l2": LogRange(1e-5, 0.1)}


class Model:
    """What every model declares."""

    Config: ClassVar[type[Settings]] = Settings
    paper: ClassVar[str] = ""
    needs_triples: ClassVar[bool] = False
    uses_triples: ClassVar[bool] = False  # where there are any, without needing them
    depth_sides: ClassVar[tuple[str, ...]] = ()  # whose depths DPAO can choose
    dpao_depth: ClassVar[int] = 4  # the most that it may give a node, unless the user says
    takes_new_users: ClassVar[bool] = False  # from a history, without retraining
    takes_new_items: ClassVar[bool] = False  # from their facts
    # Values for the model's and the trainer's settings, by the name of the recipe.
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    search: ClassVar[Search] = {}  # what ``tune`` varies


class ClosedFormModel(Model, ABC):
    """A model without epochs."""

    takes_new_users = True

    def __init__(self, config: Any) -> None:
        self.config = config

    @abstractmethod
    def fit(self, data: TrainingGraph, device: torch.device) -> Scorer: ...


class EmbeddingConfig(Settings):
    dim: Width = 64  # embedding width
    init: Literal["normal", "xavier"] = "normal"
    init_scale: PositiveFloat = 0.1  # standard deviation of the normal embeddings


class BackboneConfig(EmbeddingConfig):
    depth: int = Field(3, ge=1, le=8)  # hops; under DPAO, the most that a node may take


class TrainedModel(nn.Module, Model, ABC):
    """A table of embeddings that the trainer fits.

    Nodes are numbered as in ``TrainingGraph``. ``depths`` has an entry per user, then per item.
    """

    Config: ClassVar[type[EmbeddingConfig]] = EmbeddingConfig

    def __init__(self, data: TrainingGraph, config: Any, n_rows: int) -> None:
        super().__init__()
        self.data, self.config = data, config
        self.embeddings = self.table(n_rows)
        self.epoch = 0  # how many have ended
        self._seed = torch.initial_seed() % 2**32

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

    def penalties(self) -> dict[str, Tensor]:
        """Named terms to add to every step's ranking loss."""
        return {}

    def side_losses(self, steps: int) -> Iterator[Tensor]:
        """The losses of a second task, minimised in turn after an epoch of ``steps`` steps."""
        yield from ()

    def refresh(self) -> None:
        """Recompute what is derived from the parameters without gradient. Follows every epoch."""

    def edge_weights(self) -> Mapping[str, Tensor]:
        """What ``refresh`` has left on a graph's edges, for checkpoints to keep."""
        return {}

    @property
    def warming_up(self) -> bool:
        """Whether the coming epoch trains only a part of the model, and so should not be kept."""
        return False

    def take_weights(self, weights: Mapping[str, Tensor]) -> None:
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
        try:
            vars(self).update({name: g.to(self.embeddings.device) for name, g in graphs.items()})
        except dgl.DGLError as error:
            raise UsageError(
                f"DGL cannot put the graph on {self.embeddings.device}. PyPI's DGL is built for "
                "CPUs only: install DGL's own CUDA build, or use --device cpu."
            ) from error
        return self


class LayeredBackbone(TrainedModel):
    """An embedding per node, a rule for one hop, and a rule that pools the hops.

    A subclass passes its message graph to ``__init__`` and defines ``propagate`` and ``pool``.
    It then trains on the whole graph or on sampled blocks, at one depth or under DPAO.
    """

    Config: ClassVar[type[BackboneConfig]] = BackboneConfig
    depth_sides = SIDES
    search = SOFTMAX_SEARCH
    why_not_sampled: ClassVar[str | None] = None  # for a hop that reads beyond its block

    def __init__(self, data: TrainingGraph, config: Any, graph: dgl.DGLGraph) -> None:
        super().__init__(data, config, graph.num_nodes())
        self.graph = graph
        self.sparse_gradients = False  # of the embeddings, from blocks

    @abstractmethod
    def propagate(self, hop: int, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        """Layer ``hop + 1`` of the destination nodes, from layer ``hop`` of the sources.

        ``graph`` is ``self.graph`` or a block sampled from it.
        """

    @abstractmethod
    def pool(self, layers: Layers, depths: Tensor) -> Tensor:
        """Each node's final vector, from its layers up to its own depth."""

    def batch_losses(self, batch: Tensor, vectors: Tensor, depths: Tensor) -> dict[str, Tensor]:
        """Named terms to add to a step's loss, from its pairs and its nodes' pooled vectors."""
        return {}

    def edge_weights(self) -> Mapping[str, Tensor]:
        return {name: data for name, data in self.graph.edata.items() if data.is_floating_point()}

    def equip(self, block: dgl.DGLGraph, sources: Tensor, h: Tensor) -> None:
        """Give a block of typed edges into new nodes what ``propagate`` reads.

        Its source nodes are the new nodes and then ``sources``; ``h`` is their layer 0.
        """
        if "degree" in self.graph.ndata:
            block.dstdata["degree"] = own = block.in_degrees()
            others = self.graph.ndata["degree"][sources].clamp(min=1)
            block.srcdata["degree"] = torch.cat([own, others])

    def edge_strengths(self) -> Tensor:
        """How much of each edge's message its destination takes, for explanations."""
        return 1 / self.graph.in_degrees()[self.graph.edges()[1]]

    def forward(self, nodes: Tensor, hops: int) -> Layers:
        """Layers 0 to ``hops`` of distinct, ascending users and items, from the whole graph."""
        h: Tensor = self.embeddings
        layers = [h.index_select(0, nodes)]
        for hop in range(hops):
            h = self.propagate(hop, self.graph, h)
            layers.append(h.index_select(0, nodes))
        return layers

    def forward_blocks(self, nodes: Tensor, blocks: Sequence[dgl.DGLGraph]) -> Layers:
        """The same from a ``DepthSampler``'s blocks. Rows past a node's depth mean nothing."""
        inputs, order = blocks[0].srcdata[dgl.NID].long().sort()
        rows = order[torch.searchsorted(inputs, nodes)]
        h = F.embedding(
            blocks[0].srcdata[dgl.NID].long(), self.embeddings, sparse=self.sparse_gradients
        )
        layers = [h.index_select(0, rows)]
        for hop, block in enumerate(blocks):
            h = self.propagate(hop, block, h[: block.num_src_nodes()])
            layers.append(h.index_select(0, rows.clamp(max=len(h) - 1)))
        return layers

    @torch.no_grad()
    def layer_by_layer(self, hops: int) -> Layers:
        """Layers 0 to ``hops`` of all nodes, from a bounded block of edges at a time."""
        layers = [self.embeddings.detach().clone()]
        for hop in range(hops):
            parts = [
                self.propagate(hop, block, layers[-1].index_select(0, block.srcdata[dgl.NID]))
                for block in blocks_over(self.graph)
            ]
            layers.append(torch.cat(parts))
        return layers

    def layers(self, nodes: Tensor, depths: Tensor, fanout: int | None = None) -> Layers:
        """The layers that ``nodes`` need at their depths; given a ``fanout``, from blocks."""
        hops = int(depths[nodes].max())
        if fanout is None:
            return self(nodes, hops)
        _, _, blocks = DepthSampler(depths, [fanout] * hops).sample_blocks(self.graph, nodes)
        return self.forward_blocks(nodes, blocks)
