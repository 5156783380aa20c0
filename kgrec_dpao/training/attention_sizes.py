"""Where attention over a history pays, and its settings that follow the data."""

from typing import Any, TypeVar

import numpy as np

from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.prefixes import Prefixes
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.models.base import Model
from kgrec_dpao.models.sequential import SequentialConfig
from kgrec_dpao.settings import Settings
from kgrec_dpao.training.config import TrainerConfig

# On MovieLens sets of 100,000 ratings, with a tenth of each user's to find, the mean did better.
_LONG_HISTORY, _ENOUGH_PREFIXES, _FEW_NEXT_ITEMS = 20, 200_000, 3
_ATTENTION_BATCH, _GRAPH_PER_PREFIX = 4096, 32  # as many nodes and edges cost what a prefix does
_MANY_NODES = 50_000
_MANY_EVENTS, _MANY_ITEMS = 500_000, 16_000
# The kernels are faster on windows that are multiples of 32.
_SHORT = {"history_window": 32, "history_blocks": 1, "history_dropout": 0.3}
_LONG = {"history_window": 64}
AnySettings = TypeVar("AnySettings", bound=Settings)


def attention_pays(model: type[Model], data: TrainingGraph, valid: HeldOut) -> bool:
    """Whether there are many long histories that go item by item, and the next few are wanted.

    Attention needs many small steps, which a model whose items aggregate their users cannot afford.
    """
    events = data.histories
    if events.times is None or getattr(model, "_reads_all_users", True):
        return False
    if not 0 < valid.relevant[valid.users].nnz <= _FEW_NEXT_ITEMS * len(valid.users):
        return False
    ends = Prefixes(events, 1).next_items(data.repeats)[:, 0]
    if len(np.unique(ends)) < max(len(ends) / 2, _ENOUGH_PREFIXES):
        return False
    return bool(np.median(ends - events.offsets[events.users[ends]]) >= _LONG_HISTORY)


def for_attention(
    model: type[Model], config: Settings, training: TrainerConfig, data: TrainingGraph
) -> TrainerConfig:
    """The trainer's settings, with those that are open as attention needs them."""
    if not (isinstance(config, SequentialConfig) and config.attends):
        return training
    edges = 2 * len(data.triples) + 2 * len(data.pairs) * getattr(model, "_reads_all_users", True)
    passed = data.n_nodes + edges if model.depth_sides else 0
    usual = training.sized_for(data, sequential=True).batch_size or _ATTENTION_BATCH
    values: dict[str, Any] = {
        "batch_size": min(usual, max(_ATTENTION_BATCH, passed // _GRAPH_PER_PREFIX)),
        "temperature": 0.08,
        # An average over the last tenth of the steps does what a falling rate would, and needs
        # no notice of when training will stop.
        "ema_decay": 0.9999,
        "optimiser": "row-adam" if not passed and data.n_nodes > _MANY_NODES else "auto",
    }
    if data.n_items > _MANY_ITEMS:
        values["negatives"] = getattr(training, "max_negatives", None)
    if len(data.histories) >= _MANY_EVENTS:
        values["patience"] = 2  # an epoch has hundreds of steps, and the average is steady
    return _with_open(training, values)


def with_attention_sizes(config: SequentialConfig, data: TrainingGraph) -> SequentialConfig:
    """Short histories leave little for a second block to find, and are sooner learned by heart."""
    events = data.histories
    is_short = np.quantile(np.diff(events.offsets)[events.users], 0.9) <= _SHORT["history_window"]
    wide = {"dim": 128} if len(events) >= _MANY_EVENTS else {}
    return _with_open(config, (_SHORT if is_short else _LONG) | wide)


def _with_open(settings: AnySettings, values: dict[str, Any]) -> AnySettings:
    given = settings.model_dump(exclude_unset=True, exclude_none=True)
    return settings.model_copy(update={k: x for k, x in values.items() if k not in given})
