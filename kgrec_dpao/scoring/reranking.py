"""The second of two stages: gradient-boosted trees reorder the first stage's candidates."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, Attribution, Query, Scorer, ScoresHistories, prefixed
from kgrec_dpao.scoring.candidates import BLEND, Candidates, FirstStage
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.signals import ItemContent


@runtime_checkable
class WeighsSignals(Protocol):
    """Splits a score into the contributions of named signals."""

    def signals(self, query: Query, item: int) -> dict[str, float]:
        """How far each signal moves the item from the user's average candidate, if it is one."""


@runtime_checkable
class ReadsContent(Protocol):
    """Holds the items' content, which must be replaced when items are added."""

    def with_content(self, content: ItemContent) -> Scorer: ...


@runtime_checkable
class SkipsSeen(Protocol):
    """Ranks a user's own items last unless it is told that they may be listed."""

    @property
    def with_seen_items(self) -> Scorer: ...


def with_seen_items(scorer: Scorer) -> Scorer:
    """The scorer for lists that may hold a user's own items."""
    return scorer.with_seen_items if isinstance(scorer, SkipsSeen) else scorer


@dataclass(frozen=True, eq=False)
class RerankingScorer(Scorer):
    """Candidates come first, in the trees' order. All other items follow in the blend's.

    Every item thus has a score, so a filter that excludes all candidates still gives a list.
    """

    kind = "reranking"
    first_stage: FirstStage
    trees: str  # in LightGBM's text format

    def score(self, users: np.ndarray) -> np.ndarray:
        return self._reranked(self.first_stage.for_users(users))

    def score_histories(self, histories: Events) -> np.ndarray:
        def score(scorer: Scorer) -> np.ndarray:
            assert isinstance(scorer, ScoresHistories)
            return scorer.score_histories(histories)

        return self._reranked(self.first_stage.candidates(histories, score))

    def signals(self, query: Query, item: int) -> dict[str, float]:
        """From the trees' SHAP values. The blend's also holds the order that they correct."""
        candidates = self.first_stage.candidates(query.history, query.scores_by)
        if item not in candidates.pairs.items:
            return {}
        names, totals = self._booster.feature_name(), defaultdict[str, float](float)
        values = self._booster.predict(candidates.matrix(names), pred_contrib=True)
        values[:, -1] = candidates.priors  # in place of the constant
        [own] = values[candidates.pairs.items == item] - values.mean(0)
        for name, value in zip([*names, BLEND], own.tolist(), strict=True):
            totals[name.partition(".")[0]] += value
        return {name: value for name, value in totals.items() if abs(value) > 1e-9}

    def similarities(self, item: int) -> np.ndarray:
        return self.first_stage.blend.similarities(item)

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        return self.first_stage.blend.attribute(query, item)

    def embeddings(self) -> EmbeddingScorer:
        return self.first_stage.blend.embeddings()

    def with_embeddings(self, embeddings: EmbeddingScorer) -> Self:
        blend = self.first_stage.blend.with_embeddings(embeddings)
        return replace(self, first_stage=replace(self.first_stage, blend=blend))

    def with_content(self, content: ItemContent) -> Self:
        return replace(self, first_stage=replace(self.first_stage, content=content))

    @cached_property
    def with_seen_items(self) -> Self:
        if self.first_stage.repeats:
            return self
        return replace(self, first_stage=replace(self.first_stage, repeats=True))

    def _reranked(self, candidates: Candidates) -> np.ndarray:
        scores = candidates.blend_scores
        if len(candidates.pairs.items) == 0:
            return scores
        features = candidates.matrix(self._booster.feature_name())
        predicted = candidates.priors + self._booster.predict(features)
        lowest = np.full(len(scores), predicted.max(), dtype=np.float32)
        np.minimum.at(lowest, candidates.pairs.users, predicted)
        scores += (lowest - 1 - scores.max(1))[:, None]
        scores[candidates.pairs] = predicted
        return scores

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.trees)

    def to_arrays(self) -> Arrays:
        first = self.first_stage
        arrays = {
            "trees": np.frombuffer(self.trees.encode(), dtype=np.uint8),
            "repeats": np.array(first.repeats),
            "others": np.array([(name, x.kind) for name, x in first.others.items()], dtype=str),
            **prefixed("blend.", first.blend.to_arrays()),
            **prefixed("content.", first.content.to_arrays()),
        }
        for name, scorer in first.others.items():
            arrays |= prefixed(f"others.{name}.", scorer.to_arrays())
        return arrays
