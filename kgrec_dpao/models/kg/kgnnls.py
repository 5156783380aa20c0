"""KGNN-LS."""

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.kg.kgcn import KGCN, KGCNConfig, Tree
from kgrec_dpao.models.pairwise import Batch

_UNKNOWN = 0.5


class KGNNLSConfig(KGCNConfig):
    smoothness_weight: NonNegativeFloat = 0.5
    """The weight of the label-smoothness loss (γ)."""
    label_hops: int = Field(2, ge=1, le=4)
    """The fewest hops over which labels spread."""
    smoothed_pairs: PositiveInt = 1024
    """How many of a batch's pairs spread their labels."""


class KGNNLS(KGCN):
    """KGCN with label smoothness: the user's labels of other items, spread by the same weights,
    must predict the label of the candidate, which is hidden wherever it occurs.

    The spread label is a probability, as in the paper; the authors' code takes it for a logit.
    Labels spread over at least ``label_hops``, whatever the depth, because items that link only
    to attributes are two hops apart. The loss is taken on ``smoothed_pairs`` of a batch.
    """

    Config = KGNNLSConfig
    paper = "Wang et al., arXiv:1905.04413"
    recipes = {**KGCN.recipes, "paper": {"label_hops": 1, "smoothed_pairs": 2048}}
    search = {**KGCN.search, "smoothness_weight": [0.01, 0.1, 0.5, 1.0]}
    liked: Tensor

    def __init__(self, data: TrainingGraph, config: KGNNLSConfig) -> None:
        super().__init__(data, config)
        users, items = torch.from_numpy(data.pairs).T
        liked = self._keys(users, items + data.n_users).sort().values
        self.register_buffer("liked", liked, persistent=False)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        disliked = self._keys(batch.users.nodes, batch.negatives.nodes).sort().values
        users, items = batch.some(self.config.smoothed_pairs).both()
        truth = torch.arange(len(users.nodes), device=disliked.device) < len(users.nodes) // 2
        hops = items.depths.clamp(min=self.config.label_hops)
        total = self.embeddings.new_zeros(())
        for depth in hops.unique().tolist():
            pairs = hops == depth
            tree = self.unfold(self.rows(users.nodes[pairs]), items.nodes[pairs], depth)
            labels = self.spread_labels(users.nodes[pairs], tree, disliked).clamp(1e-6, 1 - 1e-6)
            total = total + F.binary_cross_entropy(labels, truth[pairs].to(labels), reduction="sum")
        weight = self.config.smoothness_weight / len(truth)
        return super().losses(batch) | {"smoothness": weight * total}

    def spread_labels(self, users: Tensor, tree: Tree, disliked: Tensor) -> Tensor:
        """Each root's label. ``disliked`` has the sorted keys of the sampled negatives."""
        labels, known = [], []
        for nodes in tree.nodes:
            keys, visible = self._keys(users[:, None], nodes), nodes != tree.nodes[0]
            liked = _is_in(keys, self.liked) & visible
            known.append((liked | _is_in(keys, disliked) & visible).flatten())
            labels.append(torch.where(known[-1], liked.flatten().to(self.embeddings), _UNKNOWN))
        while len(labels) > 1:
            labels = [
                torch.where(is_known, own, (shares * below.view_as(shares)).sum(1))
                for own, below, shares, is_known in zip(
                    labels, labels[1:], tree.shares, known, strict=False
                )
            ]
        return labels[0]

    def _keys(self, users: Tensor, nodes: Tensor) -> Tensor:
        return users * self.data.n_nodes + nodes


def _is_in(keys: Tensor, ascending: Tensor) -> Tensor:
    return ascending[torch.searchsorted(ascending, keys).clamp(max=len(ascending) - 1)] == keys
