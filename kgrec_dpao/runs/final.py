"""``train --final``: choose and score as usual, then fit on every event."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.data.splits.holdout import SHARE
from kgrec_dpao.evaluation.splits import affordable_users
from kgrec_dpao.graph.assembly import target_pairs
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import EventParts
from kgrec_dpao.graph.renumbering import Renumbering
from kgrec_dpao.pipeline.auto import AutoPlan
from kgrec_dpao.pipeline.phases import refit_model
from kgrec_dpao.pipeline.plan import Plan, make_plan
from kgrec_dpao.runs.parts import MAIN, Composition
from kgrec_dpao.runs.record import RunRecord
from kgrec_dpao.runs.scores import ESTIMATED_CUTOFFS, evaluated, holds_out, with_estimates
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import TrainingLog
from kgrec_dpao.training.trained import Fitted

logger = logging.getLogger(__name__)
# The shares of a time budget for choosing, without and with a refit before the test.
_CHOOSING_SHARE, _CHOOSING_AND_REFIT_SHARE = 0.45, 0.65


def train_final(
    train: Callable[[CKG, Job], RunState], plan: Plan | AutoPlan, ckg: CKG, refit: bool, job: Job
) -> tuple[RunState, str | None]:
    """The final run, and why its last fit broke off, if it did. ``train`` is the usual training."""
    is_auto, own = isinstance(plan, AutoPlan), ckg
    if not holds_out(ckg):
        logger.info("This graph holds nothing out, so a tenth of its events serve as validation.")
        own = _with_validation_part(ckg)

    run = train(own, job.share(_CHOOSING_AND_REFIT_SHARE if refit or is_auto else _CHOOSING_SHARE))
    results = evaluated(run, ESTIMATED_CUTOFFS, affordable_users(run.scorer, len(ckg.items)))
    record, arrays = with_estimates(run.record, ckg, results), dict(run.arrays)
    composition, whole = Composition.of(run), ckg.unsplit()
    own_class = run.own_class
    del run  # two of EASE's matrices may not fit in memory

    logger.info("Fitting on every event, with what validation chose.")
    arrays |= Renumbering.between(own, whole).policy(arrays)
    data, parts = whole.training_graph(), {}
    for name, spec in composition.specs.items():
        backbone = own_class or spec["backbone"]
        chosen = Fitted(cast(TrainingLog, record), arrays) if name == MAIN else Fitted({})
        part_plan = make_plan(backbone, spec["dpao"], spec["settings"])
        parts[name], fitted = refit_model(part_plan, data, chosen, job.part(f"final-{name}"))
    # The main model is the last of the parts.
    final = {**fitted.record, "final": True, "seconds": job.deadline.elapsed}
    scorer = composition.joined(parts, data)
    return RunState(whole, scorer, cast(RunRecord, final), fitted.arrays, own_class), fitted.problem


def _with_validation_part(ckg: CKG) -> CKG:
    """The latest tenth of the events, or of each user's where times only give an order.

    Without times, it is a random tenth of the pairs.
    """
    events = ckg.known_events()
    if events.times is None:
        marks = events.binary.copy()
        marks.data = np.random.default_rng(0).random(marks.nnz) < SHARE
        is_held_out = events.is_among(marks)
    elif events.is_dated:
        times = np.sort(events.times[events.has_role(TARGET)])
        is_held_out = events.times > times[int((1 - SHARE) * (len(times) - 1))]
    else:
        ages, sizes = events.ages(), np.diff(events.offsets)[events.users]
        is_held_out = ages < np.minimum(SHARE * sizes, ages[events.offsets[events.users]])
    parts = EventParts(*map(events.where, (~is_held_out, is_held_out, np.arange(0))))
    train, valid, _ = target_pairs(parts, ckg.repeats)
    return replace(ckg, train=train, valid=valid, events=ckg.events and parts)
