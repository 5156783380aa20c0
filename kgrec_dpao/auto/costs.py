"""What a model would cost, measured on this machine under its present load.

A closed-form fit cannot be interrupted, so it is first timed on growing samples of the graph.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from kgrec_dpao import distributed
from kgrec_dpao.auto.parts import Fittable
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import available_memory
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import BackboneConfig, is_sequential
from kgrec_dpao.models.linear import ease
from kgrec_dpao.ops.ranking import ranked_lists, sparse_times_dense
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.config import BackboneTrainerConfig
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.memory import Footprint, free_memory
from kgrec_dpao.training.timed_scores import USERS_AT_ONCE
from kgrec_dpao.training.trained import Fitted
from kgrec_dpao.training.trainers import make_trainer

_LONGEST_FIT, _LONGEST_SCORING = 600, 300  # seconds, even without a budget; the latter of all users
_FIRST_SIZE, _FIRST_PAIRS = 1000, 50_000  # at most, in a sample that any model fits at once
_SCORED_USERS = 128
_GROWTH = 2, 8  # of the seconds when a sample doubles: from linear to cubic
_SAMPLE_SHARE = 0.15  # of the limit

_FEW_ITEMS, _MOST_PAIRS, _NEARLY_ALL_PAIRS = 5000, 2 / 3, 0.95
_WIDTH, _FEWEST_PASSES = 64, 1000  # an epoch takes about 200
_MATRICES_HELD = 2.5  # the best so far, and a trial or the refit
_WIDTHS, _WIDE_EPOCHS, _PAIRS_WORTH_WIDTH = (128, 192, 256), 20, 200_000
_TIMED_STEPS, _TIMING_SHARE = 12, 0.005
_WIDE_MEMORY_SHARE = 0.5  # the best trial and the refit are held too


class Cost(NamedTuple):
    """In seconds."""

    fit: float
    scoring: float  # of all users


def popular_items(data: TrainingGraph, seconds: float, device: torch.device) -> int | None:
    """For how many items EASE is worth solving, if a few of them have most of the pairs.

    There EASE on those alone is as good as on all, at a fraction of the cost.
    """
    shares = np.sort(data.interactions.sum(axis=0))[::-1].cumsum() / len(data.pairs)
    if ease.matrix_size(data) <= _FEW_ITEMS or shares[_FEW_ITEMS - 1] < _MOST_PAIRS:
        return None
    in_time = _ease_items(data, seconds, device)
    in_memory = math.isqrt(int(available_memory() / _MATRICES_HELD / 8))
    items = min(max(shares.searchsorted(_NEARLY_ALL_PAIRS), _FEW_ITEMS), in_time, in_memory)
    items = int(distributed.broadcast_value(items))
    return items if 0 < items < ease.matrix_size(data) else None


def is_affordable(
    plan: Fittable, data: TrainingGraph, seconds: float, device: torch.device
) -> bool:
    """Whether a closed-form model can be fitted and validated in that time.

    The samples double until the answer is clear or the next would be slow, up to half the graph.
    """
    is_ease = issubclass(plan.model, ease.EASE)
    free = distributed.broadcast_value(available_memory())
    if seconds <= 0 or (
        is_ease and _MATRICES_HELD * ease.bytes_needed(ease.matrix_size(data)) > free
    ):
        return False
    if is_ease and _ease_items(data, 2 * seconds, device) < data.n_items:
        return False
    # With few users, EASE's matrix is theirs only as long as the catalogue stays large.
    keeps_items = is_ease and ease.matrix_size(data) < data.n_items
    size = data.n_users if keeps_items else data.n_items
    excess = max(size / _FIRST_SIZE, math.sqrt(len(data.pairs) / _FIRST_PAIRS), 1)
    limits = np.array(Cost(min(seconds, _LONGEST_FIT), _LONGEST_SCORING))
    whole, before = np.zeros(2), None
    for halvings in range(math.ceil(math.log2(excess)), 0, -1):
        sample = _sample(data, 2**halvings, keeps_items)
        if before is None and device.type != "cpu":  # a GPU loads its libraries on first use
            _timed(plan, sample, device)
        timed = np.array(_timed(plan, sample, device))
        growth = _GROWTH[1] if before is None else np.clip(timed / before.clip(min=1e-9), *_GROWTH)
        whole, worst = timed * growth**halvings, timed * _GROWTH[1] ** halvings
        # Only EASE stays cubic. Other costs may start so, and small samples must not refuse them.
        steepest = _GROWTH[1] if is_ease else 4
        next_growth = _GROWTH[0] if before is None else np.minimum(growth, steepest)
        is_next_slow = timed * next_growth > _SAMPLE_SHARE * limits
        is_too_slow = timed * _GROWTH[0] ** halvings > 2 * limits
        if (is_next_slow | is_too_slow).any() or (worst <= limits / 2).all():
            break
        before = timed
    cost = Cost(*whole.tolist())
    total = cost.fit + cost.scoring * min(USERS_AT_ONCE / data.n_users, 1) / 2
    return total <= seconds and bool((whole <= limits).all())


def _ease_items(data: TrainingGraph, seconds: float, device: torch.device) -> int:
    model, seconds = ease.EASE(ease.EASEConfig.pick({})), min(seconds, _LONGEST_FIT)
    return int(distributed.broadcast_value(model.items_in_time(data, seconds, device)))


def _sample(data: TrainingGraph, step: int, keeps_items: bool) -> TrainingGraph:
    """Every so many of the users and of the items, with the pairs between them."""
    steps = np.array([step, 1 if keeps_items else step])
    pairs = data.pairs[(data.pairs % steps == 0).all(axis=1)] // steps
    n_users, n_items = (-(-np.array([data.n_users, data.n_items]) // steps)).tolist()
    return TrainingGraph(n_users, n_items, 0, 0, pairs, data.triples[:0])


def _timed(plan: Fittable, data: TrainingGraph, device: torch.device) -> Cost:
    watch = Deadline.after(None)
    scorer, _ = plan.refit(data, Fitted({}), Job(device))
    fit, users = watch.elapsed, np.arange(min(_SCORED_USERS, data.n_users))
    list(ranked_lists(scorer, users, data.interactions, 1))
    return Cost(fit, (watch.elapsed - fit) * data.n_users / len(users))


def least_graph_seconds(data: TrainingGraph) -> float:
    """To build a graph model and train it briefly, from one pass of its width over the pairs."""
    rows, vectors = data.interactions, np.ones((data.n_items, _WIDTH), dtype=np.float32)
    times = []
    for _ in range(3):
        watch = Deadline.after(None)
        sparse_times_dense(rows, vectors)
        times.append(watch.elapsed)
    return _FEWEST_PASSES * min(times)


def affordable_width(plan: Fittable, data: TrainingGraph, epochs: float) -> int:
    """For a backbone that has time for so many epochs at its own width.

    On a large log, wider embeddings gain more than further trials do.
    """
    model, config, training = plan.model, plan.config, plan.training
    assert issubclass(model, LayeredBackbone)
    assert isinstance(config, BackboneConfig)
    assert isinstance(training, BackboneTrainerConfig)
    if is_sequential(config) or len(data.pairs) < _PAIRS_WORTH_WIDTH:
        return config.dim
    free = free_memory()

    def fits(dim: int) -> bool:
        footprint = Footprint(data, model, config.model_copy(update={"dim": dim}), False)
        in_time = epochs * config.dim / dim >= _WIDE_EPOCHS
        return in_time and footprint.bytes_for(training) <= _WIDE_MEMORY_SHARE * free

    return max(filter(fits, _WIDTHS), default=config.dim)


def epoch_seconds(plan: Fittable, data: TrainingGraph, job: Job) -> float:
    """From a new model's fastest step, since the first ones also build and allocate."""
    assert plan.training is not None
    with torch.random.fork_rng([]):
        trainer = make_trainer(plan.build(data, job.device), plan.training)
        batch, depths = next(iter(trainer.batches())), trainer.model.constant_depths()
        trainer.step(batch, depths)
        until, times = job.deadline.share(_TIMING_SHARE), list[float]()
        while not times or (len(times) < _TIMED_STEPS and until.remaining > 0):
            watch = Deadline.after(None)
            trainer.step(batch, depths)
            times.append(watch.elapsed)
        return max(min(times), 1e-6) * trainer.steps_per_epoch
