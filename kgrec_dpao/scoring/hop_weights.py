r"""How much each hop counts for a pair, as the user's agent and the item's agent choose.

.. math:: s(u, i) = \sum_k (a_k(u) + b_k(i)) \, f_k(u, i)

The terms f are those of ``paths``, and a and b are the agents' heads on each node's state.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, Attribution, Query, prefixed, unprefixed
from kgrec_dpao.scoring.paths import OWN, TERMS, Paths, Terms

Array = TypeVar("Array", bound=Any)
PREFIX = "hop_weights."  # of the heads among a run's arrays
FOLDS = 2
_FARTHEST = 6.0  # in standard deviations: a head knows nothing of states beyond
_USERS_AT_ONCE = 256
_MEANING = "what the exact paths over the same edge add"


class WeightHead(NamedTuple, Generic[Array]):
    """An agent's second head, from states to weights, on NumPy arrays or on tensors.

    With a leading axis on each array, it is several heads side by side.
    """

    hidden: Array  # (state, units)
    hidden_bias: Array
    output: Array  # (units, weights); zero where every node gets the same weight
    bias: Array

    def __call__(self, states: Array) -> Array:
        units = (states.clip(-_FARTHEST, _FARTHEST) @ self.hidden + self.hidden_bias).clip(min=0)
        return units @ self.output + self.bias


def folds_of(histories: Events) -> np.ndarray:
    """Each user's fold. It follows from their items, since users' numbers change."""
    return np.bincount(histories.users, histories.items, histories.n_users).astype(int) % FOLDS


def _weighted_sum(terms: Terms, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    scores, edges = np.tile(items[:, -1], (len(users), 1)), terms.edges
    for name, values in terms.far.items():
        weights = users[:, [TERMS.index(name)]] + items[:, TERMS.index(name)].copy()
        scores += np.multiply(weights, values, out=weights)
    weights = users[edges.users, OWN] + items[edges.items, OWN]
    scores[edges.users, edges.items] += np.vecdot(weights, edges.terms)
    return scores


@dataclass(frozen=True, eq=False)
class HopWeights:
    """Each agent has a head for each fold of the validation users, fitted without that fold.

    Lists use the mean of the heads. ``out_of_fold`` uses the one that has not seen the user.
    """

    paths: Paths
    user: WeightHead[np.ndarray]
    item: WeightHead[np.ndarray]
    temperature: float  # of the backbone: scores are on the scale of its cosines
    reads_triples: bool
    out_of_fold: bool = False

    def weigh(self, cosines: np.ndarray, histories: Events) -> np.ndarray:
        """The scores of users who have these backbone scores and these histories."""
        scores = np.asarray(cosines) / np.float32(self.temperature)
        for start in range(0, len(scores), _USERS_AT_ONCE):
            rows = scores[start : start + _USERS_AT_ONCE]
            rows[:] = self._logits(rows, histories.of_users(start + np.arange(len(rows))))
        scores *= self.temperature
        return scores

    def _logits(self, layers: np.ndarray, histories: Events) -> np.ndarray:
        terms = self.paths.terms(histories, layers)
        users, items = self.weights_of_users(terms.states), self.weights_of_items
        if not self.out_of_fold:
            return _weighted_sum(terms, users.mean(0), self._mean_of_items)
        first, second = (_weighted_sum(terms, *fold) for fold in zip(users, items, strict=True))
        return np.where(folds_of(histories)[:, None] == 0, first, second)

    def weights_of_users(self, states: np.ndarray) -> np.ndarray:
        """(folds, users, TERMS)"""
        return self.user(states)

    @cached_property
    def weights_of_items(self) -> np.ndarray:
        """(folds, items, TERMS)"""
        return self.item(self.paths.item_states)

    @cached_property
    def _mean_of_items(self) -> np.ndarray:
        return self.weights_of_items.mean(0)

    def attribute(self, query: Query, item: int, of_layers: Attribution) -> Attribution:
        """The backbone's attribution at its weight, plus what the other terms add."""
        history, ones = query.history, np.ones((1, self.paths.known.n_items), np.float32)
        terms = self.paths.terms(history, ones)
        weights = self.weights_of_users(terms.states).mean(0)[0] + self._mean_of_items[item]
        added = weights * terms.at(np.array([[item]]))[0, 0]
        by_item = added[OWN].sum() * (terms.edges.items == item)
        for name, shares in self.paths.shares(terms.edges, item):
            by_item = by_item + added[TERMS.index(name)] * shares
        values = dict(zip(terms.edges.items.tolist(), self.temperature * by_item, strict=True))
        by_source = np.array([values.get(source, 0.0) for source in query.sources.tolist()])
        return of_layers._replace(
            values=added[0] * of_layers.values + by_source,
            meaning=f"{of_layers.meaning}, plus {_MEANING}",
        )

    def by_node(self) -> dict[str, np.ndarray]:
        """For each known user and then each item, its weights with an average partner.

        ``own`` is what a typical edge of the user's own adds to a logit.
        """
        sums = self.paths.known_habits
        sides = self.weights_of_users(self.paths.user_states).mean(0), self._mean_of_items
        means = [np.average(x, axis=0, weights=s[:, 0]) for x, s in zip(sides, sums, strict=True)]
        table = np.vstack([sides[0] + means[1], sides[1] + means[0]])
        typical = sums[0][:, 2:].sum(0) / sums[0][:, 0].sum()
        names = ["layers", "users", *["entities"] * bool(self.paths.links.nnz)]
        return {"own": table[:, OWN] @ typical} | {n: table[:, TERMS.index(n)] for n in names}

    def heads(self) -> Arrays:
        """All that was fitted. It has no row for any node."""
        return {
            **prefixed("user.", self.user._asdict()),
            **prefixed("item.", self.item._asdict()),
            "form": np.array([self.temperature, self.reads_triples, self.paths.own_apart]),
        }

    def to_arrays(self) -> Arrays:
        links = self.paths.links
        return {**self.heads(), "links": np.array(links.nonzero()), "shape": np.array(links.shape)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        ones, ends = np.ones(arrays["links"].shape[1], np.float32), tuple(arrays["links"])
        return cls.from_heads(
            arrays, histories, sparse.csr_array((ones, ends), tuple(arrays["shape"]))
        )

    @classmethod
    def from_heads(cls, heads: Arrays, known: Events, links: sparse.csr_array) -> Self:
        """The ``heads`` on any graph, such as one that has changed since they were fitted."""
        temperature, reads_triples, own_apart = heads["form"].tolist()
        links = links if reads_triples else sparse.csr_array(links.shape)
        paths = Paths(known.resized(known.n_users, links.shape[0]), links, bool(own_apart))
        user, item = (WeightHead(**unprefixed(f"{side}.", heads)) for side in ("user", "item"))
        return cls(paths, user, item, temperature, bool(reads_triples))
