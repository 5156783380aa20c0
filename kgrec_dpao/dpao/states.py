"""What the agents see of a node."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.graph.training_graph import TrainingGraph

State = Literal["embedding", "structure", "both"]
_PANEL = 32
_CHUNK = 1 << 15


class States:
    """The paper's state is the embedding. The structure, which compares across nodes, is:

    - the numbers of a node's interactions and of its facts;
    - by how much its neighbourhood grows at each hop, counted in walks;
    - at each depth, its mean score with the most active nodes of the other type;
    - how well those scores agree between one depth and the next.
    """

    def __init__(
        self, kind: State, data: TrainingGraph, reach: sparse.csr_array, hops: int
    ) -> None:
        self._kind, self._sides = kind, (data.user_nodes, data.item_nodes)
        size = data.n_users + data.n_items
        degrees = np.bincount((data.pairs + np.array([0, data.n_users])).ravel(), minlength=size)
        facts = np.bincount(data.triples[:, ::2].ravel(), minlength=size)[:size]
        walks = [np.ones(reach.shape[0])]
        for _ in range(hops):
            walks.append(reach @ walks[-1])
        growth = np.diff(np.log(walks)[:, :size], axis=0)
        self._counts = np.vstack([np.log1p([degrees, facts]), growth]).T
        self._panels = [
            side.start + np.argsort(-degrees[side.start : side.stop], kind="stable")[:_PANEL]
            for side in self._sides[::-1]
        ]

    def __call__(self, embeddings: Tensor, snapshot: Snapshot) -> Tensor:
        """A row for each user, then for each item."""
        if self._kind == "embedding":
            return embeddings
        sides = zip(self._sides, self._panels, strict=True)
        structure = torch.cat([self._structure(side, panel, snapshot) for side, panel in sides])
        if self._kind == "structure":
            return structure
        return torch.cat([structure, F.normalize(embeddings)], dim=1)

    def _structure(self, side: range, panel: np.ndarray, snapshot: Snapshot) -> Tensor:
        others = snapshot.at(panel, np.full(len(panel), snapshot.max_depth))
        parts = []
        for start in range(side.start, side.stop, _CHUNK):
            nodes = np.arange(start, min(start + _CHUNK, side.stop))
            scores = snapshot.grid(nodes, others)
            means = scores.mean(2)
            shapes = F.normalize(scores - means[:, :, None], dim=2)
            agreement = (shapes[:, 1:] * shapes[:, :-1]).sum(2)
            parts.append(torch.cat([snapshot.tensor(self._counts[nodes]), means, agreement], 1))
        features = torch.cat(parts)
        return (features - features.mean(0)) / (features.std(0, correction=0) + 1e-6)
