"""Approximate nearest neighbours: lists from a small part of a very large catalogue.

FAISS's inverted file clusters the items, and a search reads only the clusters that suit the user
best. The items that it finds are then scored exactly.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from kgrec_dpao.caller import option, setting
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.embeddings import EmbeddingScorer, EncodesHistories, hop_weights_of
from kgrec_dpao.scoring.ranking import NO_ITEM, chunk_size, top_k

RECALL_CUTOFF = 10
_WANTED_RECALL, _SAMPLED_USERS, _FEWEST_PROBES = 0.95, 200, 4
_ITEMS_PER_CENTROID = 40  # that k-means reads; FAISS warns below 39


@dataclass(frozen=True, eq=False)
class ItemIndex:
    """``recall`` is the share of the exact top 10 that it finds, for a sample of the users."""

    scorer: EmbeddingScorer
    index: Any
    recall: float

    @classmethod
    def of(cls, scorer: Scorer) -> Self:
        """Searches read ever more clusters until one sample of users has the wanted recall.

        The recall is then measured on another sample.
        """
        if not isinstance(scorer, EmbeddingScorer):
            raise UsageError(
                "An approximate index needs scores that are dot products; serve a model such as "
                f"kgin, lightgcn or als, or leave out {option('approximate', True)}."
            )
        if hop_weights_of(scorer):
            raise UsageError(
                "An approximate index needs scores that are dot products, and this run adds DPAO's "
                "paths to them; serve it exactly, or train with "
                f"{setting('layer_weights', 'plain')}."
            )
        order = np.random.default_rng(0).permutation(len(scorer.users))[: 2 * _SAMPLED_USERS]
        users = _queries(scorer, scorer.users[order])
        items = scorer.items
        items = np.column_stack([items, scorer.priors.items]) if scorer.priors else items
        index, k = _inverted_file(items), min(RECALL_CUTOFF, len(items))
        chunks = np.array_split(users, -(-len(users) // chunk_size(len(items))))
        lowest = np.concatenate([top_k(chunk @ items.T, k)[0][:, -1:] for chunk in chunks])

        def recall(rows: slice) -> float:
            # By score, since items that tie are equally right.
            return float((index.search(users[rows], k)[0] >= lowest[rows] - 1e-5).mean())

        index.nprobe = min(_FEWEST_PROBES, index.nlist)
        while index.nprobe < index.nlist and recall(np.s_[::2]) < _WANTED_RECALL:
            index.nprobe = min(index.nprobe * 3 // 2, index.nlist)
        return cls(scorer, index, recall(np.s_[1::2] if len(users) > 1 else np.s_[:]))

    @property
    def searched_share(self) -> float:
        """Of the clusters."""
        return self.index.nprobe / self.index.nlist

    def lists(
        self, users: np.ndarray, histories: Events | None, excluded: sparse.csr_array, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The items and scores of known users' lists. One that runs out ends in ``NO_ITEM``.

        ``histories``, if given, are these users' own, and ``excluded`` has a row for each of them.
        """
        scorer, priors = self.scorer, self.scorer.priors
        if histories is not None and isinstance(scorer, EncodesHistories):
            vectors = scorer.encode(histories)
        else:
            vectors, histories = scorer.users[users], None
        personal = sparse.csr_array((len(users), len(scorer.items)), dtype=np.float32)
        if priors and priors.is_personal:
            own = priors.histories.of_users(users) if histories is None else histories
            personal = priors.personal_terms(own)

        items = np.full((len(users), k), NO_ITEM)
        scores = np.full((len(users), k), -np.inf, dtype=np.float32)
        queries = _queries(scorer, vectors)
        for row, (first, end) in enumerate(pairwise(personal.indptr)):
            left_out = excluded.indices[excluded.indptr[row] : excluded.indptr[row + 1]]
            past = personal.indices[first:end]  # whose scores the index does not know
            found = self.index.search(queries[[row]], int(k + len(left_out) + len(past)))[1][0]
            candidates = np.union1d(found[found >= 0], past)
            exact = scorer.items[candidates] @ vectors[row]
            exact += priors.items[candidates] if priors else 0
            exact[np.searchsorted(candidates, past)] += personal.data[first:end]
            allowed = np.flatnonzero(~np.isin(candidates, left_out))
            best = allowed[np.argsort(-exact[allowed], kind="stable")[:k]]
            items[row, : len(best)], scores[row, : len(best)] = candidates[best], exact[best]
        return items, scores


def _queries(scorer: EmbeddingScorer, vectors: np.ndarray) -> np.ndarray:
    return np.pad(vectors, ((0, 0), (0, 1)), constant_values=1) if scorer.priors else vectors


def _inverted_file(items: np.ndarray) -> Any:
    try:
        import faiss
    except ImportError as error:
        raise UsageError(
            f"{option('approximate', True)} needs FAISS: pip install '.[index]' in the checkout."
        ) from error

    width = items.shape[1]
    n_clusters = max(min(int(2 * len(items) ** 0.5), len(items) // _ITEMS_PER_CENTROID), 1)
    index: Any = faiss.index_factory(width, f"IVF{n_clusters},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = _ITEMS_PER_CENTROID, 1
    index.train(items)
    index.add(items)
    return index
