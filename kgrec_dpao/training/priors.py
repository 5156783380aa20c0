"""Choosing the priors of a cosine-scored model on validation, after it is trained."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from kgrec_dpao.data.events.types import EVIDENCE
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.item_links import item_links
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.base import Arrays, Scorer, unprefixed
from kgrec_dpao.scoring.embeddings import HasEmbeddings
from kgrec_dpao.scoring.hop_weights import PREFIX, HopWeights
from kgrec_dpao.scoring.priors import Priors, PriorWeights
from kgrec_dpao.training.config import BackboneTrainerConfig, TrainerConfig
from kgrec_dpao.training.coordinate_search import CoordinateSearch, Values
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.trainer import Trainer
from kgrec_dpao.training.trainers import make_trainer

logger = logging.getLogger(__name__)

_SCORES_PER_TRY = 10**8
_FEWEST_USERS, _MOST_USERS = 1000, 10_000
_COLD_ITEM_PRIORS = (-4, -2, -1, 1, 2, 3, 4)
_FEWEST_COLD_PAIRS = 30  # in validation, to calibrate on
_HELD_OUT_ITEMS = 0.1
_MOST_PAIRS_TO_COPY = 20_000_000  # holding items out takes a second model and graph


def has_priors(config: TrainerConfig | None) -> bool:
    return isinstance(config, BackboneTrainerConfig) and config.loss == "softmax"


def prior_users(data: TrainingGraph) -> int:
    """How many validation users a choice after training can afford to score for each option."""
    return int(np.clip(_SCORES_PER_TRY // data.n_items, _FEWEST_USERS, _MOST_USERS))


def has_cold_pairs(data: TrainingGraph, valid: HeldOut) -> bool:
    """Whether enough of the pairs name an item without interactions to calibrate on."""
    is_cold = data.histories.binary.sum(axis=0) == 0
    return bool(is_cold[valid.relevant[valid.users].indices].sum() >= _FEWEST_COLD_PAIRS)


def with_priors(
    scorer: Scorer,
    config: TrainerConfig | None,
    data: TrainingGraph,
    chosen: Values,
    arrays: Arrays | None = None,
) -> Scorer:
    """The scorer with the priors that ``config`` gives or, failing that, that were ``chosen``.

    If a run's ``arrays`` have DPAO's heads, the priors are added to the hops that those weigh.
    """
    if not has_priors(config):
        return scorer
    assert isinstance(config, BackboneTrainerConfig)
    assert isinstance(scorer, HasEmbeddings)
    assert config.temperature
    weights = PriorWeights(**chosen | _given(config))
    priors, heads = None, unprefixed(PREFIX, arrays or {})
    if any(weights) or heads:
        hops = HopWeights.from_heads(heads, data.histories, item_links(data)) if heads else None
        priors = replace(Priors.of(weights, data.histories, config.temperature), hops=hops)
    return scorer.with_embeddings(replace(scorer.embeddings(), priors=priors))


def choose_priors(
    scorer: Scorer,
    trainer: Trainer,
    weights: dict[str, Tensor],
    depths: Tensor,
    data: TrainingGraph,
    valid: HeldOut,
    job: Job,
) -> Values:
    """The priors that the settings leave open. ``scorer`` is ``trainer``'s at ``weights``."""
    config = trainer.config
    if not has_priors(config) or len(valid.users) < 2:
        return {}
    sample = valid.sample(prior_users(data))
    meets_cold_items = has_cold_pairs(data, sample)

    def search_on(scorer: Scorer, data: TrainingGraph) -> CoordinateSearch:
        build = partial(with_priors, scorer, config, data)
        return CoordinateSearch.on(build, sample, job, config.monitor)

    search = search_on(scorer, data)
    for name, values in _options(data, meets_cold_items):
        if name not in _given(config):
            search.try_each([{name: value} for value in values])
    chosen = search.chosen

    is_open = "cold_item_prior" not in _given(config) and job.deadline.remaining > 0
    if is_open and not meets_cold_items and getattr(trainer.model.config, "cold_start", False):
        if len(data.pairs) > _MOST_PAIRS_TO_COPY:
            logger.debug("Validation has few new items, so cold_item_prior stays at 0.")
        else:
            search = search_on(*_with_items_held_out(trainer, weights, depths, data))
            search.chosen = chosen
            search.try_each([{"cold_item_prior": value} for value in _COLD_ITEM_PRIORS])
            chosen = search.chosen
    if chosen:
        logger.debug("Chosen on validation: %s.", ", ".join(f"{k}={x}" for k, x in chosen.items()))
    return chosen


def _given(config: TrainerConfig) -> Values:
    return config.model_dump(include=set(PriorWeights._fields), exclude_none=True)


def _options(data: TrainingGraph, meets_cold_items: bool) -> Iterator[tuple[str, Sequence[float]]]:
    """The priors that apply, with their values to try. Those that can matter most come first."""
    if data.histories.has_role(EVIDENCE).any():
        yield "viewed_prior", (-40, -2, 2, 5)
    if data.repeats:
        yield "repeat_prior", (0.5, 1, 2, 4, 7)
    if meets_cold_items:
        yield "cold_item_prior", _COLD_ITEM_PRIORS
    yield "popularity_prior", (0.15, 0.3, 0.5, 0.75, 1.0)
    if data.histories.is_dated:
        yield "trend_prior", (0.5, 1, 2)
    if meets_cold_items:  # the other items' scores have moved
        yield "cold_item_prior", _COLD_ITEM_PRIORS


def _with_items_held_out(
    trainer: Trainer, weights: dict[str, Tensor], depths: Tensor, data: TrainingGraph
) -> tuple[Scorer, TrainingGraph]:
    """The model as it would be if a tenth of the items had arrived after training."""
    is_new = np.random.default_rng(0).random(data.n_items) < _HELD_OUT_ITEMS
    if is_new[data.pairs[:, 1]].all():
        is_new[:] = False
    model = trainer.model
    rest = data.without_items(is_new)
    copy = type(model)(model.learns_from(rest, model.config), model.config)  # type: ignore[call-arg]
    copy.to(depths.device).load_state_dict(weights)
    copy.embeddings.data[data.n_users + np.flatnonzero(is_new)] = 0
    copy.refresh()
    return make_trainer(copy, trainer.config).scorer(depths), rest
