"""The backbone and the policy as they stand at the start of a round."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.models.readout import NodesAtDepth, Readout


@dataclass(frozen=True)
class Snapshot:
    """Scores between ``own`` nodes, all of one type and at every depth, and nodes of the other."""

    readout: Readout
    greedy: np.ndarray  # a depth per node
    max_depth: int
    n_users: int
    device: torch.device

    def at(self, nodes: np.ndarray, depths: np.ndarray | None = None) -> NodesAtDepth:
        """The nodes at ``depths``, by default their greedy ones."""
        return NodesAtDepth(
            self.tensor(nodes), self.tensor(self.greedy[nodes] if depths is None else depths)
        )

    def pairs(self, own: np.ndarray, others: NodesAtDepth) -> Tensor:
        """(pairs, depths): each of ``own`` with the node beside it in ``others``."""
        others = NodesAtDepth(*(column.repeat_interleave(self.max_depth) for column in others))
        ends = self._at_every_depth(own), others
        users, items = ends if own[0] < self.n_users else ends[::-1]
        return self.readout.score(users, items).view(len(own), self.max_depth)

    def grid(self, own: np.ndarray, others: NodesAtDepth) -> Tensor:
        """(own, depths, others)"""
        if own[0] < self.n_users:
            scores = self.readout.grid(self._at_every_depth(own), others)
        else:
            scores = self.readout.grid(others, self._at_every_depth(own)).T
        return scores.reshape(len(own), self.max_depth, -1)

    def tensor(self, values: np.ndarray) -> Tensor:
        kind = {"b": torch.bool, "f": torch.float32}.get(values.dtype.kind, torch.long)
        return torch.tensor(values, dtype=kind, device=self.device)

    def _at_every_depth(self, nodes: np.ndarray) -> NodesAtDepth:
        depths = np.tile(np.arange(1, self.max_depth + 1), len(nodes))
        return self.at(nodes.repeat(self.max_depth), depths)
