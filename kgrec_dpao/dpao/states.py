"""What the agents see of a node."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from kgrec_dpao.dpao.next_state import reach_matrix
from kgrec_dpao.dpao.snapshot import Snapshot
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.readout import Readout
from kgrec_dpao.scoring.depths import NewUserStates, count_features
from kgrec_dpao.scoring.embeddings import HasEmbeddings
from kgrec_dpao.scoring.paths import habits_of_nodes, repeats_and_recency

State = Literal["embedding", "structure", "both"]
_PANEL = 32
_CHUNK = 1 << 15


class States:
    """The paper's state is the embedding. The structure, which compares across nodes, is:

    - the numbers of a node's interactions and of its triples;
    - by how much its neighbourhood grows at each hop, counted in walks;
    - at each depth, its mean score with the most active nodes of the other type;
    - how well those scores agree between one depth and the next;
    - the share of its edges that were walked again, and how recent they are.
    """

    def __init__(
        self, kind: State, data: TrainingGraph, reach: sparse.csr_array, hops: int
    ) -> None:
        self._kind, self._sides = kind, (data.user_nodes, data.item_nodes)
        size = data.n_users + data.n_items
        degrees = np.bincount((data.pairs + np.array([0, data.n_users])).ravel(), minlength=size)
        triples = np.bincount(data.triples[:, ::2].ravel(), minlength=size)[:size]
        walks = [np.ones(reach.shape[0])]
        for _ in range(hops):
            walks.append(reach @ walks[-1])
        self._item_walks = [counts[data.n_users : size].copy() for counts in walks[:-1]]
        self._counts = count_features(degrees, triples, [counts[:size] for counts in walks])
        self._habits = torch.from_numpy(
            repeats_and_recency(np.vstack(habits_of_nodes(data.histories)))
        )
        self._panels = [
            side.start + np.argsort(-degrees[side.start : side.stop], kind="stable")[:_PANEL]
            for side in self._sides[::-1]
        ]

    def __call__(self, embeddings: Tensor, snapshot: Snapshot) -> Tensor:
        """A row for each user, then for each item."""
        if self._kind == "embedding":
            return embeddings
        sides = (self._structure(side, snapshot) for side in range(2))
        structure = torch.cat([(own - own.mean(0)) / _deviation(own) for own in sides])
        directions = [F.normalize(embeddings)] if self._kind == "both" else []
        return torch.cat([structure, *directions, self._habits.to(structure)], dim=1)

    def for_new_users(self, snapshot: Snapshot) -> NewUserStates:
        """States on the scale of the snapshot's users. Its nodes are all at the deepest."""
        known = self._structure(0, snapshot)
        panel = snapshot.readout.scorer(snapshot.tensor(snapshot.greedy))
        assert isinstance(panel, HasEmbeddings)
        return NewUserStates(
            kind=np.array(self._kind),
            item_walks=np.stack(self._item_walks),
            panel=panel.embeddings().items[self._panels[0] - snapshot.n_users],
            mean=known.mean(0).numpy(force=True),
            deviation=_deviation(known).numpy(force=True),
        )

    def _structure(self, side: int, snapshot: Snapshot) -> Tensor:
        panel, nodes = self._panels[side], np.array(self._sides[side])
        others = snapshot.at(panel, np.full(len(panel), snapshot.max_depth))
        parts = np.split(nodes, range(_CHUNK, len(nodes), _CHUNK))
        return torch.cat(
            [_features(self._counts[own], snapshot.grid(own, others)) for own in parts]
        )


def states_of(model: LayeredBackbone, readout: Readout, kind: State) -> Tensor:
    """The state of every user and item. ``readout`` reaches the model's greatest depth."""
    data, hops, device = model.data, model.max_depth, model.embeddings.device
    snapshot = Snapshot(readout, np.full(data.item_nodes.stop, hops), hops, data.n_users, device)
    return States(kind, data, reach_matrix(model.graph), hops)(model.states(), snapshot)


def _features(counts: np.ndarray, scores: Tensor) -> Tensor:
    """``scores`` is (nodes, depths, panel)."""
    means = scores.mean(2)
    shapes = F.normalize(scores - means[:, :, None], dim=2)
    agreement = (shapes[:, 1:] * shapes[:, :-1]).sum(2)
    return torch.cat([torch.tensor(counts).to(means), means, agreement], 1)


def _deviation(population: Tensor) -> Tensor:
    return population.std(0, correction=0) + 1e-6
