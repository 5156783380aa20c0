"""The first of two stages: each user's best items by several models, with their features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.blend import BlendScorer, deviations
from kgrec_dpao.scoring.histories import excluded_items
from kgrec_dpao.scoring.ranking import top_k
from kgrec_dpao.scoring.signals import Features, ItemContent, Pairs, Signals

BLEND = "blend"
_FROM_THE_BLEND, _FROM_EACH_MODEL = 60, 25


class Candidates(NamedTuple):
    """The candidates of some users."""

    pairs: Pairs
    features: dict[str, np.ndarray]  # by name, with an entry per pair
    blend_scores: np.ndarray  # (users, all items)

    @property
    def priors(self) -> np.ndarray:
        """Scores in the blend's order. The second stage learns corrections to them."""
        return -0.5 * np.log(2 + self.features[f"{BLEND}.rank"])

    def matrix(self, names: list[str]) -> np.ndarray:
        """(pairs, names). A feature that the histories cannot give, for lack of times, is zero."""
        zeros = np.zeros(len(self.pairs.items))
        return np.stack([self.features.get(name, zeros) for name in names], 1, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class FirstStage:
    """The blend, its two parts and some cheap models each nominate their best items."""

    blend: BlendScorer
    others: Mapping[str, Scorer]  # by the name of their signal; each scores histories
    content: ItemContent
    repeats: bool  # whether a user's past items are candidates

    @property
    def known(self) -> Events:
        """The histories that the models were fitted on."""
        return self.blend.linear.histories

    @property
    def n_items(self) -> int:
        return len(self.blend.graph.items)

    def for_users(self, users: np.ndarray) -> Candidates:
        return self.candidates(self.known.of_users(users), lambda scorer: scorer.score(users))

    def candidates(self, histories: Events, score: Callable[[Scorer], np.ndarray]) -> Candidates:
        """``score`` gives one model's scores for the users of ``histories``."""
        models = {"closed_form": self.blend.linear, "graph": self.blend.graph, **self.others}
        scores = {name: self._padded(score(model)) for name, model in models.items()}
        histories = histories.resized(histories.n_users, self.n_items)
        blended = self.blend.combine(scores["closed_form"], scores["graph"], histories.sizes)
        scores[BLEND] = blended.copy()

        seen, nominated = excluded_items(histories, self.repeats).nonzero(), []
        scales = {name: (x.mean(1, keepdims=True), deviations(x)) for name, x in scores.items()}
        for name, values in scores.items():
            values[seen] = -np.inf
            count = _FROM_THE_BLEND if name == BLEND else _FROM_EACH_MODEL
            nominated.append(top_k(values, min(count, self.n_items))[1])
        items = np.sort(np.hstack(nominated), axis=1)
        is_kept = np.isfinite(np.take_along_axis(scores[BLEND], items, axis=1))
        is_kept[:, 1:] &= items[:, 1:] != items[:, :-1]

        pairs = Pairs(is_kept.nonzero()[0], items[is_kept])
        features = dict(self._signals.features(histories, pairs))
        for name, (mean, deviation) in scales.items():
            standardised = (np.take_along_axis(scores[name], items, axis=1) - mean) / deviation
            features.update(_score_features(name, standardised, is_kept))
        return Candidates(pairs, features, blended)

    def _padded(self, scores: np.ndarray) -> np.ndarray:
        """Items that were added after training score zero in the models that do not know them."""
        missing = self.n_items - scores.shape[1]
        return np.pad(scores, ((0, 0), (0, missing))) if missing else scores

    @cached_property
    def _signals(self) -> Signals:
        return Signals(self.known.resized(self.known.n_users, self.n_items), self.content)


def _score_features(name: str, scores: np.ndarray, is_kept: np.ndarray) -> Features:
    """A model's score of each candidate, its rank among them, and its gap to the best."""
    scores = np.where(is_kept, scores, -np.finfo(np.float32).max / 2)
    yield f"{name}.score", scores[is_kept]
    yield f"{name}.rank", ranks(scores)[is_kept]
    yield f"{name}.gap", (scores.max(1, keepdims=True) - scores)[is_kept]


def ranks(scores: np.ndarray) -> np.ndarray:
    """``scipy.stats.rankdata(-scores, "min", axis=1)``, whose import slows a server's start."""
    order = np.argsort(-scores, axis=1)
    descending = np.take_along_axis(scores, order, axis=1)
    places = np.ones(scores.shape, dtype=np.int64)
    places[:, 1:] = np.arange(2, scores.shape[1] + 1) * (descending[:, 1:] != descending[:, :-1])
    found = np.empty_like(places)
    np.put_along_axis(found, order, np.maximum.accumulate(places, axis=1), axis=1)
    return found
