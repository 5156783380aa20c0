"""Scores that are dot products of a user's and an item's embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self, runtime_checkable

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import (
    Arrays,
    ArrayScorer,
    Attribution,
    Query,
    Scorer,
    prefixed,
    unprefixed,
)
from kgrec_dpao.scoring.hop_weights import HopWeights
from kgrec_dpao.scoring.priors import Priors
from kgrec_dpao.scoring.products import times_dense


@dataclass(frozen=True, eq=False)
class EmbeddingScorer(ArrayScorer):
    """The dot product of a user's and an item's embeddings, plus any priors."""

    kind = "embeddings"
    users: np.ndarray
    items: np.ndarray
    priors: Priors | None = field(default=None, kw_only=True)

    def score(self, users: np.ndarray) -> np.ndarray:
        priors = self.priors
        histories = priors.histories.of_users(users) if priors and priors.is_personal else None
        return self.score_vectors(self.users[users], histories)

    def score_vectors(self, users: np.ndarray, histories: Events | None = None) -> np.ndarray:
        """The scores of users who have these vectors and these histories."""
        scores = times_dense(users, self.items.T)
        return self.priors.add_to(scores, histories) if self.priors else scores

    def with_items(self, vectors: np.ndarray, layers: Sequence[np.ndarray]) -> Self:
        """A copy that also scores new items, given their pooled vectors and their layers."""
        priors = self.priors.with_new_items(len(vectors)) if self.priors else None
        return replace(self, items=np.vstack([self.items, vectors]), priors=priors)

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """The users' and the items' vectors, with a last column for the items' prior, if any."""
        if self.priors is None:
            return self.users, self.items
        ones = np.ones(len(self.users), dtype=self.users.dtype)
        return np.column_stack([self.users, ones]), np.column_stack([self.items, self.priors.items])

    def similarities(self, item: int) -> np.ndarray:
        return cosines(self.items, item)

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        found = self.attribute_vectors(query, item)
        if not (hops := hop_weights_of(self)):
            return found
        [of_layers] = found
        return [hops.attribute(query, item, of_layers)]

    def attribute_vectors(self, query: Query, item: int) -> list[Attribution]:
        """Of the dot product alone."""
        return [attribution_by_similarity(self.similarities(item), query)]

    def embeddings(self) -> Self:
        return self

    def with_embeddings(self, embeddings: "EmbeddingScorer") -> "EmbeddingScorer":
        return embeddings

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.users).all() and np.isfinite(self.items).all())

    def to_arrays(self) -> Arrays:
        priors = prefixed("priors.", self.priors.to_arrays()) if self.priors else {}
        return {"users": self.users, "items": self.items, **priors}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        stored = unprefixed("priors.", arrays)
        priors = Priors.from_arrays(stored, histories) if stored else None
        return cls(arrays["users"], arrays["items"], priors=priors)


@runtime_checkable
class HasEmbeddings(Protocol):
    """Is made of embeddings, wholly or in part."""

    def embeddings(self) -> EmbeddingScorer:
        """The part whose scores are dot products."""

    def with_embeddings(self, embeddings: EmbeddingScorer) -> Scorer:
        """A copy with that part replaced. Further rows of item embeddings add new items."""


@runtime_checkable
class EncodesHistories(Protocol):
    """Scores a known user by a vector that follows their latest events."""

    def encode(self, histories: Events) -> np.ndarray:
        """A vector for each of the histories' users."""


def hop_weights_of(scorer: object) -> HopWeights | None:
    priors = scorer.embeddings().priors if isinstance(scorer, HasEmbeddings) else None
    return priors.hops if priors else None


def with_hop_weights(scorer: Scorer, hops: HopWeights, histories: Events | None = None) -> Scorer:
    """A scorer that has hop weights, with others, and reading known users from ``histories``."""
    assert isinstance(scorer, HasEmbeddings)
    own = scorer.embeddings()
    assert own.priors
    histories = own.priors.histories if histories is None else histories
    return scorer.with_embeddings(
        replace(own, priors=replace(own.priors, hops=hops, histories=histories))
    )


def out_of_fold(scorer: Scorer) -> Scorer:
    """For whatever is measured or fitted on validation: no user meets heads that saw them."""
    hops = hop_weights_of(scorer)
    if hops is None or hops.out_of_fold:
        return scorer
    return with_hop_weights(scorer, replace(hops, out_of_fold=True))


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
