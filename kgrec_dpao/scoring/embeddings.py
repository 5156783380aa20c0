"""Scores that are dot products of a user's and an item's embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self, runtime_checkable

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, ArrayScorer, Attribution, Query, Scorer


@dataclass(frozen=True, eq=False)
class EmbeddingScorer(ArrayScorer):
    """The dot product of a user's and an item's embeddings."""

    kind = "embeddings"
    users: np.ndarray
    items: np.ndarray

    def score(self, users: np.ndarray) -> np.ndarray:
        return self.score_vectors(self.users[users])

    def score_vectors(self, users: np.ndarray) -> np.ndarray:
        """The scores of users who have these vectors."""
        return users @ self.items.T

    def with_items(self, vectors: np.ndarray, layers: Sequence[np.ndarray]) -> Self:
        """A copy that also scores new items, given their pooled vectors and their layers."""
        return replace(self, items=np.vstack([self.items, vectors]))

    def similarities(self, item: int) -> np.ndarray:
        return cosines(self.items, item)

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        return [attribution_by_similarity(self.similarities(item), query)]

    def embeddings(self) -> Self:
        return self

    def with_embeddings(self, embeddings: "EmbeddingScorer") -> "EmbeddingScorer":
        return embeddings

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.users).all() and np.isfinite(self.items).all())

    def to_arrays(self) -> Arrays:
        return {"users": self.users, "items": self.items}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        return cls(arrays["users"], arrays["items"])


@runtime_checkable
class HasEmbeddings(Protocol):
    """Is made of embeddings, wholly or in part."""

    def embeddings(self) -> EmbeddingScorer:
        """The part whose scores are dot products."""

    def with_embeddings(self, embeddings: EmbeddingScorer) -> Scorer:
        """A copy with that part replaced. Further rows of item embeddings add new items."""


def cosines(vectors: np.ndarray, row: int) -> np.ndarray:
    """The cosine between each of ``vectors`` and the one in ``row``."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-12)
    return vectors @ (vectors[row] / norms[row]) / norms


def attribution_by_similarity(similarities: np.ndarray, query: Query) -> Attribution:
    """For a model that does not weigh edges: each of the user's items counts by its similarity."""
    is_item = (query.sources >= 0) & (query.sources < len(similarities))
    values = np.where(is_item, similarities.take(query.sources, mode="clip"), 0)
    meaning = "the similarities of the model's item embeddings, as it does not weigh edges"
    return Attribution(values, meaning, "model")
