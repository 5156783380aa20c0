"""What callbacks are told of a training before it starts and after it ends."""

from collections.abc import Mapping
from typing import Any

from kgrec_dpao.callbacks import Summary
from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS
from kgrec_dpao.evaluation.splits import affordable_users, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.models.registry import AUTO
from kgrec_dpao.pipeline.auto import AutoPlan
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.runs.state import RunState


def plan_summary(plan: Plan | AutoPlan, ckg: CKG, seed: int) -> Summary:
    if isinstance(plan, AutoPlan):
        return _summary(AUTO, True, ckg, seed, plan.config.model_dump() | plan.settings, {})
    return _summary(plan.backbone, bool(plan.dpao), ckg, seed, plan.settings(), {})


def run_summary(run: RunState) -> Summary:
    record = run.record
    scores = record["metrics"].get("valid")  # measured before a refit or a final fit
    if scores is None:
        valid = held_out_part(run.ckg, "valid").sample(
            affordable_users(run.scorer, len(run.ckg.items))
        )
        scores = valid.evaluate(run.scorer, REPORTED_CUTOFFS)
    settings = record["settings"] | record.get("chosen_settings", {})
    return _summary(record["backbone"], record["dpao"], run.ckg, record["seed"], settings, scores)


def _summary(
    backbone: str,
    dpao: bool,
    ckg: CKG,
    seed: int,
    settings: Mapping[str, Any],
    scores: Mapping[str, float],
) -> Summary:
    name = backbone + "+dpao" * (dpao and backbone != AUTO)
    about = {"backbone": backbone, "dpao": dpao, "dataset": ckg.name, "seed": seed}
    return Summary(name, about | dict(settings), scores)
