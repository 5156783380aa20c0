"""The settings by which every linear model weighs a history. See ``scoring.weighted.Weighting``."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from kgrec_dpao.errors import UsageError, unknown_name
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.linear import LinearScorer
from kgrec_dpao.scoring.weighted import WeightedScorer, Weighting
from kgrec_dpao.settings import Settings


def _by_name(value: Any) -> Any:
    """``view:0.2,cart:0.5`` as a mapping."""
    if not isinstance(value, str):
        return value
    parts = (part.rpartition(":") for part in value.split(","))
    return {name.strip(): weight for name, _, weight in parts}


Power = Annotated[float, Field(ge=0, le=2)]
WeightsByName = Annotated[dict[str, NonNegativeFloat], BeforeValidator(_by_name)]


class GuestConfig(Settings):
    use_guests: bool | None = None
    """Whether guests' baskets count as users do. By default they do, unless validation objects."""

    @property
    def takes_guests(self) -> bool:
        return self.use_guests is not False


class LargeSolveConfig(Settings):
    max_items: PositiveInt | None = None
    """Solve only for this many of the most popular items, and rank the others last. By default
    all, or as many as a time budget allows."""

    def solved_items(self, data: TrainingGraph) -> np.ndarray:
        by_popularity = np.argsort(-data.interactions.sum(axis=0), kind="stable")
        return np.sort(by_popularity[: self.max_items])


class WeightingConfig(Settings):
    """A setting that is left at None is chosen on validation, where the log has what it needs."""

    weigh_history: bool = True
    """Let validation choose each setting below that you leave unset. Unchosen, it has no effect."""
    half_life: NonNegativeFloat | None = None
    """After how many later events of the user an event counts half, or 0 for no decay."""
    recency_floor: Annotated[float, Field(ge=0, le=1)] | None = None
    """The weight that is left to the oldest event."""
    event_weights: WeightsByName | None = None
    """A weight for each type of event, such as view:0.2,cart:0.5."""
    count_power: Power | None = None
    """An item counts by this power of its number of events."""
    amount_power: Power | None = None
    """An item counts by this power of its mean quantity or weight."""
    self_weight: NonNegativeFloat | None = None
    """Raises the items that the user viewed or bought before."""
    demote_viewed: bool | None = None
    """Ranks last what the user viewed and did not buy."""
    trend_power: Power | None = None
    """Raises the items that sell more than they used to, by this power of the ratio."""
    trend_half_life: PositiveFloat | None = None
    """In days, how recent those sales are."""

    def weighting(self) -> Weighting:
        """The values that are set, over those that weigh nothing."""
        names = WeightingConfig.model_fields.keys() - {"weigh_history"}
        return Weighting(**self.model_dump(include=names, exclude_none=True))


def weighted(scorer: LinearScorer, histories: Events, config: WeightingConfig) -> LinearScorer:
    """``scorer`` with the weighting of ``config``. ``histories`` are the known users' events."""
    weighting, types = config.weighting(), [kind.name for kind in histories.event_types]
    for name in weighting.event_weights.keys() - set(types):
        raise UsageError(unknown_name("event type", name, types))
    return scorer if weighting == Weighting() else WeightedScorer(histories, scorer, weighting)
