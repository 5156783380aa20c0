"""``--backbone auto``: tune a closed-form model and a graph model, blend them, and refit."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch

from kgrec_dpao import distributed
from kgrec_dpao.errors import DataError, UsageError, unknown_name
from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS
from kgrec_dpao.evaluation.splits import affordable_users, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import available_memory
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.linear import ease
from kgrec_dpao.models.registry import AUTO
from kgrec_dpao.pipeline.blending import choose_blend
from kgrec_dpao.pipeline.phases import Fitted, fit_model, refit_model, sized_once
from kgrec_dpao.pipeline.plan import Plan, make_plan, tidy_keys
from kgrec_dpao.runs.record import Choices
from kgrec_dpao.scoring.blend import Blend, BlendScorer
from kgrec_dpao.training.job import Job

logger = logging.getLogger(__name__)
# The setting of each closed-form model that is tuned, and the factor of a step.
_CLOSED_FORMS = {
    "ease": ("l2", 2.5),
    "itemknn": ("neighbours", 3),
    "sparse-ease": ("l2", 3),
    "gfcf": ("rank", 2),
}
_TEMPERATURE_STEP = 1.3
_CLOSED_FORM_SHARE, _GRAPH_SHARE = 0.35, 0.6  # each of the time that is then left
_EASE_FLOPS = 5e10  # per thread and second
_LONGEST_EASE = 600


@dataclass(frozen=True)
class AutoPlan:
    closed_form: str | None
    graph_model: str | None
    settings: dict[str, Any]  # of the graph model

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        given = tidy_keys(settings)
        closed_form, graph_model = (
            str(given.pop(key, None) or "").lower() or None
            for key in ("closed_form", "graph_model")
        )
        if closed_form and closed_form not in _CLOSED_FORMS:
            raise UsageError(unknown_name("closed_form", closed_form, _CLOSED_FORMS))
        if not issubclass(make_plan(graph_model or "kgin", True, given).model, LayeredBackbone):
            raise UsageError(f"auto blends a layered backbone, which {graph_model} is not.")
        return cls(closed_form, graph_model, given)


class _Trial(NamedTuple):
    plan: Plan
    scorer: Any
    fitted: Fitted
    score: float


def fit_blend(plan: AutoPlan, ckg: CKG, job: Job) -> tuple[BlendScorer, Fitted, Choices]:
    data, valid = ckg.training_graph(), held_out_part(ckg, "valid")
    if len(valid.users) == 0:
        raise DataError("auto chooses on validation pairs, and this data has none; name a model.")
    backbone = plan.graph_model or ("kgin" if len(ckg.triples) else "lightgcn")
    graph_plan = make_plan(backbone, True, plan.settings)
    graph_plan.check_suits(ckg)
    graph_plan = sized_once(graph_plan, data, job)
    metric, sample = graph_plan.settings()["monitor"], valid.sample(10_000)
    trials: list[dict[str, Any]] = []

    def tuned(first: Plan, key: str, step: float, most: int, own: Job) -> _Trial:
        def attempt(value: float) -> _Trial:
            varied = make_plan(first.backbone, bool(first.dpao), first.settings() | {key: value})
            scorer, fitted = fit_model(varied, data, valid, own.part(f"trial-{len(trials)}"))
            score = distributed.broadcast_value(float(sample.scores(scorer, metric).mean()))
            logger.info(
                "%s at %s=%s: validation %s %.4f.", first.backbone, key, value, metric, score
            )
            trials.append({"backbone": first.backbone, key: value, "score": score})
            return _Trial(varied, scorer, fitted, score)

        return _climb(attempt, first.settings()[key], step, most, own)

    own = job.share(_CLOSED_FORM_SHARE)
    name = plan.closed_form or _affordable(data, own)
    linear = tuned(make_plan(name, False, {}), *_CLOSED_FORMS[name], 5, own)
    most = 1 if "temperature" in plan.settings or graph_plan.settings()["loss"] == "bpr" else 3
    graph = tuned(graph_plan, "temperature", _TEMPERATURE_STEP, most, job.share(_GRAPH_SHARE))

    parts = BlendScorer(linear.scorer, graph.scorer, Blend())
    blend, scores = choose_blend(parts, valid, metric)
    reported = valid.sample(affordable_users(len(ckg.items)))
    metrics = {"valid": reported.evaluate(replace(parts, blend=blend), REPORTED_CUTOFFS)}
    linear, graph = linear._replace(scorer=None), graph._replace(scorer=None)
    del parts

    everything, refit = ckg.training_graph(with_validation=True), job.part("refit")
    linear_scorer: Any = refit_model(linear.plan, everything, linear.fitted, refit)[0]
    graph_scorer: Any
    graph_scorer, fitted = refit_model(graph.plan, everything, graph.fitted, refit)
    choices: Choices = {
        "backbone": AUTO,
        "dpao": True,
        "settings": {"closed_form": name, "graph_model": backbone} | graph.plan.settings(),
        "refit": True,
        "metrics": metrics,
        "closed_form_part": linear.plan.spec(),
        "graph_part": graph.plan.spec(),
        "blend": {"weights": blend._asdict(), "valid": scores, "metric": metric, "trials": trials},
    }
    return BlendScorer(linear_scorer, graph_scorer, blend), fitted, choices


def _affordable(data: TrainingGraph, job: Job) -> str:
    """EASE, if two of its matrices fit in memory and one can be solved in the time."""
    if state := job.checkpoints.load("closed-form"):
        return state["name"]
    seconds = ease.matrix_size(data) ** 3 / (_EASE_FLOPS * torch.get_num_threads())
    in_time = seconds <= min(job.deadline.remaining, _LONGEST_EASE)
    fits = distributed.broadcast_value(
        in_time and 2.5 * ease.bytes_needed(data) < available_memory()
    )
    name = "ease" if fits else "itemknn"
    job.checkpoints.save("closed-form", lambda: {"name": name}, ended=True)
    return name


def _climb(
    attempt: Callable[[Any], _Trial], start: float, step: float, most: int, job: Job
) -> _Trial:
    """Go down from ``start`` while that helps, else up, for as long as there is time."""
    best, place, count = attempt(start), 0, 1
    for direction in (-1, 1):
        while count < most and job.deadline.remaining > job.deadline.elapsed / count:
            value = type(start)(round(start * step ** (place + direction), 3))
            trial, count = attempt(value), count + 1
            if trial.score <= best.score:
                del trial  # it may be as large as the next one
                break
            best, place = trial, place + direction
        if place:
            break
    return best
