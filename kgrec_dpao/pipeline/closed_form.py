"""Fitting a closed-form model, and choosing on validation how it uses times, types and counts.

The item × item matrix is solved once. Each try only weighs the histories in another way.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from kgrec_dpao.data.events.types import EVIDENCE
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.linear.weighting import WeightingConfig, weighted
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.linear import LinearScorer
from kgrec_dpao.training.coordinate_search import CoordinateSearch, Values
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import TrainingLog
from kgrec_dpao.training.trained import Fitted

logger = logging.getLogger(__name__)

_METRIC = "ndcg@20"
_SCORES_PER_TRY = 3 * 10**7
_FEWEST_USERS, _MOST_USERS = 1000, 5000
_MOST_WEIGHED_TYPES = 8


@runtime_checkable
class HasOpenSettings(Protocol):
    """A model that is so cheap to fit that it tries its settings on validation by itself."""

    def open_settings(self, data: TrainingGraph) -> Mapping[str, Sequence[Any]]:
        """The values to try for each setting. The first holds unless another does better."""


def fit_closed_form(
    model: ClosedFormModel, weighs: bool, data: TrainingGraph, valid: HeldOut, job: Job
) -> tuple[Scorer, Fitted]:
    """Unless it ``weighs`` histories, the model is as its paper has it."""
    began, build = job.deadline.elapsed, _builder(model, data, job)
    if isinstance(model.config, WeightingConfig):
        build({})  # which solves the matrix that all tries share
    seconds = job.deadline.elapsed - began
    size = int(np.clip(_SCORES_PER_TRY // data.n_items, _FEWEST_USERS, _MOST_USERS))
    search = CoordinateSearch.on(build, valid.sample(size), job, _METRIC)
    if data.guests and getattr(model.config, "use_guests", False) is None and len(valid.users) > 1:
        search.chosen["use_guests"] = True
        search.climb({"use_guests": [False, True]}, trials=2)
    if isinstance(model, HasOpenSettings):
        for name, values in model.open_settings(data).items():
            search.chosen[name] = values[0]
            search.try_each([{name: value} for value in values[1:]])
    elif weighs and data.events and getattr(model.config, "weigh_history", False):
        given = model.config.model_dump(exclude_none=True)
        for changes in _weightings(data.histories, valid.repeats, given, search):
            search.try_each([change for change in changes if not change.keys() & given.keys()])
    if search.chosen and len(valid.users) > 1:
        shown = ", ".join(f"{name}={value}" for name, value in search.chosen.items())
        logger.debug("Chosen on validation for %s: %s.", type(model).__name__, shown)
    began, scorer = job.deadline.elapsed, build(search.chosen)
    record: TrainingLog = {"epochs": 0, "seconds_per_epoch": 0.0, "chosen_settings": search.chosen}
    return scorer, Fitted(record, solving_seconds=seconds + job.deadline.elapsed - began)


def refit_closed_form(
    model: ClosedFormModel, data: TrainingGraph, chosen: Fitted, job: Job
) -> Scorer:
    return _builder(model, data, job)(chosen.record.get("chosen_settings", {}))


def _builder(model: ClosedFormModel, data: TrainingGraph, job: Job) -> Callable[[Values], Scorer]:
    config = model.config
    if not isinstance(config, WeightingConfig):
        return lambda values: type(model)(config.model_copy(update=values)).fit(data, job.device)
    pairs = data.with_evidence_as_pairs()
    solved: dict[bool, Scorer] = {}

    def build(values: Values) -> Scorer:
        own = config.model_copy(update=values)
        takes_guests = getattr(own, "takes_guests", False)
        if takes_guests not in solved:
            solved.clear()  # two of EASE's matrices may not fit in memory
            solved[takes_guests] = type(model)(own).fit(pairs, job.device)
        scorer = solved[takes_guests]
        assert isinstance(scorer, LinearScorer)
        return weighted(scorer, data.histories, own)

    return build


def _weightings(
    log: Events, repeats: bool, given: Values, search: CoordinateSearch
) -> Iterator[list[Values]]:
    """The changes to try, one setting at a time. Later ones depend on what was chosen so far.

    Those that gain most come first, since a short budget never reaches the last.
    """
    has_evidence = bool(log.has_role(EVIDENCE).any())
    own_items: list[Values] = [{"self_weight": weight} for weight in (0.01, 0.03, 0.1, 0.3, 1, 3)]
    if has_evidence or repeats:
        yield own_items + [{"demote_viewed": True}] * has_evidence
    if log.is_dated:
        yield [{"trend_power": power} for power in (0.25, 0.5, 1)]
        if (given | search.chosen).get("trend_power"):
            yield [{"trend_half_life": days} for days in (3, 60)]
    if log.times is not None:
        yield [{"half_life": events} for events in (1, 2, 5, 15, 50, 200)]
        if (given | search.chosen).get("half_life"):
            yield [{"recency_floor": floor} for floor in (0, 0.01, 0.2)]
    by_frequency = np.argsort(-np.bincount(log.types), kind="stable")
    for number in by_frequency[: min(len(np.unique(log.types)) - 1, _MOST_WEIGHED_TYPES)]:
        name, others = log.event_types[number].name, search.chosen.get("event_weights", {})
        yield [{"event_weights": others | {name: weight}} for weight in (0.03, 0.1, 0.3, 3)]
    if len(log.edges().counts) < len(log):
        yield [{"count_power": power} for power in (0.5, 1)]
    if log.weights is not None:
        yield [{"amount_power": power} for power in (0.25, 0.5)]
    if "self_weight" in search.chosen and len(search.chosen) > 1:  # the scores' scale has changed
        yield own_items
