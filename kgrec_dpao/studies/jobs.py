"""What the studies' jobs share: a model to train, and the one way to score it."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.machine import computing, find_device
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.lookup import Backbone, find_model, named_by_user
from kgrec_dpao.pipeline.plan import Plan, named_plan
from kgrec_dpao.reports.summaries import JobResult, scored
from kgrec_dpao.studies.workers import Setup
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.job import Job

_WITH_DPAO = "+dpao"
_VALIDATION_USERS = 20_000


def study_plan(backbone: Backbone, dpao: bool, settings: Mapping[str, Any], metric: str) -> Plan:
    """From what the user names, such as ``kgin+dpao`` or a class. It stops by ``metric``."""
    if isinstance(backbone, str) and backbone.strip().lower().endswith(_WITH_DPAO):
        backbone, dpao = backbone.strip()[: -len(_WITH_DPAO)], True
    named = find_model(named_by_user(backbone))
    monitor = {} if issubclass(named.model, ClosedFormModel) else {"monitor": metric}
    plan = named_plan(named, dpao, {**monitor, **settings})
    pickle.dumps(plan)  # the user's classes go to the workers as they are now
    return plan


@contextmanager
def working(setup: Setup, seed: int, time_budget: float | None) -> Iterator[Job]:
    device = find_device(setup.device)
    with computing(seed, setup.threads, device):
        yield Job(device, Deadline.after(time_budget))


def assess(
    plan: Plan, seed: int, time_budget: float | None, metric: str, setup: Setup
) -> JobResult:
    """Fit on the training part, and score each user of the validation and of the test part.

    No model is refitted on the validation pairs, which would favour it on the test part.
    """
    data, valid = setup.ckg.training_graph(), held_out_part(setup.ckg, "valid")
    plan.check_suits(data)
    with working(setup, seed, time_budget) as job:
        scorer, fitted = plan.sized_for(data, valid).fit_on(data, valid, job)
        result = scored(
            setup.ckg, scorer, {**fitted.record, "seconds": job.deadline.elapsed}, metric
        )
        valid = valid.sample(_VALIDATION_USERS)
        if fitted.valid_scores:  # of the users that a second stage has not learned from
            scores = np.array([fitted.valid_scores.get(user, np.nan) for user in valid.users])
        else:
            scores = valid.scores(scorer, metric)
    return JobResult(result.record, result.arrays | {"valid_scores": scores.astype(np.float32)})
