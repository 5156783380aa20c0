"""Features from inside the two kinds of model, which their scores hide.

A score adds up a whole history, so it cannot tell one strong link from many weak ones. And each
model is asked about the other's favourites as if the user had them, so that they teach each other
(after SaD, arXiv:2601.09286, which fits both again on such items).
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.blend import CLOSED_FORM, GRAPH, WALKS
from kgrec_dpao.scoring.candidates import Candidates
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.linear import SparseItemScorer
from kgrec_dpao.scoring.rhythms import Features
from kgrec_dpao.scoring.signals import Pairs
from kgrec_dpao.scoring.user_layers import unit
from kgrec_dpao.scoring.weighted import WeightedScorer

MARKS = (f"{WALKS}.strongest", f"{GRAPH}.nearest")  # a ranker that reads any of these has one
_LATEST_EVENTS, _FAVOURITES, _HALF_RANK = 50, 20, 5


def second_opinions(
    parts: Mapping[str, Scorer], histories: Events, candidates: Candidates
) -> Features:
    had, pairs = histories.where(histories.ages() < _LATEST_EVENTS).binary, candidates.pairs
    walks, graph = parts.get(WALKS), parts.get(GRAPH)
    walks = walks.inner if isinstance(walks, WeightedScorer) else walks

    def favour(name: str) -> np.ndarray:
        ranks = candidates.features[f"{name}.rank"]
        return np.exp2(-ranks / _HALF_RANK) * (ranks <= _FAVOURITES)

    if isinstance(walks, SparseItemScorer):
        links = _Links(walks.weights, pairs, had.shape)
        _, places, weights = links.leaving(Pairs(*had.nonzero()))
        strongest, counts = np.zeros(len(pairs.items)), np.bincount(places, None, len(pairs.items))
        np.maximum.at(strongest, places, weights.astype(float))
        yield f"{WALKS}.strongest", strongest
        yield f"{WALKS}.links", counts
        yield f"{WALKS}.linked_share", counts / np.diff(had.indptr).clip(min=1)[pairs.users]
        favours = favour(GRAPH if graph else CLOSED_FORM if CLOSED_FORM in parts else WALKS)
        best = np.flatnonzero(favours)
        sources, places, weights = links.leaving(Pairs(pairs.users[best], pairs.items[best]))
        taught = np.bincount(places, weights * favours[best][sources], len(pairs.items))
        yield f"{WALKS}.taught", taught
    if isinstance(graph, EmbeddingScorer):
        names = (f"{GRAPH}.{name}" for name in ("nearest", "nearest_three", "taught"))
        yield from zip(names, _cosines(graph.items, had, pairs, favour(CLOSED_FORM)), strict=True)


class _Links:
    """The entries of an item × item matrix that end at a user's candidates."""

    def __init__(self, weights: sparse.csr_array, pairs: Pairs, shape: tuple[int, int]) -> None:
        self._weights, self._places = weights, np.zeros(shape, dtype=np.int32)
        self._places[pairs] = 1 + np.arange(len(pairs.items))

    def leaving(self, sources: Pairs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each entry's place among the sources, its place among the candidates, and its weight."""
        known = np.flatnonzero(sources.items < self._weights.shape[0])
        rows = self._weights[sources.items[known]]
        starts = (sources.users[known] * self._places.shape[1]).repeat(np.diff(rows.indptr))
        entries = np.flatnonzero(places := self._places.take(starts + rows.indices))
        owners = known[rows.indptr.searchsorted(entries, side="right") - 1]
        return owners, places[entries] - 1, rows.data[entries]


def _cosines(
    vectors: np.ndarray, had: sparse.csr_array, pairs: Pairs, favours: np.ndarray
) -> np.ndarray:
    """With the nearest past item, with the nearest three, and with the other favourites."""
    candidates, past = (unit(vectors[items]) for items in (pairs.items, had.indices))
    found = np.zeros((3, len(candidates)), dtype=np.float32)
    ends = pairs.users.searchsorted(np.arange(had.shape[0] + 1)).tolist()
    for own, theirs in zip(pairwise(ends), pairwise(had.indptr.tolist()), strict=True):
        rows = slice(*own)
        found[2, rows] = candidates[rows] @ (favours[rows] @ candidates[rows]) - favours[rows]
        if theirs[1] > theirs[0]:
            nearest = np.sort(candidates[rows] @ past[slice(*theirs)].T)[:, -3:]
            found[:2, rows] = nearest[:, -1], nearest.mean(axis=1)
    return found
