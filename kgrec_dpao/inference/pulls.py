"""What each of a user's edges adds to one item's score, by the model's own arithmetic."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.inference.frozen import Frozen
from kgrec_dpao.inference.similar import similarities
from kgrec_dpao.models.blend import BlendScorer
from kgrec_dpao.models.scorers import ConstantScorer, EmbeddingScorer, HistoryScorer, Scorer


class Subject(NamedTuple):
    """A known or a new user, as an explanation sees them."""

    name: str
    node: int | None  # None for a new one
    sources: np.ndarray  # the nodes from which their edges come
    etypes: np.ndarray
    depth: int | None = None
    embedding: Tensor | None = None  # (1, dim), where the model's layers can be run again


def pulls(
    scorer: Scorer, frozen: Frozen | None, user: Subject, item: int, n_users: int
) -> tuple[np.ndarray, str]:
    """A figure for each of the user's edges, and in words what it is."""
    items = user.sources - n_users
    if isinstance(scorer, HistoryScorer):
        weights, n_items = np.zeros(len(items)), scorer.history.shape[1]
        if (known := (items >= 0) & (items < n_items) & (item < n_items)).any():
            weights[known] = scorer.weights_into(item, items[known])
        return weights, "the model's item weights"
    if isinstance(scorer, EmbeddingScorer) and frozen:
        with torch.enable_grad():
            gates = torch.ones(len(items), device=frozen.device, requires_grad=True)
            [gradient] = torch.autograd.grad(
                _vector(frozen, user, gates) @ scorer.items[item], gates
            )
        return gradient.numpy(
            force=True
        ), "what each message adds to the score in the model's layers"
    if isinstance(scorer, ConstantScorer):
        return np.zeros(len(items)), "zero, since this model ranks by popularity alone"
    alike = similarities(scorer, item).numpy(force=True)
    weights = np.where((items >= 0) & (items < len(alike)), alike.take(items, mode="clip"), 0)
    return weights, "the similarities of the model's item vectors, as it does not weigh edges"


def _vector(frozen: Frozen, user: Subject, gates: Tensor | None = None) -> Tensor:
    assert user.embedding is not None
    edges = np.stack([user.sources, user.etypes])
    sources, etypes = torch.tensor(edges, dtype=torch.long, device=frozen.device)
    layers = frozen.attached(user.embedding, sources, torch.zeros_like(sources), etypes, gates)
    return frozen.pooled(layers, sources.new_tensor([user.depth]))[0]


@torch.enable_grad()
def slopes(scorer: BlendScorer, frozen: Frozen, user: Subject, item: int) -> tuple[float, float]:
    """By how much the blend's score follows each part's."""
    history = scorer.linear.row_of(user.sources - frozen.model.data.n_users)
    vector = _vector(frozen, user)
    rows = scorer.linear.score_histories(history), (scorer.graph.items @ vector)[None]
    linear, graph = (row.requires_grad_() for row in rows)
    score = scorer.combine(linear, graph, np.array([history.nnz]))[0, item]
    by_linear, by_graph = torch.autograd.grad(score, (linear, graph))
    return float(by_linear.sum()), float(by_graph.sum())
