"""MKR."""

from collections.abc import Iterator

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import GENTLE_START, PAIR_SEARCH, PRETRAINED, EmbeddingConfig
from kgrec_dpao.models.kg.triples import TripleBatch, epoch_of_triples
from kgrec_dpao.models.pairwise import Batch, VectorModel, logistic, rows_of
from kgrec_dpao.models.readout import NodesAtDepth

_ABOVE_ZERO = 0.1  # where a user's entries start, or ReLU would stop half of them for good


class MKRConfig(EmbeddingConfig):
    low_layers: int = Field(1, ge=1, le=8)
    """The layers that the two tasks share (L)."""
    top_layers: int = Field(1, ge=1, le=8)
    """The layers that predict a triple's tail."""
    kg_interval: PositiveInt = 3
    """Epochs between passes over the triples."""
    kg_l2: NonNegativeFloat = 1e-6
    """The L2 penalty of those passes."""


class CrossUnit(nn.Module):
    """Compresses the outer product of an item and its entity, without forming it."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(nn.init.xavier_uniform_(torch.empty(4, dim)))
        self.biases = nn.Parameter(torch.zeros(2, dim))

    def forward(self, item: Tensor, entity: Tensor) -> tuple[Tensor, Tensor]:
        w1, w2, w3, w4 = self.weights[:, :, None]
        return (
            item * (entity @ w1) + entity * (item @ w2) + self.biases[0],
            item * (entity @ w3) + entity * (item @ w4) + self.biases[1],
        )


class MKR(VectorModel):
    """Multi-task learning: recommending and predicting tails share their cross units.

    It follows the authors' code, with ReLU layers and an optimiser for each task. Every entity
    has an item vector too, so that any triple's head will do. By default the layers start by
    passing their input on.
    """

    Config = MKRConfig
    paper = "Wang et al., arXiv:1901.08907"
    needs_triples = starts_with_auxiliary = True
    ranking_loss = staticmethod(logistic)
    recipes = {
        "default": {
            **PRETRAINED,
            **GENTLE_START,
            "l2": 0.005,
            "learning_rate": 0.005,
            "layer_lr_scale": 0.1,
        },
        "paper": {"l2": 1e-6},
    }
    search = {**PAIR_SEARCH, "low_layers": [1, 2], "kg_interval": [2, 3, 5]}

    def __init__(self, data: TrainingGraph, config: MKRConfig) -> None:
        super().__init__(data, config, data.n_nodes)
        dim, low = config.dim, config.low_layers
        self.entities = self.table(data.n_nodes)
        self.relations = self.table(max(data.n_relations, 1))
        self.units = nn.ModuleList(CrossUnit(dim) for _ in range(low))
        self.user_layers, self.tail_layers = _relu_layers(dim, low), _relu_layers(dim, low)
        top = _relu_layers(2 * dim, config.top_layers - 1)
        self.predictor = nn.Sequential(*top, nn.Linear(2 * dim, dim), nn.ReLU(), nn.Sigmoid())
        if config.init == "normal":
            self._start_as_matrix_factorisation()

    @torch.no_grad()
    def _start_as_matrix_factorisation(self) -> None:
        """Make the layers pass their input on. A product of two small vectors learns too slowly."""
        self.entities[:, 0] = 1
        for unit in self.units:
            assert isinstance(unit, CrossUnit)
            unit.weights.zero_()
            unit.weights[0, 0] = 1  # the item, times the entity's first entry
            unit.weights[3].normal_(std=0.1)
        for linear in list(self.user_layers)[::2]:
            assert isinstance(linear, nn.Linear)
            nn.init.eye_(linear.weight)
            nn.init.zeros_(linear.bias)
        self.embeddings[: self.data.n_users] += _ABOVE_ZERO

    def start_from(self, vectors: Tensor) -> None:
        """The users' first ReLU would cut their negative entries, so a bias lifts them."""
        super().start_from(vectors)
        first = self.user_layers[0]
        assert isinstance(first, nn.Linear)
        first.bias.fill_(float(vectors[: self.data.n_users].std()))

    def vectors(self, at: NodesAtDepth) -> Tensor:
        is_user = at.nodes < self.data.n_users
        users, items = (
            self.user_layers(self.rows(at.nodes[is_user])),
            self.crossed(at.nodes[~is_user])[0],
        )
        order = torch.where(is_user, is_user.cumsum(0), len(users) + (~is_user).cumsum(0)) - 1
        return torch.cat([users, items]).index_select(0, order)

    def crossed(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        item, entity = self.rows(nodes), rows_of(self.entities, nodes)
        for unit in self.units:
            item, entity = unit(item, entity)
        return item, entity

    def penalised(self, batch: Batch) -> list[Tensor]:
        return [self.vectors(part) for part in batch]

    def auxiliary_losses(self, steps: int) -> Iterator[Tensor]:
        if self.epoch % self.config.kg_interval == 0:
            yield from map(
                self.triple_loss, epoch_of_triples(self.data, steps, self.entities.device)
            )

    def triple_loss(self, triples: TripleBatch) -> Tensor:
        _, heads = self.crossed(triples.heads)
        tails = self.tail_layers(rows_of(self.entities, triples.tails))
        predicted = self.predictor(
            torch.cat([heads, rows_of(self.relations, triples.relations)], 1)
        )
        penalty = self.config.kg_l2 / 2 * (heads.square() + tails.square()).sum(1)
        return (penalty - (predicted * tails).sum(1).sigmoid()).mean()


def _relu_layers(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(m for _ in range(count) for m in (nn.Linear(width, width), nn.ReLU())))
