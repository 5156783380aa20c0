"""Each user's best items by several models, with the features that the ranker reads."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.histories import excluded_items
from kgrec_dpao.scoring.ranking import top_k
from kgrec_dpao.scoring.signals import Features, Pairs, Signals

BLEND = "blend"  # the first stage's own scores
_FROM_THE_BLEND, _FROM_EACH_MODEL = 60, 25


class Candidates(NamedTuple):
    """The candidates of some users."""

    pairs: Pairs
    features: dict[str, np.ndarray]  # by name, with an entry per pair

    @property
    def priors(self) -> np.ndarray:
        """Scores in the first stage's order. The second stage learns corrections to them."""
        return -0.5 * np.log(2 + self.features[f"{BLEND}.rank"])

    def matrix(self, names: list[str]) -> np.ndarray:
        """(pairs, names). A feature that the histories cannot give, for lack of times, is zero."""
        zeros = np.zeros(len(self.pairs.items))
        return np.stack([self.features.get(name, zeros) for name in names], 1, dtype=np.float32)


def nominated(
    scores: Mapping[str, np.ndarray], histories: Events, signals: Signals, repeats: bool
) -> Candidates:
    """``scores`` are each model's and the ``BLEND``'s for ``histories``, and are overwritten."""
    seen, best = excluded_items(histories, repeats).nonzero(), []
    scales = {name: (x.mean(1, keepdims=True), deviations(x)) for name, x in scores.items()}
    for name, values in scores.items():
        values[seen] = -np.inf
        count = _FROM_THE_BLEND if name == BLEND else _FROM_EACH_MODEL
        best.append(top_k(values, min(count, histories.n_items))[1])
    items = np.sort(np.hstack(best), axis=1)
    is_kept = np.isfinite(np.take_along_axis(scores[BLEND], items, axis=1))
    is_kept[:, 1:] &= items[:, 1:] != items[:, :-1]

    pairs = Pairs(is_kept.nonzero()[0], items[is_kept])
    features = dict(signals.features(histories, pairs))
    for name, (mean, deviation) in scales.items():
        standardised = (np.take_along_axis(scores[name], items, axis=1) - mean) / deviation
        features.update(_score_features(name, standardised, is_kept))
    return Candidates(pairs, features)


def deviations(scores: np.ndarray) -> np.ndarray:
    """(rows, 1): each row's standard deviation, kept above zero. It copies nothing."""
    squares = np.vecdot(scores, scores) / scores.shape[1]
    return np.sqrt((squares - scores.mean(1) ** 2).clip(min=1e-20))[:, None]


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
