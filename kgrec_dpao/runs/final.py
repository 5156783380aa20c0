"""``train --final``: choose and score as usual, then fit on every event."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from kgrec_dpao.evaluation.splits import affordable_users, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.renumbering import Renumbering
from kgrec_dpao.graph.windows import with_validation_part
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
_SCORING_SHARE = 0.1  # of the rest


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
        own = with_validation_part(ckg)

    run, fitted = train(own, job.share(_CHOOSING_AND_REFIT_SHARE if refits else _CHOOSING_SHARE))
    if fitted.problem:
        return run, fitted
    most = affordable_users(run.scorer, len(ckg.items))
    results = evaluated(run, ESTIMATED_CUTOFFS, most, job.deadline.share(_SCORING_SHARE))
    most = results.get("sample", {}).get("users", most)
    task = (run.test if results["test"] else held_out_part(own, "valid")).sample(most)
    refit_rules = run.record["refit"] and bool(results["test"])  # validation was scored before
    rules = baselines(own, refit_rules, run.record)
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
