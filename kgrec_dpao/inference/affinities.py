"""What the log and the catalogue say of items together, for the lists that no model is trained for.

Nothing is fitted or stored, so these serve every model and follow every update. The weights for
complements, carts and audiences were chosen on the validation part of Complete Journey.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.audiences import Audiences
from kgrec_dpao.inference.diversity import ItemSimilarity, cosines
from kgrec_dpao.scoring.base import FindsSimilar, Scorer
from kgrec_dpao.scoring.constant import ConstantScorer
from kgrec_dpao.scoring.ranking import top_k
from kgrec_dpao.scoring.trends import BuyAgainScorer

_HALF_LIFE = 60  # of a purchase: in days, or in events where the log has only an order
_SHRINKAGE = 20  # baskets added to each item's, so that one chance meeting counts for little
# A complement's least lift. With less than all of chance taken off, it is likelier to be wanted.
_LIFT, _CHANCE_WEIGHT = 1.05, 0.75
_RANKS_READ, _RANK_OFFSET, _MODEL_WEIGHT = 1000, 10, 0.3
_KIND_WEIGHT, _BEHAVIOUR_WEIGHT = 0.5, 0.25  # in a substitute's score, beside 1 for its attributes
_ATTRIBUTE_WEIGHT, _OWN_WEIGHT = 0.25, 30  # in an audience's, beside 1 for shared buyers
_TINY = 1e-12


class Affinities:
    """A method that takes items gives a row of scores for each."""

    def __init__(
        self, ckg: CKG, scorer: Scorer, audiences: Audiences, content: ItemSimilarity
    ) -> None:
        self._ckg, self._scorer, self._audiences, self._content = ckg, scorer, audiences, content

    def complements(self, items: np.ndarray) -> np.ndarray:
        """The baskets shared with each item, less most of those that chance would give.

        An item that is there no more often than by chance is no complement, however well it
        sells. A large basket counts for less, as its items have less to do with each other.
        """
        counts = (self.baskets_of[items] * self._basket_weights).tocsr() @ self._baskets
        counts, rows, overall = counts.toarray(), np.arange(len(items)), self._company
        counts[rows, items] = 0
        # The first allows for an item that comes in large baskets, and the second for a staple,
        # which no basket holds more than once.
        places = counts.sum(axis=1) / (overall.sum() - overall[items]).clip(min=_TINY)
        shares = self._weighted_sales[items] / self._basket_weights.sum()
        chance = np.maximum(np.outer(places, overall), np.outer(shares, self._weighted_sales))
        return self._or_trending((counts - _CHANCE_WEIGHT * chance) * (counts > _LIFT * chance))

    def completions(self, cart: np.ndarray) -> np.ndarray:
        """(items,): the votes of the baskets that resemble the cart, above all in rare items."""
        overlaps = (self._sales[cart] + 5) ** -0.5 @ self.baskets_of[cart]
        like = np.flatnonzero(overlaps)
        votes = (overlaps[like] ** 2 * self._basket_weights[like]) @ self._baskets[like]
        votes[cart] = 0
        return self._or_trending(votes / (self._sales + _SHRINKAGE) ** 0.25)

    def personal(self, completions: np.ndarray, scores: np.ndarray, own: Events) -> np.ndarray:
        """The cart's votes, times each customer's habits and the model's opinion.

        That is read from the ranks of its ``scores``, whose scale differs from model to model.
        """
        depth = min(_RANKS_READ, scores.shape[1])
        ranks = np.full(scores.shape, depth, dtype=np.float32)
        np.put_along_axis(ranks, top_k(scores, depth)[1], np.arange(depth), axis=1)
        opinion = np.sqrt(_RANK_OFFSET / (_RANK_OFFSET + ranks))
        habits = _scaled((self.habits(own) - 1).clip(min=0))
        fit = _scaled(completions.clip(min=0)) + 1e-3
        if self._ckg.repeats:  # habits then say most, and they already lean to best sellers
            fit = np.sqrt(fit / (self._sales + _SHRINKAGE) ** 0.25)
        return (habits + _MODEL_WEIGHT * opinion) * fit

    def habits(self, own: Events) -> np.ndarray:
        """For each user, 1 and their faded count for an item that they have had, and else 0."""
        nothing = np.zeros(len(self._ckg.items), dtype=np.float32)
        return BuyAgainScorer(self._audiences.events, _HALF_LIFE, nothing).score_histories(own)

    @property
    def model_ranks_repeats(self) -> bool:
        """Otherwise its scores say nothing of what one user will have again."""
        return self._ckg.repeats and not isinstance(self._scorer, ConstantScorer)

    def substitutes(self, items: np.ndarray, kinds: sparse.csr_array | None) -> np.ndarray:
        """Attributes and text come first, since a model finds what the same people buy.

        By rarity alone, a brand would count for more than a category, so ``kinds`` count again.
        """
        if kinds is None and not self._content.is_of_content:
            return self._behaviour(items)
        scores = self._content.to(items) + 1e-4 * _scaled(self._audiences.popular.scores)
        scores += _BEHAVIOUR_WEIGHT * _scaled(self._behaviour(items).clip(min=0))
        return scores if kinds is None else scores + _KIND_WEIGHT * cosines(kinds, items)

    def prospects(self, items: np.ndarray) -> np.ndarray:
        """(items, users): how much each user has lately bought of each item and of its like.

        A model's scores order one user's items, and cannot be compared between users.
        """
        scores = (self.purchases @ self.pointers(items).T).T
        return scores + 1e-6 * self._activity

    def pointers(self, items: np.ndarray) -> np.ndarray:
        """How far a purchase of each item speaks for these, with 1 for the average user's total."""
        parts = [(1.0, self._content.by_users(items) ** 4)]
        if self._content.is_of_content:
            parts += [(_ATTRIBUTE_WEIGHT, self._content.to(items).clip(min=0) ** 4)]
        own, total = (np.arange(len(items)), items), np.zeros_like(parts[0][1])
        for weight, part in parts:
            part[own] = 0
            total += weight * part / (part @ self._mean_purchases)[:, None].clip(min=_TINY)
        total[own] = _OWN_WEIGHT
        return total

    @cached_property
    def purchases(self) -> sparse.csr_array:
        """User × item: the root of the faded count."""
        events = self._audiences.events.with_role(TARGET)
        if not events.is_dated or events.times is None:
            return events.matrix().sqrt()
        days = (events.times - events.times.max()) / np.timedelta64(1, "D")
        return events.matrix(np.exp2(days / _HALF_LIFE) + 1e-3).sqrt()

    @cached_property
    def baskets_of(self) -> sparse.csr_array:
        """Item × basket."""
        return self._baskets.T.tocsr()

    @cached_property
    def has_baskets(self) -> bool:
        """Ratings come one at a time. All that a user has had then serves as their basket."""
        sizes, events = np.diff(self._logged_baskets.indptr), self._audiences.events
        return sizes[sizes > 1].sum() > (1 / 3 if events.baskets is None else 0.05) * sizes.sum()

    def _behaviour(self, items: np.ndarray) -> np.ndarray:
        """The model's similarities; for a model or an item without any, shared users."""
        rows = np.zeros((len(items), len(self._ckg.items)), dtype=np.float32)
        for row, item in zip(rows, items.tolist(), strict=True):
            found = None
            if isinstance(self._scorer, FindsSimilar) and item < self._audiences.histories.n_items:
                with suppress(UsageError):  # none of auto's models compares items
                    found = self._scorer.similarities(item)
            found = self._content.by_users(np.array([item]))[0] if found is None else found
            row[:], row[: len(found)], row[item] = found.min(), found, 0
        return rows

    def _or_trending(self, evidence: np.ndarray) -> np.ndarray:
        """Items without any follow with negative scores, in the order of their popularity."""
        return np.where(evidence > 0, evidence, _scaled(self._audiences.popular.scores) - 2)

    @cached_property
    def _logged_baskets(self) -> sparse.csr_array:
        return self._ckg.unsplit().baskets()

    @cached_property
    def _baskets(self) -> sparse.csr_array:
        return self._logged_baskets if self.has_baskets else self._audiences.targets

    @cached_property
    def _basket_weights(self) -> np.ndarray:
        return np.diff(self._baskets.indptr).clip(min=1).astype(np.float32) ** -0.5

    @cached_property
    def _sales(self) -> np.ndarray:
        return self._baskets.sum(axis=0)

    @cached_property
    def _weighted_sales(self) -> np.ndarray:
        return self._basket_weights @ self._baskets

    @cached_property
    def _company(self) -> np.ndarray:
        """Each item's weighted count of meetings with any other."""
        return (self._basket_weights * (np.diff(self._baskets.indptr) - 1)) @ self._baskets

    @cached_property
    def _activity(self) -> np.ndarray:
        return _scaled(self.purchases.sum(axis=1))

    @cached_property
    def _mean_purchases(self) -> np.ndarray:
        return self.purchases.mean(axis=0)


def _scaled(rows: np.ndarray) -> np.ndarray:
    return rows / np.abs(rows).max(axis=-1, keepdims=True).clip(min=_TINY)
