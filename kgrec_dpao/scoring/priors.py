"""Terms that are added to cosine scores, which cannot express how likely an item is by itself."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays, prefixed, unprefixed
from kgrec_dpao.scoring.hop_weights import HopWeights
from kgrec_dpao.scoring.trends import trend_ratios

_TREND_HALF_LIFE = 14  # days


class PriorWeights(NamedTuple):
    """What each signal adds to an item's logit, the cosine over the temperature."""

    popularity_prior: float = 0  # times log(1 + the item's number of users)
    cold_item_prior: float = 0  # for an item without users, relative to an average item
    trend_prior: float = 0  # times the log of its recent popularity over its usual one
    viewed_prior: float = 0  # for an item of which the user has only evidence events
    repeat_prior: float = 0  # times log(1 + the user's target events for the item)


@dataclass(frozen=True, eq=False)
class Priors:
    """``PriorWeights`` applied to some training data, on the scale of cosines."""

    histories: Events  # of the known users
    items: np.ndarray  # the part that is the same for every user
    new_item: float
    viewed: float
    repeat: float
    hops: HopWeights | None = None  # DPAO's, which turn the cosines into a sum over hops first

    @classmethod
    def of(cls, weights: PriorWeights, histories: Events, temperature: float) -> Self:
        degrees = histories.binary.sum(axis=0)
        items = weights.popularity_prior * np.log1p(degrees)
        if weights.trend_prior and histories.is_dated:
            items += weights.trend_prior * np.log(trend_ratios(histories, _TREND_HALF_LIFE))
        items -= items[degrees > 0].mean()
        items[degrees == 0] = weights.cold_item_prior
        rest = weights.cold_item_prior, weights.viewed_prior, weights.repeat_prior
        new_item, viewed, repeat = (temperature * weight for weight in rest)
        return cls(histories, (temperature * items).astype(np.float32), new_item, viewed, repeat)

    @property
    def is_personal(self) -> bool:
        return bool(self.viewed or self.repeat or self.hops)

    def add_to(self, scores: np.ndarray, histories: Events | None) -> np.ndarray:
        """May overwrite ``scores``. Personal priors need ``histories``, one for each row."""
        if self.hops:
            assert histories is not None
            scores = self.hops.weigh(scores, histories)
        scores += self.items
        if histories is not None and (self.viewed or self.repeat):
            terms = self.personal_terms(histories)
            scores[np.arange(terms.shape[0]).repeat(np.diff(terms.indptr)), terms.indices] += (
                terms.data
            )
        return scores

    def personal_terms(self, histories: Events) -> sparse.csr_array:
        """(histories, items): what each user's own events add."""
        own = histories.positive().limited_to(len(self.items))
        terms = own.matrix(own.has_role(TARGET))  # with a 0 for an item that was only viewed
        terms.data = np.where(terms.data, self.repeat * np.log1p(terms.data), self.viewed)
        return terms

    def with_new_items(self, count: int) -> Self:
        return replace(self, items=np.pad(self.items, (0, count), constant_values=self.new_item))

    def to_arrays(self) -> Arrays:
        rest = np.array([self.new_item, self.viewed, self.repeat])
        hops = prefixed("hops.", self.hops.to_arrays()) if self.hops else {}
        return {"items": self.items, "rest": rest, **hops}

    @classmethod
    def from_arrays(cls, arrays: Arrays, histories: Events) -> Self:
        stored = unprefixed("hops.", arrays)
        hops = HopWeights.from_arrays(stored, histories) if stored else None
        return replace(cls(histories, arrays["items"], *arrays["rest"].tolist()), hops=hops)
