"""What an explanation needs to know of a run's model.

For closed-form models, and for those that store KGIN's or LightGCN's layers for NumPy, all of it
comes from the stored arrays. Any other model is built again in torch; see ``stored_model``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from scipy.special import softmax

from kgrec_dpao.data.events.types import TARGET, EventType
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.paths import PathFinder, mean_edges
from kgrec_dpao.scoring.attention import AttentionScorer
from kgrec_dpao.scoring.base import Arrays, Query, Scorer, unprefixed
from kgrec_dpao.scoring.embeddings import HasEmbeddings
from kgrec_dpao.scoring.fold_in import FoldIn
from kgrec_dpao.scoring.gate_gradients import GateGradients
from kgrec_dpao.scoring.histories import scores_histories
from kgrec_dpao.scoring.sequence import SequenceScorer
from kgrec_dpao.scoring.user_layers import IntentLayers, LightLayers

_KGIN_WEIGHTS = "relational.relations", "intent.keys", "intent.logits"


@runtime_checkable
class EncodesUsers(Protocol):
    """Embeddings that come with the model's layers."""

    def embedding_and_depth(self, query: Query) -> tuple[Any, Any]:
        """The user's layer 0 and depth, as arrays or tensors of one row."""


@dataclass(frozen=True, eq=False)
class ExplainedModel:
    """A scorer that attributes, with the edges that its model follows."""

    data: TrainingGraph
    scorer: Scorer
    finder: PathFinder
    reads_triples: bool
    depths: np.ndarray | None = None  # of the users and then the items
    # From a user's layer 0: their attention on each intent, and each intent's on each relation.
    intents_of: Callable[[Any], tuple[np.ndarray, np.ndarray]] | None = None

    @property
    def user_encoder(self) -> EncodesUsers | None:
        part = self.scorer.embeddings() if isinstance(self.scorer, HasEmbeddings) else None
        return part if isinstance(part, EncodesUsers) else None

    def favours_own(self, event: EventType) -> bool:
        """Whether a prior raises the items with which the user has had such an event."""
        priors = self.scorer.embeddings().priors if isinstance(self.scorer, HasEmbeddings) else None
        return priors is not None and (priors.repeat if event.role == TARGET else priors.viewed) > 0


def from_arrays(
    data: TrainingGraph, scorer: Scorer, arrays: Arrays, fold_in: FoldIn | None
) -> ExplainedModel | None:
    """None if the model's layers must be run."""
    if not isinstance(scorer, HasEmbeddings):
        if arrays or not scores_histories(scorer):
            return None
        return ExplainedModel(
            data, scorer, PathFinder(mean_edges(data, triples=False), data.n_nodes), False
        )
    embeddings, weights = scorer.embeddings(), unprefixed("backbone.conv.", arrays)
    if isinstance(embeddings, AttentionScorer):  # whose users have neither depths nor intents
        triples = embeddings.encoder.reads_triples
        edges = mean_edges(data, triples, users_to_items=not triples)
        return ExplainedModel(data, scorer, PathFinder(edges, data.n_nodes), triples)
    encoder = embeddings.encoder if isinstance(embeddings, SequenceScorer) else fold_in
    layers = encoder and encoder.user_layers
    is_kgin = isinstance(layers, IntentLayers) and all(name in weights for name in _KGIN_WEIGHTS)
    has_user_triples = (data.triples[:, ::2] < data.n_users).any()
    if not (isinstance(layers, LightLayers) or (is_kgin and not has_user_triples)):
        return None
    if fold_in is not None:
        scorer = scorer.with_embeddings(GateGradients.of(embeddings, fold_in, arrays))
    edges = mean_edges(data, triples=is_kgin, users_to_items=not is_kgin)
    if not is_kgin:
        return ExplainedModel(
            data, scorer, PathFinder(edges, data.n_nodes), False, arrays["depths"]
        )

    relations, keys, logits = (weights[name] for name in _KGIN_WEIGHTS)
    lengths = np.linalg.norm(relations, axis=1)
    scales = np.append(lengths / lengths.mean(), 1)[edges.etypes]  # as ``KGIN.edge_strengths``
    finder = PathFinder(edges._replace(strengths=edges.strengths * scales), data.n_nodes)
    attention = softmax(logits, axis=1).reshape(len(logits), 2, -1).sum(1)
    return ExplainedModel(
        data, scorer, finder, True, arrays["depths"], lambda user: (softmax(keys @ user), attention)
    )
