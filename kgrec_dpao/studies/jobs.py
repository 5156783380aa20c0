"""What the studies' jobs share: a model to train, and the one way to score it."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from kgrec_dpao.errors import DataError
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.machine import computing, find_device
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.lookup import Backbone, find_model, named_by_user
from kgrec_dpao.pipeline.plan import Plan, named_plan
from kgrec_dpao.reports.summaries import JobResult, scored
from kgrec_dpao.studies.workers import Setup
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import validation_optimism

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


def check_has_pairs(ckg: CKG, *parts: Any) -> None:
    for part in parts:
        if len(held_out_part(ckg, part).users) < 2:
            raise DataError(
                f"Fewer than two users have both training and {part} pairs, which is too few to "
                "judge by; build the graph from more data or with another --split."
            )


@contextmanager
def working(setup: Setup, seed: int, time_budget: float | None) -> Iterator[Job]:
    device = find_device(setup.device)
    with computing(seed, setup.threads, device):
        yield Job(device, Deadline.after(time_budget))


def assess(
    plan: Plan, seed: int, time_budget: float | None, metric: str, setup: Setup
) -> JobResult:
    """Train as ``train`` would, and score each user of the validation and of the test part."""
    valid = held_out_part(setup.ckg, "valid").sample(_VALIDATION_USERS)
    with working(setup, seed, time_budget) as job:
        scorer, fitted = plan.fit(setup.ckg, job)
        result = scored(
            setup.ckg, scorer, {**fitted.record, "seconds": job.deadline.elapsed}, metric
        )
        if fitted.valid_scores:  # from before the model learned those pairs
            scores = np.array([fitted.valid_scores.get(user, np.nan) for user in valid.users])
        else:
            scores = valid.scores(scorer, metric) - validation_optimism(fitted.record)
    return JobResult(result.record, result.arrays | {"valid_scores": scores.astype(np.float32)})
