"""A run that loses some users."""

from dataclasses import replace

from kgrec_dpao.errors import needing_packages
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.runs.record import RunRecord
from kgrec_dpao.runs.scores import built_fingerprint
from kgrec_dpao.runs.state import RunState


def narrowed(run: RunState, ckg: CKG) -> RunState:
    """The run on what ``forget`` or ``keeping_out`` has made of its graph."""
    if not (lost := len(run.ckg.users) - len(ckg.users)):
        return run if ckg is run.ckg else replace(run, ckg=ckg)
    with needing_packages("Removing a forgotten user"):
        import torch

        from kgrec_dpao.machine import computing
        from kgrec_dpao.runs.carrying import carried_over
        from kgrec_dpao.training.job import Job

    job = Job(torch.device("cpu"))
    with computing(0, None, job.device):
        result, _ = carried_over(run, ckg, job)
    count = run.record.get("forgotten_users", 0) + lost
    built = built_fingerprint(run.record, run.ckg)
    record: RunRecord = {**run.record, "forgotten_users": count, "built_fingerprint": built}
    return replace(result, record=record)
