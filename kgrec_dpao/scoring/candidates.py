"""Each user's best items by several models, with the features that the ranker reads."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.histories import is_excluded
from kgrec_dpao.scoring.ranking import top_k
from kgrec_dpao.scoring.signals import Features, Pairs, Signals

BLEND = "blend"  # the first stage's own scores
_FROM_THE_BLEND, _FROM_EACH_MODEL = 60, 25


class Nomination(NamedTuple):
    # Scores within so many standard deviations share a rank, since rounding varies with the batch.
    tie: float = 1e-5
    new_items: int = 12  # each model's further ones, where a user's past items crowd them out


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
        return np.array([self.features.get(name, zeros) for name in names], dtype=np.float32).T


def nominated(
    scores: Mapping[str, np.ndarray],
    histories: Events,
    signals: Signals,
    repeats: bool,
    nomination: Nomination,
) -> Candidates:
    """``scores`` are each model's and the ``BLEND``'s for ``histories``, and are overwritten."""
    marks, best = is_excluded(histories, repeats), []
    seen = histories.users[marks], histories.items[marks]
    means = np.stack([values.mean(1, keepdims=True) for values in scores.values()])
    spreads = np.stack([*map(deviations, scores.values(), means)])
    for name, values in scores.items():
        values[seen] = -np.inf
        count = _FROM_THE_BLEND if name == BLEND else _FROM_EACH_MODEL
        best.append(top_k(values, min(count, histories.n_items))[1])
        if repeats and nomination.new_items and name != BLEND:
            had = histories.users, histories.items
            kept, values[had] = values[had], -np.inf
            best.append(top_k(values, min(nomination.new_items, histories.n_items))[1])
            values[had] = kept
    items = np.sort(np.hstack(best), axis=1)
    own = np.stack([np.take_along_axis(values, items, axis=1) for values in scores.values()])
    is_kept = np.isfinite(own[[*scores].index(BLEND)])
    is_kept[:, 1:] &= items[:, 1:] != items[:, :-1]

    pairs = Pairs(is_kept.nonzero()[0], items[is_kept])
    features = {name: x.astype(np.float32) for name, x in signals.features(histories, pairs)}
    features.update(_score_features([*scores], (own - means) / spreads, is_kept, nomination.tie))
    return Candidates(pairs, features)


def deviations(scores: np.ndarray, means: np.ndarray | None = None) -> np.ndarray:
    """(rows, 1): each row's standard deviation, kept above zero. It copies nothing."""
    squares = np.vecdot(scores, scores)[:, None] / scores.shape[1]
    means = scores.mean(1, keepdims=True) if means is None else means
    return np.sqrt(np.maximum(squares - means**2, 1e-20))


def _score_features(
    names: list[str], scores: np.ndarray, is_kept: np.ndarray, tie: float
) -> Features:
    """Each model's score of each candidate, its rank among them, and its gap to the best."""
    scores = np.where(is_kept, scores, -np.finfo(np.float32).max / 2)
    kinds = {
        "score": scores,
        "rank": ranks(scores.reshape(-1, scores.shape[2]), tie).reshape(scores.shape),
        "gap": scores.max(2, keepdims=True) - scores,
    }
    for number, name in enumerate(names):
        yield from ((f"{name}.{kind}", values[number][is_kept]) for kind, values in kinds.items())


def ranks(scores: np.ndarray, tie: float = 0) -> np.ndarray:
    """Along each row, from 1 for the highest. Scores that tie share the best of their ranks."""
    order = np.argsort(-scores, axis=1)
    descending = np.take_along_axis(scores, order, axis=1)
    places = np.ones(scores.shape, dtype=np.int64)
    places[:, 1:] = np.arange(2, scores.shape[1] + 1) * (-np.diff(descending) > tie)
    found = np.empty_like(places)
    np.put_along_axis(found, order, np.maximum.accumulate(places, axis=1), axis=1)
    return found
