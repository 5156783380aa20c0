"""KTUP."""

from collections.abc import Iterator
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import PAIR_SEARCH, PRETRAINED, EmbeddingConfig
from kgrec_dpao.models.kg.triples import TripleBatch, epoch_of_triples
from kgrec_dpao.models.pairwise import PairModel, dots_by_row, rows_of, tiles
from kgrec_dpao.models.readout import NodesAtDepth


class KTUPConfig(EmbeddingConfig):
    preference: Literal["hard", "soft"] = "hard"
    """Whether a pair has one preference or a mixture of them."""
    distance: Literal["l2", "l1"] = "l2"
    """The distance of a translation. l2 is squared."""
    margin: PositiveFloat = 1.0
    """The margin of the ranking loss."""
    align_weight: NonNegativeFloat = 1.0
    """The weight of the loss that keeps an item's vector near its entity's."""
    kg_interval: PositiveInt = 5
    """Epochs between turns of the triples."""
    kg_epochs: NonNegativeInt = 1
    """Passes over the triples in each turn."""


class KTUP(PairModel):
    """Translation-based user preference: a user reaches an item by a preference, as in TransH a
    head reaches its tail by a relation. Each preference is tied to one relation.

    Evaluation takes the likeliest preference, without Gumbel noise. By default a turn of the
    triples is one epoch, and under ``recipe=paper`` five.
    """

    Config = KTUPConfig
    paper = "Cao et al., arXiv:1902.06236"
    needs_triples = starts_with_auxiliary = True
    recipes = {
        "default": {
            **PRETRAINED,
            "l2": 0.003,
            "learning_rate": 0.005,
            "positives_per_user": 1,
            "validation_users": 1000,
        },
        "paper": {"kg_epochs": 5, "l2": 0.0},
    }
    search = {**PAIR_SEARCH, "preference": ["hard", "soft"], "kg_epochs": [1, 2, 5]}

    def __init__(self, data: TrainingGraph, config: KTUPConfig) -> None:
        super().__init__(data, config, data.n_nodes)
        self.offsets = self.table(data.n_items)
        self.relations, self.normals, self.preferences, self.preference_normals = (
            self.table(max(data.n_relations, 1)) for _ in range(4)
        )
        for table in self.parameters():
            table.data = F.normalize(table.data)

    def start_from(self, vectors: Tensor) -> None:
        """On the unit sphere, where distances rank as cosines do. Preferences start small."""
        users, items = F.normalize(vectors).tensor_split([self.data.n_users])
        super().start_from(torch.cat([users, items / 2]))
        self.offsets.copy_(items / 2)
        self.relations.mul_(0.1)
        self.preferences.mul_(0.1)

    def score(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        own, others = self.rows(users.nodes), self._items(items.nodes)
        translations, normals = self._joint()
        shares = self.choose((own + others) @ translations.T)
        return -self._distance(own - others, shares @ translations, shares @ normals)

    def score_candidates(self, users: Tensor, items: Tensor, depths: Tensor) -> Tensor:
        """By the squared distance without a preference, which is a dot product."""

        def vectors(nodes: Tensor) -> Tensor:
            own = self.rows(nodes[nodes < self.data.n_users])
            others = self._items(nodes[nodes >= self.data.n_users])
            squares = others.square().sum(1, keepdim=True)
            return torch.cat([F.pad(2 * own, (0, 1), value=-1), torch.cat([others, squares], 1)])

        return dots_by_row(vectors, users, items)

    def choose(self, logits: Tensor) -> Tensor:
        """Each pair's share of each preference."""
        if self.config.preference == "soft":
            return logits.softmax(1)
        if self.training:
            return F.gumbel_softmax(logits, hard=True)
        return F.one_hot(logits.argmax(1), logits.shape[1]).to(logits.dtype)

    def grid(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        if (self.config.preference, self.config.distance) != ("hard", "l2"):
            return super().grid(users, items)
        # With g = user - item: |g - (w·g) w + p|² needs only g·g, and g·p and g·w for one choice.
        own, others, (p, w) = self.rows(users.nodes), self._items(items.nodes), self._joint()
        own_p, own_w, others_p, others_w = own @ p.T, own @ w.T, others @ p.T, others @ w.T
        pp, ww, pw = p.square().sum(1), w.square().sum(1), (p * w).sum(1)
        scores = 2 * own @ others.T - own.square().sum(1, keepdim=True) - others.square().sum(1)
        for some in tiles(len(own), len(others) * len(p)):
            chosen = (own_p[some, None] + others_p).argmax(2)
            gp = own_p[some].gather(1, chosen) - others_p.T.gather(0, chosen)
            gw = own_w[some].gather(1, chosen) - others_w.T.gather(0, chosen)
            scores[some] -= pp[chosen] + 2 * gp + gw * (gw * (ww[chosen] - 2) - 2 * pw[chosen])
        return scores

    def penalties(self) -> dict[str, Tensor]:
        slant = _slant(self.preferences, self.preference_normals)
        return {"orthogonality": slant, "alignment": self._misalignment()}

    def auxiliary_losses(self, steps: int) -> Iterator[Tensor]:
        is_due = self.epoch % self.config.kg_interval == 0
        for _ in range(self.config.kg_epochs if is_due else 0):
            yield from map(
                self._transh_loss, epoch_of_triples(self.data, steps, self.offsets.device)
            )

    def _transh_loss(self, triples: TripleBatch) -> Tensor:
        ends = self.rows(torch.stack([triples.heads, triples.tails, triples.corrupt_tails]))
        moves = rows_of(self.relations, triples.relations), rows_of(self.normals, triples.relations)
        true, corrupt = self._distance(ends[0] - ends[1:], *moves)
        too_long = sum(F.relu(x.square().sum(-1) - 1).sum() for x in (ends, moves[0])) / len(true)
        ranking = F.relu(self.config.margin + true - corrupt).mean()
        return ranking + too_long + _slant(self.relations, self.normals) + self._misalignment()

    def _items(self, nodes: Tensor) -> Tensor:
        return self.rows(nodes) + rows_of(self.offsets, nodes - self.data.n_users)

    def _joint(self) -> tuple[Tensor, Tensor]:
        return (self.preferences + self.relations) / 2, (self.preference_normals + self.normals) / 2

    def _distance(self, gap: Tensor, translation: Tensor, normal: Tensor) -> Tensor:
        rest = gap - (gap * normal).sum(-1, keepdim=True) * normal + translation
        return (rest.square() if self.config.distance == "l2" else rest.abs()).sum(-1)

    def _misalignment(self) -> Tensor:
        entities = self.embeddings[self.data.n_users : self.data.item_nodes.stop]
        return self.config.align_weight * (self.offsets - entities).square().sum(1).mean()


def _slant(translations: nn.Parameter, normals: nn.Parameter) -> Tensor:
    """How far the translations leave their planes."""
    return ((translations * normals).sum(1).square() / translations.square().sum(1)).sum()
