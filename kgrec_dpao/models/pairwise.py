"""Models with a loss of their own, on a user, an item of theirs and one that is not."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.blocks import distinct
from kgrec_dpao.models.base import PAIR_SEARCH, TrainedModel
from kgrec_dpao.models.readout import NodesAtDepth, Readout, VectorReadout
from kgrec_dpao.ops.kernels import use_kernels
from kgrec_dpao.ops.sparse import pair_dots
from kgrec_dpao.scoring.base import Attribution, Query, Scorer
from kgrec_dpao.scoring.embeddings import attribution_by_similarity, cosines
from kgrec_dpao.scoring.stored import STORED_AS_WEIGHTS

_TILE_FLOATS = 1 << 21  # a tile's temporaries then stay in the cache


class Batch(NamedTuple):
    users: NodesAtDepth
    items: NodesAtDepth
    negatives: NodesAtDepth  # for each pair, a uniform item that the user does not have

    def some(self, count: int) -> "Batch":
        """At most ``count`` of the pairs, at random."""
        rows = torch.randperm(len(self.users.nodes))[:count].to(self.users.nodes.device)
        return Batch(*(part.take(rows) for part in self))

    def both(self) -> tuple[NodesAtDepth, NodesAtDepth]:
        """The users twice, beside the items and then the negatives."""
        return _joined(self.users, self.users), _joined(self.items, self.negatives)


def _joined(*parts: NodesAtDepth) -> NodesAtDepth:
    return NodesAtDepth(*map(torch.cat, zip(*parts, strict=True)))


def rows_of(table: Tensor, rows: Tensor) -> Tensor:
    """``table[rows]``, with a faster gradient."""
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def bpr(positive: Tensor, negative: Tensor) -> Tensor:
    return F.softplus(negative - positive).mean()


def logistic(positive: Tensor, negative: Tensor) -> Tensor:
    """Binary cross-entropy on logits."""
    return (F.softplus(-positive).mean() + F.softplus(negative).mean()) / 2


def dots_by_row(vectors: Callable[[Tensor], Tensor], users: Tensor, items: Tensor) -> Tensor:
    """Each user's dot products with their row of ``items``. ``vectors`` gets ascending nodes."""
    nodes, rows = distinct(torch.cat([users, items.flatten()]), int(items.max()) + 1)
    own, others = rows.tensor_split([len(users)])
    return pair_dots(vectors(nodes), own.repeat_interleave(items.shape[1]), others).view_as(items)


class PairModel(TrainedModel):
    """Scores a user and an item together. A subclass defines ``score``.

    Ranking goes through ``grid`` a tile at a time, so its memory does not grow with the data.
    """

    ranking_loss = staticmethod(bpr)
    search = PAIR_SEARCH

    @abstractmethod
    def score(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        """(pairs,): each user with the item beside it."""

    def start_from(self, vectors: Tensor) -> None:
        """Take pretrained vectors of the users and items, whose dot products are logits."""
        self.embeddings[: len(vectors)] = vectors

    def score_candidates(self, users: Tensor, items: Tensor, depths: Tensor) -> Tensor:
        """(users, n): each user with their own row of ``items``, for dynamic negative sampling.

        Both are node numbers. Only the order within a row counts, and it may be approximate.
        """
        ends = users.repeat_interleave(items.shape[1]), items.flatten()
        return self.score(*(NodesAtDepth(nodes, depths[nodes]) for nodes in ends)).view_as(items)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"ranking": self.ranking_loss(*self.score(*batch.both()).chunk(2))}

    def penalised(self, batch: Batch) -> list[Tensor]:
        """What the ``l2`` setting shrinks."""
        return [self.rows(torch.cat([part.nodes for part in batch]))]

    def rows(self, nodes: Tensor) -> Tensor:
        """The embeddings of ``nodes``, in their shape."""
        return rows_of(self.embeddings, nodes)

    def grid(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        """(users, items). Override it where a user's or an item's work can be shared."""
        n_users, n_items = len(users.nodes), len(items.nodes)
        scores = self.embeddings.new_empty(n_users * n_items)
        for tile in tiles(len(scores), self.floats_per_pair):
            pairs = torch.arange(tile.start, tile.stop, device=scores.device)
            scores[tile] = self.score(users.take(pairs // n_items), items.take(pairs % n_items))
        return scores.view(n_users, n_items)

    @property
    def floats_per_pair(self) -> int:
        """The size of ``score``'s largest temporary."""
        return self.config.dim

    def readout(self) -> Readout:
        """A frozen copy."""
        shared = [self.data, *(v for v in vars(self).values() if isinstance(v, dgl.DGLGraph))]
        frozen = copy.deepcopy(self, {id(value): value for value in shared})
        return frozen.eval().requires_grad_(False)

    def scorer(self, depths: Tensor) -> Scorer:
        return PairScorer(self, depths)


def tiles(count: int, floats_each: int) -> list[slice]:
    """Runs of ``count`` things whose temporaries together have a bounded size."""
    size = max(1, _TILE_FLOATS // floats_each)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


class VectorModel(PairModel):
    """The score is the dot product of two vectors. A subclass defines ``vectors``."""

    @abstractmethod
    def vectors(self, at: NodesAtDepth) -> Tensor:
        """A row for each of some users and items, in any order."""

    def score(self, users: NodesAtDepth, items: NodesAtDepth) -> Tensor:
        own, others = self.vectors(_joined(users, items)).chunk(2)
        return (own * others).sum(1)

    def score_candidates(self, users: Tensor, items: Tensor, depths: Tensor) -> Tensor:
        return dots_by_row(lambda at: self.vectors(NodesAtDepth(at, depths[at])), users, items)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"ranking": self.ranking_loss(*self.scores_of(batch))}

    def scores_of(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The scores of the items and of the negatives, from one vector per distinct node."""
        joined = _joined(*batch)
        nodes, rows = joined.nodes.unique(return_inverse=True)
        depths = torch.empty_like(nodes).scatter_(0, rows, joined.depths)
        users, others = rows.tensor_split([len(batch.users.nodes)])
        positive, negative = pair_dots(
            self.vectors(NodesAtDepth(nodes, depths)), users.repeat(2), others
        ).chunk(2)
        return positive, negative

    def readout(self) -> Readout:
        everyone = torch.arange(len(self.constant_depths()), device=self.embeddings.device)
        hops = range(1, self.max_depth + 1)
        table = torch.stack(
            [self.vectors(NodesAtDepth(everyone, self.constant_depths(h))) for h in hops]
        )
        return VectorReadout(lambda at: table[at.depths - 1, at.nodes], self.data.n_users)


@dataclass(frozen=True, eq=False)
class PairScorer(Scorer):
    """A model whose scores are no dot product. A run stores its weights and builds it again."""

    kind = STORED_AS_WEIGHTS
    cost = 100
    model: PairModel
    depths: Tensor

    def score(self, users: np.ndarray) -> np.ndarray:
        data, device = self.model.data, self.depths.device
        own = torch.tensor(users, dtype=torch.long, device=device)
        items = torch.arange(data.n_users, data.n_users + data.n_items, device=device)
        ends = (NodesAtDepth(nodes, self.depths[nodes]) for nodes in (own, items))
        with use_kernels(self.model.kernel_choice):
            return self.model.grid(*ends).numpy(force=True)

    def similarities(self, item: int) -> np.ndarray:
        return cosines(self.model.states()[self.model.data.n_users :].numpy(force=True), item)

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        return [attribution_by_similarity(self.similarities(item), query)]

    def is_finite(self) -> bool:
        return all(weight.isfinite().all() for weight in self.model.parameters())
