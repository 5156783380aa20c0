"""``--backbone auto``: tune a closed-form model and a graph model, blend them, and refit."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch

from kgrec_dpao import distributed
from kgrec_dpao.errors import DataError, UsageError, unknown_name
from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS
from kgrec_dpao.evaluation.splits import HeldOut, affordable_users, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import available_memory
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.linear import ease
from kgrec_dpao.models.registry import AUTO
from kgrec_dpao.pipeline.blending import choose_blend
from kgrec_dpao.pipeline.phases import Fitted, Validated, fit_and_validate, refit_model, sized_once
from kgrec_dpao.pipeline.plan import Plan, make_plan, tidy_keys
from kgrec_dpao.runs.record import Choices
from kgrec_dpao.scoring.blend import Blend, BlendScorer
from kgrec_dpao.training.job import Job
from kgrec_dpao.tuning.samplers import LocalSampler
from kgrec_dpao.tuning.trials import Trial, Watch, run_trial
from kgrec_dpao.tuning.tuner import Budget, search

logger = logging.getLogger(__name__)
_CLOSED_FORMS = ("ease", "itemknn", "sparse-ease", "gfcf")
_CLOSED_FORM_TRIALS, _GRAPH_TRIALS = 5, 3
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


def fit_blend(plan: AutoPlan, ckg: CKG, job: Job) -> tuple[BlendScorer, Fitted, Choices]:
    data, valid = ckg.training_graph(), held_out_part(ckg, "valid")
    if len(valid.users) == 0:
        raise DataError("auto chooses on validation pairs, and this data has none; name a model.")
    backbone = plan.graph_model or ("kgin" if len(ckg.triples) else "lightgcn")
    graph_plan = make_plan(backbone, True, plan.settings)
    graph_plan.check_suits(ckg)
    graph_plan = sized_once(graph_plan, data, valid, job)
    metric = graph_plan.settings()["monitor"]
    tuner = _Tuner(data, valid, metric)

    own = job.share(_CLOSED_FORM_SHARE)
    name = plan.closed_form or _affordable(data, own)
    linear: Any = tuner.tune(make_plan(name, False, {}), _CLOSED_FORM_TRIALS, own)
    is_fixed = "temperature" in plan.settings or graph_plan.settings()["loss"] == "bpr"
    graph: Any = tuner.tune(graph_plan, 1 if is_fixed else _GRAPH_TRIALS, job.share(_GRAPH_SHARE))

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
        "blend": {
            "weights": blend._asdict(),
            "valid": scores,
            "metric": metric,
            "trials": tuner.log,
        },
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


@dataclass
class _Tuner:
    """Tunes models in this process, and keeps a log of all their trials."""

    data: TrainingGraph
    valid: HeldOut
    metric: str
    log: list[dict[str, Any]] = field(default_factory=list)

    def tune(self, plan: Plan, n_trials: int, job: Job) -> Validated:
        """The best model. Only that one is kept, since each may take much of the memory."""
        sampler = LocalSampler(plan.space(), plan.settings())
        best: list[Validated] = []

        def run(earlier: Sequence[Trial], number: int) -> Trial:
            proposal = sampler.propose(number, earlier)
            varied, own = plan.given(proposal.settings), job.part(f"trial-{len(self.log)}")

            def objective(_: Watch) -> float:
                result = fit_and_validate(varied, self.data, self.valid, self.metric, own)
                best[:] = [max([*best, result], key=lambda model: model.score)]
                return result.score

            trial = run_trial(number, proposal, objective, lambda: job.deadline.elapsed)
            self._note(varied, trial["score"])
            return trial

        seconds = job.deadline.remaining
        search(sampler, run, Budget(seconds if math.isfinite(seconds) else None, n_trials))
        return best[0]

    def _note(self, plan: Plan, score: float) -> None:
        settings = {key: plan.settings()[key] for key in plan.space()}
        self.log.append({"backbone": plan.backbone, **settings, "score": score})
        shown = ", ".join(f"{key}={value}" for key, value in settings.items())
        logger.info("%s with %s: validation %s %.4f.", plan.backbone, shown, self.metric, score)
