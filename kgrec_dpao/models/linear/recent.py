"""The two rules that a shop would try first: what sells now, and what a customer bought before."""

import logging
from dataclasses import replace

import numpy as np
import torch
from pydantic import NonNegativeFloat

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.weighting import GuestConfig
from kgrec_dpao.scoring.constant import ConstantScorer
from kgrec_dpao.scoring.trends import BuyAgainScorer, recent_popularity
from kgrec_dpao.settings import Settings

logger = logging.getLogger(__name__)


class HalfLifeConfig(Settings):
    half_life: NonNegativeFloat | None = None
    """In days, or 0 for no decay. By default, validated."""


class TrendingConfig(HalfLifeConfig, GuestConfig):
    pass


class Trending(ClosedFormModel):
    """Recent best sellers: each of an item's buyers counts half for every half-life since.

    Without dates this is ``pop``.

    >>> import kgrec_dpao as kg, pandas as pd
    >>> log = pd.DataFrame({"user": list("abcd"), "item": ["old", "old", "new", "own"]})
    >>> log["time"] = pd.to_datetime(["2020-01-01", "2020-01-02", "2024-01-01", "2024-01-02"])
    >>> run = kg.train(kg.build_ckg(log, split="none"), "trending")
    >>> list(run.recommend("d")["item"])
    ['new', 'old']
    """

    Config = TrendingConfig
    half_lives = (14, 1, 3, 7, 30, 90, 365, 0)  # the first holds unless validation finds a better

    def open_settings(self, data: TrainingGraph) -> dict[str, tuple[float, ...]]:
        """The values to try on validation, for each setting that the user left open."""
        is_open = self.config.half_life is None and data.histories.is_dated
        return {"half_life": self.half_lives} if is_open else {}

    def fit(self, data: TrainingGraph, device: torch.device) -> ConstantScorer:
        if not data.histories.is_dated:
            logger.warning("This graph has no dates, so trending ranks as pop does.")
        purchases = data.histories.with_role(TARGET)
        if data.guests and self.config.takes_guests:
            guests = replace(data.guests, users=data.guests.users + np.int32(data.n_users))
            purchases = purchases.resized(data.n_users + guests.n_users, data.n_items)
            purchases = purchases.followed_by(guests)
        return ConstantScorer(recent_popularity(purchases, _half_life(self)))


class BuyAgain(ClosedFormModel):
    """A user's own past purchases, each counting half for every half-life since, then best sellers.

    Lists hold past items only if the graph was built with ``repeats``. Where times are only an
    order, the half-life is in events.

    >>> import kgrec_dpao as kg, pandas as pd
    >>> log = pd.DataFrame({"user": "ann", "item": ["jam", "tea", "tea"]})
    >>> run = kg.train(kg.build_ckg(log, split="none", repeats=True), "buy-again")
    >>> list(run.recommend("ann")["item"])
    ['tea', 'jam']
    """

    Config = HalfLifeConfig
    half_lives = (60, 3, 7, 14, 30, 120, 365, 0)
    needs_repeats = True

    def open_settings(self, data: TrainingGraph) -> dict[str, tuple[float, ...]]:
        """The values to try on validation, for each setting that the user left open."""
        is_open = self.config.half_life is None and data.histories.times is not None
        return {"half_life": self.half_lives} if is_open else {}

    def fit(self, data: TrainingGraph, device: torch.device) -> BuyAgainScorer:
        half_life = _half_life(self)
        counts = recent_popularity(data.histories.with_role(TARGET), half_life)
        return BuyAgainScorer(data.histories, half_life, counts / (1 + counts.max()))


def _half_life(model: Trending | BuyAgain) -> float:
    return model.half_lives[0] if model.config.half_life is None else model.config.half_life
