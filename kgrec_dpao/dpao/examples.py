"""What the heads are fitted to: validation users' items, each among a sample of its rivals."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.ops.ranking import sparse_times_dense
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.hop_weights import folds_of
from kgrec_dpao.scoring.paths import Paths, Terms
from kgrec_dpao.scoring.products import using_product
from kgrec_dpao.scoring.ranking import chunk_size
from kgrec_dpao.training.clock import Deadline

_ITEMS, _MOST_WANTED = 256, 80  # of a user
_RULED_OUT = -1e4


class Examples(NamedTuple):
    """A row for each user."""

    terms: Tensor  # (users, sampled items, TERMS)
    items: Tensor
    offsets: Tensor  # the log of how many items each stands for
    is_wanted: Tensor
    states: Tensor
    folds: Tensor

    @classmethod
    def of(
        cls,
        paths: Paths,
        scorer: EmbeddingScorer,
        temperature: float,
        valid: HeldOut,
        ranked: np.ndarray,
        deadline: Deadline,
    ) -> Self:
        """As many of ``valid``'s users as there is time for. Only ``ranked`` items are rivals."""
        rng, parts = np.random.default_rng(0), list[tuple[np.ndarray, ...]]()
        users, step = rng.permutation(valid.users), min(chunk_size(len(ranked)), 512)
        for some in np.split(users, range(step, len(users), step)):
            if parts and deadline.remaining <= 0:
                break
            histories = paths.known.of_users(some)
            layers = scorer.users[some] @ scorer.items.T / np.float32(temperature)
            with using_product(sparse_times_dense):
                terms = paths.terms(histories, layers)
            chances = _chances(terms, paths) * ranked
            chances[valid.seen[some].nonzero()] = 0
            rows, wanted = valid.relevant[some].nonzero()
            items, *rest = _sampled(chances, rows, wanted, rng)
            parts.append((terms.at(items), items, *rest, terms.states, folds_of(histories)))
        return cls(*(torch.from_numpy(np.concatenate(x)) for x in zip(*parts, strict=True)))

    def take(self, rows: Tensor) -> Self:
        return type(self)(*(column[rows] for column in self))


def _chances(terms: Terms, paths: Paths) -> np.ndarray:
    """Whatever any term could put at the top of a list is likely to be sampled."""
    degrees, edges = paths.known_habits[1][:, 0], terms.edges
    chances = (degrees / degrees.sum() + 0.5 / len(degrees)).astype(np.float32)
    for values in terms.far.values():
        shares = np.exp(values - values.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        chances = np.add(shares, chances, out=shares)
    own = np.exp(edges.term("count") + edges.term("recent_visits") + edges.term("last_viewed"))
    chances[edges.users, edges.items] += 3 * own / np.bincount(edges.users, own)[edges.users]
    return chances


def _sampled(
    chances: np.ndarray, users: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The items of ``Examples``, their offsets, and which are wanted.

    This is priority sampling (Duffield et al., JACM 2007), so sums over a row are unbiased.
    """
    priorities = chances / (1 - rng.random(chances.shape, dtype=np.float32))
    order = np.lexsort((rng.random(len(users)), users))
    is_taken = np.arange(len(users)) - np.searchsorted(users, users) < _MOST_WANTED
    priorities[users[is_taken], wanted[order][is_taken]] = np.inf
    if chances.shape[1] <= _ITEMS:
        items, threshold = (
            np.tile(np.arange(chances.shape[1]), (len(chances), 1)),
            np.zeros(1, np.float32),
        )
    else:
        best = np.argpartition(priorities, -_ITEMS - 1, axis=1)[:, -_ITEMS - 1 :]
        items, threshold = best[:, 1:].copy(), np.take_along_axis(priorities, best[:, :1], axis=1)
    own = np.take_along_axis(chances, items, axis=1)
    is_wanted = np.take_along_axis(priorities, items, axis=1) == np.inf
    offsets = np.where(own > 0, np.log((threshold / own.clip(min=1e-20)).clip(min=1)), _RULED_OUT)
    return items, np.where(is_wanted, 0, offsets).astype(np.float32), is_wanted
