"""``forget``: a run loses some users."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from kgrec_dpao.machine import computing
from kgrec_dpao.runs.carrying import carried_over
from kgrec_dpao.runs.record import RunRecord
from kgrec_dpao.runs.scores import built_fingerprint
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.training.job import Job


def run_without_users(run: RunState, users: str | Iterable[str]) -> RunState:
    """See ``Run.forget``."""
    ckg, job = run.ckg.forget(users), Job(torch.device("cpu"))
    with computing(0, None, job.device):
        result, _ = carried_over(run, ckg, job)
    count = run.record.get("forgotten_users", 0) + len(run.ckg.users) - len(ckg.users)
    built = built_fingerprint(run.record, run.ckg)
    record: RunRecord = {**run.record, "forgotten_users": count, "built_fingerprint": built}
    return replace(result, record=record)
