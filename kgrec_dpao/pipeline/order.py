"""Whether the order of a log's events is worth a sequential model, and which one."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from kgrec_dpao.caller import option, setting
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.prefixes import Prefixes
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import Model
from kgrec_dpao.models.sequential import SequentialBackbone, SequentialConfig
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.settings import Settings
from kgrec_dpao.training.attention_sizes import attention_pays, with_attention_sizes
from kgrec_dpao.training.config import TrainerConfig
from kgrec_dpao.training.coordinate_search import gains

logger = logging.getLogger(__name__)
_USERS, _NEIGHBOUR_EVENTS = 4000, 500_000
_METRIC = "ndcg@20"


def with_order_decided(
    model: type[Model],
    config: Settings,
    training: TrainerConfig,
    data: TrainingGraph,
    valid: HeldOut | None,
    dpao: bool,
) -> Settings:
    """Settle ``sequential=auto`` and ``history_pooling=auto``."""
    if valid is not None and valid.by_session:
        config = _for_sessions(model, config, dpao)
    if not isinstance(config, SequentialConfig):
        return config
    if config.history_pooling == "attention":
        config = _for_attention(config, dpao)
    config = _with_sequential_decided(model, config, training, data, valid)
    if config.history_pooling == "auto":
        # A stored run is sized without validation, and one that names no pooling has the mean.
        is_open = config.sequential and not dpao
        pays = is_open and valid is not None and attention_pays(model, data, valid)
        pooling = "attention" if pays else "mean"
        config = config.model_copy(update={"history_pooling": pooling})
    return with_attention_sizes(config, data) if config.attends else config


def _for_attention(config: SequentialConfig, dpao: bool) -> SequentialConfig:
    asked = setting("history_pooling", "attention")
    if dpao:
        raise UsageError(
            f"Under {asked} a user has no hops for DPAO to choose from; leave out one of them."
        )
    if config.sequential is False:
        raise UsageError(f"{asked} predicts the next item; add {setting('sequential', True)}.")
    return config.model_copy(update={"sequential": True})


def _with_sequential_decided(
    model: type[Model],
    config: SequentialConfig,
    training: TrainerConfig,
    data: TrainingGraph,
    valid: HeldOut | None,
) -> SequentialConfig:
    """A user's attributes and BPR need a node for each user."""
    if config.sequential is False:
        return config
    is_softmax = getattr(training, "loss", None) == "softmax"
    is_mirrored = issubclass(model, SequentialBackbone) and model.is_mirrored()
    if config.sequential == "auto":
        is_possible = is_mirrored and is_softmax and not (data.triples[:, ::2] < data.n_users).any()
        helps = is_possible and valid is not None and order_helps(data, valid)
        return config.model_copy(update={"sequential": helps})
    asked = setting("sequential", True) if model.depth_sides else model.__name__
    if data.histories.times is None:
        raise DataError(f"{asked} needs times; build the graph with {option('time_col')}.")
    if not is_softmax:
        raise UsageError(f"{asked} trains by sampled softmax; leave out {setting('loss', 'bpr')}.")
    if not is_mirrored:
        raise UsageError(
            f"{model.__name__} changes its layers, so {asked} needs its own user_layers."
        )
    return config


def _for_sessions(model: type[Model], config: Settings, dpao: bool) -> Settings:
    """Only the sequential form learns nothing per user, so only it can be judged on new ones."""
    other = f"or build the graph with {option('split', 'leave-one-out')}"
    if dpao:
        raise UsageError(
            "DPAO learns a depth for each user that it knows, and this graph is scored on unseen "
            f"sessions; leave out {option('dpao', True)}, {other}."
        )
    if not isinstance(config, SequentialConfig) or config.sequential is False:
        raise UsageError(
            f"{model.__name__} learns an embedding for each user, and this graph is scored on "
            f"unseen sessions; train sasrec, or a graph model with {setting('sequential', True)}, "
            f"{other}."
        )
    return config.model_copy(update={"sequential": True})


def order_helps(data: TrainingGraph, valid: HeldOut) -> bool:
    """Whether histories predict the validation part better when their latest events count more.

    Training both forms of a graph model would double its cost, so a neighbourhood model, which
    needs no training, takes the test. Under a random split, recency only loses information.
    """
    events = data.histories
    if events.times is None or len(valid.users) < 2:
        return False
    if len(Prefixes(events, 1).next_items(data.repeats)) < len(data.pairs) / 2:
        return False  # most of the pairs have no earlier event, and could not be learned from
    sample, neighbours = replace(valid.sample(_USERS), histories=None), _neighbours(events)
    by_recency, alike = (
        sample.scores(_Neighbourhood(histories, neighbours), _METRIC)
        for histories in (events.matrix(1 / (1 + events.ages())), events.matrix())
    )
    helps = gains(by_recency, alike)
    logger.debug(
        "On validation, histories score %.4f by recency and %.4f without, so the model is "
        "%s. Override with %s.",
        by_recency.mean(),
        alike.mean(),
        "sequential" if helps else "not sequential",
        setting("sequential", not helps),
    )
    return helps


def _neighbours(events: Events) -> sparse.csr_array:
    """The degree-normalised user × item matrix of a bounded sample of the users."""
    count = max(1, events.n_users * _NEIGHBOUR_EVENTS // len(events))
    rows = events.binary[np.random.default_rng(0).permutation(events.n_users)[:count]]
    by_user, by_item = (rows.sum(axis=axis).clip(min=1) ** -0.25 for axis in (1, 0))
    return (rows * by_user[:, None] * by_item).tocsr().astype(np.float32)


@dataclass(frozen=True, eq=False)
class _Neighbourhood(Scorer):
    histories: sparse.csr_array
    neighbours: sparse.csr_array

    def score(self, users: np.ndarray) -> np.ndarray:
        return (self.histories[users] @ self.neighbours.T @ self.neighbours).toarray()
