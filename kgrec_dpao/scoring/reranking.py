"""The second of two stages: gradient-boosted trees reorder the first stage's candidates."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

import numpy as np

from kgrec_dpao.errors import needing_packages
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, Attribution, HasParts, Query, Scorer, prefixed
from kgrec_dpao.scoring.blend import (
    FirstStage,
    GraphEmbeddings,
    Scoring,
    has_embeddings,
    of_histories,
)
from kgrec_dpao.scoring.candidates import BLEND, Candidates, Nomination, nominated
from kgrec_dpao.scoring.constant import ConstantScorer
from kgrec_dpao.scoring.linear import LinearScorer
from kgrec_dpao.scoring.second_opinions import MARKS, second_opinions
from kgrec_dpao.scoring.signals import ItemContent, Signals
from kgrec_dpao.scoring.trees import Forest, models_in
from kgrec_dpao.scoring.trends import BuyAgainScorer

_WITHOUT_USER_VECTORS = LinearScorer | BuyAgainScorer | ConstantScorer
_Reranking = TypeVar("_Reranking", bound="RerankingScorer")
_LONG_HISTORY = 20  # items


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
class RerankingScorer(HasParts):
    """Candidates come first, in the trees' order. All other items follow in the first stage's.

    Every item thus has a score, so a filter that excludes all candidates still gives a list.
    """

    kind = "reranking"
    first_stage: FirstStage
    content: ItemContent
    repeats: bool  # whether a user's past items are candidates
    trees: str = ""  # in LightGBM's text format
    nomination: Nomination = Nomination()  # noqa: RUF009  (a tuple; as when the trees were fitted)

    @property
    def parts(self) -> Mapping[str, Scorer]:
        return self.first_stage.parts

    def with_parts(
        self, parts: Mapping[str, Scorer], known: Events | None = None
    ) -> "RerankingScorer":
        kind = _RerankingWithEmbeddings if has_embeddings(parts) else RerankingScorer
        first_stage = self.first_stage.with_parts(parts, known)
        other = kind(first_stage, self.content, self.repeats, self.trees, self.nomination)
        is_alike = known is None and first_stage.n_items == self.first_stage.n_items
        return self._with_my_signals(other) if is_alike else other

    def score(self, users: np.ndarray) -> np.ndarray:
        return self._reranked(*self.candidates_of(users))

    def score_histories(self, histories: Events) -> np.ndarray:
        return self._reranked(*self.candidates(histories, of_histories(histories)))

    def score_some_anew(self, histories: Events, is_fitted: np.ndarray) -> np.ndarray:
        """One pass for ``score`` of the marked ``known_users`` and ``score_histories`` of the rest.

        A pass costs several times as much as one more user in it, and a server's batches have both.
        """
        known, anew = histories.known_users, np.flatnonzero(~is_fitted)
        assert known is not None

        def scoring(part: Scorer) -> np.ndarray:
            if isinstance(part, _WITHOUT_USER_VECTORS) or not is_fitted.any():
                return of_histories(histories)(part)
            fitted = part.score(known[is_fitted])
            scores = np.empty((len(known), fitted.shape[1]), dtype=fitted.dtype)
            scores[is_fitted] = fitted
            if len(anew):
                others = replace(histories.of_users(anew), known_users=known[anew])
                scores[anew] = of_histories(others)(part)
            return scores

        return self._reranked(*self.candidates(histories, scoring))

    def candidates_of(self, users: np.ndarray) -> tuple[Candidates, np.ndarray]:
        histories = self.first_stage.known.of_users(users)
        return self.candidates(histories, lambda part: part.score(users))

    def candidates(self, histories: Events, scoring: Scoring) -> tuple[Candidates, np.ndarray]:
        """The candidates for ``histories``, and the first stage's scores of all items."""
        first = self.first_stage
        scores = first.scores_of(scoring, every_part=True)
        histories = histories.resized(histories.n_users, first.n_items)
        own = first.joined(scores, histories.sizes)
        scores[BLEND] = own.copy()
        if first.lead != BLEND:  # ``own`` is that part's, and nominating overwrites it
            own = own.copy()
        found = nominated(scores, histories, self._signals, self.repeats, self.nomination)
        if self._asks_second_opinions:
            opinions = second_opinions(self.parts, histories, found)
            found.features.update({name: x.astype(np.float32) for name, x in opinions})
        return found, own

    def signals(self, query: Query, item: int) -> dict[str, float]:
        """From the trees' SHAP values. The blend's also holds the order that they correct."""
        candidates = self.candidates(query.history, query.scores_by)[0]
        if item not in candidates.pairs.items:
            return {}
        names, totals = self._forest.names, defaultdict[str, float](float)
        features = candidates.matrix(names)
        values = np.sum([x.predict(features, pred_contrib=True) for x in self._boosters], axis=0)
        values[:, -1] = candidates.priors  # in place of the constant
        [own] = values[candidates.pairs.items == item] - values.mean(0)
        for name, value in zip([*names, BLEND], own.tolist(), strict=True):
            totals[name.partition(".")[0]] += value
        return {name: value for name, value in totals.items() if abs(value) > 1e-9}

    def similarities(self, item: int) -> np.ndarray:
        return self.first_stage.similarities(item)

    def attribute(self, query: Query, item: int) -> list[Attribution]:
        return self.first_stage.attribute(query, item)

    def with_content(self, content: ItemContent) -> Self:
        return replace(self, content=content)

    @cached_property
    def with_seen_items(self) -> Self:
        return self if self.repeats else self._with_my_signals(replace(self, repeats=True))

    def _with_my_signals(self, other: _Reranking) -> _Reranking:
        """Their tables take seconds to work out, and may be as large as a model."""
        vars(other)["_signals"] = self._signals
        return other

    def _reranked(self, candidates: Candidates, scores: np.ndarray) -> np.ndarray:
        if len(candidates.pairs.items) == 0:
            return scores
        features = candidates.matrix(self._forest.names)
        predicted = candidates.priors + self._forest.predict(features)
        lowest = np.full(len(scores), predicted.max(), dtype=np.float32)
        np.minimum.at(lowest, candidates.pairs.users, predicted.astype(np.float32))
        scores += (lowest - 1 - scores.max(1))[:, None]
        scores[candidates.pairs] = predicted
        return scores

    @cached_property
    def _asks_second_opinions(self) -> bool:
        """Where people repeat long histories, those cost much, and their own counts say more."""
        if self.trees:
            return any(name in self._forest.names for name in MARKS)
        return not self.repeats or self.first_stage.known.sizes.mean() < _LONG_HISTORY

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.trees)

    @cached_property
    def _boosters(self) -> list[Any]:
        with needing_packages("Explaining the second stage"):
            import lightgbm

        return [lightgbm.Booster(model_str=text) for text in models_in(self.trees)]

    @cached_property
    def _signals(self) -> Signals:
        known, n_items = self.first_stage.known, self.first_stage.n_items
        return Signals(known.resized(known.n_users, n_items), self.content)

    def to_arrays(self) -> Arrays:
        return {
            "trees": np.frombuffer(self.trees.encode(), dtype=np.uint8),
            **{name: np.array(value) for name, value in self.nomination._asdict().items()},
            "repeats": np.array(self.repeats),
            **prefixed("content.", self.content.to_arrays()),
            **self.first_stage.to_arrays(),
        }


@dataclass(frozen=True, eq=False)
class PartlyFitted(Scorer):
    """As ``GivenHistories``, but the marked users, who have nothing new, keep their own scores."""

    scorer: RerankingScorer
    histories: Events
    is_fitted: np.ndarray

    def score(self, users: np.ndarray) -> np.ndarray:
        assert self.histories.known_users is not None
        own = replace(self.histories.of_users(users), known_users=self.histories.known_users[users])
        return self.scorer.score_some_anew(own, self.is_fitted[users])


class _RerankingWithEmbeddings(RerankingScorer, GraphEmbeddings):
    pass
