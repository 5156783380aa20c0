"""RippleNet."""

from collections.abc import Mapping

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from kgrec_dpao.graph.neighbours import Adjacency
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import PAIR_SEARCH, PRETRAINED, BackboneConfig
from kgrec_dpao.models.kg.triples import by_relation, relation_matrices
from kgrec_dpao.models.pairwise import Batch, PairModel, logistic, rows_of, tiles
from kgrec_dpao.models.readout import NodesAtDepth
from kgrec_dpao.settings import Width

_RUN = 32  # pairs of one user that are scored in one product
_REBUILT_TRIPLES = 4096


class RippleNetConfig(BackboneConfig):
    dim: Width = 16
    depth: int = Field(2, ge=1, le=8)
    memories: int = Field(32, ge=1, le=1024)
    """The triples that are sampled for each user and hop (m)."""
    hide_candidate: bool = True
    """In training, a candidate cannot attend to its own triples."""
    kg_weight: NonNegativeFloat = 0.01
    """The weight of the loss on the triples (κ)."""


class RippleNet(PairModel):
    """A user is the triples that ripple out from their items, weighed anew for each candidate.

    It follows the authors' code, which updates the candidate after each hop, where the paper
    queries with the last response. A hop's triples are an evenly spaced sample, and the loss that
    rebuilds them is taken on a sample of the batch's. Triples about users are left out. By default
    a training candidate cannot attend to its own triples, or it would only learn to find itself.
    """

    Config = RippleNetConfig
    paper = "Wang et al., arXiv:1803.03467"
    needs_triples = True
    depth_sides = ("user",)
    dpao_depth = 3
    ranking_loss = staticmethod(logistic)
    recipes = {
        "default": {
            **PRETRAINED,
            "dim": 32,
            "depth": 1,
            "l2": 0.001,
            "learning_rate": 0.01,
            "max_candidates": 4,
            "validation_users": 1000,
        },
        "paper": {"hide_candidate": False, "l2": 1e-7, "learning_rate": 0.02, "batch_size": 1024},
    }
    search = {**PAIR_SEARCH, "memories": [16, 32, 64], "depth": [1, 2, 3], "dim": [16, 32]}
    ripples: Tensor  # (users, hops, memories, 3)
    has_ripples: Tensor

    def __init__(self, data: TrainingGraph, config: RippleNetConfig) -> None:
        super().__init__(data, config, data.n_nodes - data.n_users)
        self.matrices = relation_matrices(data.n_relations, config.dim, config.dim)
        self.transform = nn.Linear(config.dim, config.dim, bias=False)
        if config.init == "normal":
            nn.init.eye_(self.transform.weight)
        ripples, found = _ripples(data, config, self.epoch_random())
        self.register_buffer("ripples", torch.from_numpy(ripples).int())
        self.register_buffer("has_ripples", torch.from_numpy(found))

    def rows(self, nodes: Tensor) -> Tensor:
        return rows_of(self.embeddings, nodes - self.data.n_users)  # users have no rows

    def start_from(self, vectors: Tensor) -> None:
        """A user is read from tails, so each entity starts as the mean of its items."""
        data, items = self.data, vectors[self.data.n_users :]
        heads, _, tails = torch.from_numpy(data.triples - data.n_users).to(items.device).T
        is_of_item = (heads >= 0) & (heads < data.n_items) & (tails >= data.n_items)
        rows = items[heads[is_of_item]]
        places = tails[is_of_item, None].expand_as(rows)
        self.embeddings.scatter_reduce_(0, places, rows, "mean", include_self=False)
        super().start_from(items)

    def states(self) -> Tensor:
        users = self.rows(self.ripples[:, 0, :, 0]).mean(1)
        return torch.cat([users, self.embeddings[: self.data.n_items]]).detach()

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        super().load_weights({**weights, **dict(self.named_buffers())})  # ripples follow the pairs

    def score(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        # Laid out in runs of one user at one depth, so that a run shares its user's memories.
        stride = self.max_depth + 1
        keys, order = (users.nodes * stride + users.depths).sort(stable=True)
        columns = (
            torch.arange(len(keys), device=keys.device) - torch.searchsorted(keys, keys)
        ) % _RUN
        starts = columns == 0
        places = ((starts.cumsum(0) - 1) * _RUN + columns)[order.argsort()]
        candidates = self.embeddings.new_zeros(int(starts.sum()) * _RUN, self.config.dim)
        candidates = candidates.index_copy(0, places, self.rows(items.nodes))
        owners = NodesAtDepth(keys[starts] // stride, keys[starts] % stride)
        hidden = None
        if self.training and self.config.hide_candidate:
            nodes = places.new_zeros(len(candidates)).index_copy(0, places, items.nodes)
            hidden = self.ripples[owners.nodes, 0, :, 0, None] == nodes.view(-1, 1, _RUN)
        runs = candidates.unflatten(0, (-1, _RUN))
        scores = self._respond(owners, self._memories(owners), runs, hidden)
        return scores.flatten().index_select(0, places)

    def grid(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        candidates, (keys, values) = self.rows(items.nodes), self._memories(users)
        scores = candidates.new_empty(len(users.nodes), len(candidates))
        width = 4 * max(self.config.memories, self.config.dim)
        for some in tiles(len(scores), width * min(len(candidates), 2048)):
            own, memories = users.take(some), (keys[some], values[some])
            for others in tiles(len(candidates), width * len(own.nodes)):
                scores[some, others] = self._respond(own, memories, candidates[None, others])
        return scores

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        triples = self.ripples[batch.users.nodes.unique()].flatten(0, 2)
        heads, relations, tails = triples[torch.randint(len(triples), (_REBUILT_TRIPLES,))].T
        fit = (by_relation(self.rows(heads), relations, self.matrices) * self.rows(tails)).sum(1)
        weight = self.config.kg_weight * self.config.depth
        return super().losses(batch) | {"facts": -weight * fit.sigmoid().mean()}

    def penalised(self, batch: Batch) -> list[Tensor]:
        memories = self.ripples[batch.users.nodes.unique()][..., ::2]
        return [self.rows(nodes) for nodes in (batch.items.nodes, batch.negatives.nodes, memories)]

    def _memories(self, users: NodesAtDepth) -> tuple[Tensor, Tensor]:
        """``M_r e_h`` and ``e_t``, each (users, hops, memories, dim)."""
        distinct, rows = users.nodes.unique(return_inverse=True)
        heads, relations, tails = self.ripples[distinct].unbind(3)
        keys = by_relation(self.rows(heads.flatten()), relations.flatten(), self.matrices.mT)
        values = self.rows(tails) * self.has_ripples[distinct, None, None, None]
        return keys.view_as(values).index_select(0, rows), values.index_select(0, rows)

    def _respond(
        self,
        users: NodesAtDepth,
        memories: tuple[Tensor, Tensor],
        candidates: Tensor,
        hidden: Tensor | None = None,
    ) -> Tensor:
        """Scores of (users, n, dim) candidates. With n last, every softmax is vectorised.

        ``hidden`` is (users, memories, n), and marks what the first hop must not attend to.
        """
        query, total = candidates.mT, torch.zeros(())
        keys, values = (part.unbind(1) for part in memories)
        for hop in range(int(users.depths.max())):
            logits = keys[hop] @ query
            if hop == 0 and hidden is not None:
                shares = logits.masked_fill(hidden, -1e4).softmax(1) * ~hidden
            else:
                shares = logits.softmax(1)
            response = values[hop].mT @ shares
            moved = self.transform.weight.expand(len(response), -1, -1) @ (query + response)
            if not (goes_on := (users.depths > hop)[:, None, None]).all():
                moved, response = torch.where(goes_on, moved, query), response * goes_on
            query, total = moved, total + response
        return (query * total).sum(1)


def _ripples(
    data: TrainingGraph, config: RippleNetConfig, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's triples by hop, and who has any. An empty hop repeats the one before."""
    triples = data.triples[(data.triples[:, ::2] >= data.n_users).all(1)]
    adjacency, count = Adjacency(triples, data.n_nodes), config.memories
    heads, offsets = data.interactions.indices + data.n_users, data.interactions.indptr
    rows, has_ripples = adjacency.sample_for_sets(heads, offsets, count, rng)
    table = adjacency.triples if len(triples) else np.array([[data.n_users, 0, data.n_users]])
    hops = [rows]
    for _ in range(config.depth - 1):
        heads, offsets = table[hops[-1], 2].ravel(), count * np.arange(data.n_users + 1)
        rows, found = adjacency.sample_for_sets(heads, offsets, count, rng)
        hops.append(np.where(found[:, None], rows, hops[-1]))
    return table[np.stack(hops, axis=1)], has_ripples
