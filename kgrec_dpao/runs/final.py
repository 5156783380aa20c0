"""``train --final``: choose and score as usual, then fit on every event."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.data.splits.holdout import SHARE
from kgrec_dpao.evaluation.splits import affordable_users, held_out_part
from kgrec_dpao.graph.assembly import target_pairs
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import EventParts
from kgrec_dpao.graph.renumbering import Renumbering
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.runs.baselines import baselines
from kgrec_dpao.runs.record import RunRecord
from kgrec_dpao.runs.scores import ESTIMATED_CUTOFFS, evaluated, holds_out, with_estimates
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import TrainingLog
from kgrec_dpao.training.trained import Fitted

logger = logging.getLogger(__name__)
# The shares of a time budget for choosing, without and with a refit before the test.
_CHOOSING_SHARE, _CHOOSING_AND_REFIT_SHARE = 0.45, 0.65
_RULES_SHARE = 0.05


def train_final(
    train: Callable[[CKG, Job], tuple[RunState, Fitted]],
    plan: Plan,
    ckg: CKG,
    refit: bool,
    job: Job,
) -> tuple[RunState, Fitted]:
    """``train`` is the usual training. If that breaks off, its run is the one returned."""
    own, refits = ckg, refit or plan.model.tunes_itself
    if not holds_out(ckg):
        logger.info("This graph holds nothing out, so a tenth of its events serve as validation.")
        own = _with_validation_part(ckg)

    run, fitted = train(own, job.share(_CHOOSING_AND_REFIT_SHARE if refits else _CHOOSING_SHARE))
    if fitted.problem:
        return run, fitted
    most = affordable_users(run.scorer, len(ckg.items))
    results = evaluated(run, ESTIMATED_CUTOFFS, most)
    task = (run.test if results["test"] else held_out_part(own, "valid")).sample(most)
    refit_rules = run.record["refit"] and bool(results["test"])  # validation was scored before
    rules = baselines(own, refit_rules, job.deadline.share(_RULES_SHARE))
    floors = {title: task.evaluate(rule, ESTIMATED_CUTOFFS) for title, rule in rules.items()}
    record, own_classes, whole = (
        with_estimates({**run.record, "baselines": floors}, ckg, results),
        run.own_classes,
        ckg.unsplit(),
    )
    del run  # two of EASE's matrices may not fit in memory

    logger.info("Fitting on every event, with what validation chose.")
    arrays = {**fitted.arrays, **Renumbering.between(own, whole).policy(fitted.arrays)}
    fitted, plan = (
        replace(fitted, record=cast(TrainingLog, record), arrays=arrays),
        plan.given(record["settings"]),
    )
    scorer, fitted = plan.refit(whole.training_graph(), fitted, job.part("final-main"))
    final = cast(RunRecord, {**fitted.record, "final": True, "seconds": job.deadline.elapsed})
    return RunState(whole, scorer, final, fitted.arrays, own_classes), fitted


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
