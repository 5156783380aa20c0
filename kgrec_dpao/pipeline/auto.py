"""``--backbone auto``: a blend of tuned models, and a second stage that reranks candidates."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.errors import DataError, UsageError, unknown_name
from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS, cutoff_of
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.content import item_content
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.registry import AUTO
from kgrec_dpao.pipeline.blending import choose_blend
from kgrec_dpao.pipeline.effort import Effort, affordable_closed_form, can_walk
from kgrec_dpao.pipeline.first_stage import Tuner, other_models
from kgrec_dpao.pipeline.logs import BlendLog, Choices
from kgrec_dpao.pipeline.phases import fit_model, refit_model, sized_once
from kgrec_dpao.pipeline.plan import Plan, make_plan, tidy_keys
from kgrec_dpao.pipeline.second_stage import FEWEST_USERS, SecondStage, fit_second_stage
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.blend import Blend, BlendScorer
from kgrec_dpao.scoring.candidates import FirstStage
from kgrec_dpao.scoring.reranking import RerankingScorer
from kgrec_dpao.settings import Settings
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.trained import Fitted

logger = logging.getLogger(__name__)
_CLOSED_FORMS = ("ease", "itemknn", "sparse-ease", "gfcf", "chebycf", "rp3beta")
_CLOSED_FORM_TRIALS, _GRAPH_TRIALS = 5, 3
# Shares of the time that is left when each phase starts. The graph model's refit has the rest.
_CLOSED_FORM_SHARE, _OTHERS_SHARE, _GRAPH_SHARE = 0.2, 0.05, 0.48
_BLEND_SHARE, _SECOND_STAGE_SHARE = 0.05, 0.25
_SHORT_GRAPH_SHARE = 0.6  # without a second stage; the refit goes on from the trained weights
_ALONE_SHARE, _ALONE_TRIALS = 0.7, 12  # of a closed-form model for which no other part has time
_CLOSING_EPOCHS = 0.25  # what follows the refit's last step


class AutoConfig(Settings):
    closed_form: str | None = None  # by default, the strongest that is affordable
    graph_model: str | None = None  # by default KGIN, or LightGCN without triples
    second_stage: bool = True


@dataclass(frozen=True)
class AutoPlan:
    config: AutoConfig
    settings: dict[str, Any]  # of the graph model

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        given = tidy_keys(settings)
        own = {key: given.pop(key, None) for key in AutoConfig.model_fields}
        config = AutoConfig.pick({k: str(v).lower() for k, v in own.items() if v not in (None, "")})
        if config.closed_form and config.closed_form not in _CLOSED_FORMS:
            raise UsageError(unknown_name("closed_form", config.closed_form, _CLOSED_FORMS))
        graph_model = config.graph_model or "kgin"
        if not issubclass(make_plan(graph_model, True, given).model, LayeredBackbone):
            raise UsageError(f"auto blends a layered backbone, which {graph_model} is not.")
        return cls(config, given)


class _Recipe(NamedTuple):
    """How to fit a model again with what validation chose for it."""

    plan: Plan
    fitted: Fitted

    def refit(self, data: TrainingGraph, job: Job) -> tuple[Any, Fitted]:
        return refit_model(self.plan, data, self.fitted, job, may_continue=True)

    def spec(self) -> ModelSpec:
        """Of a closed-form model, with the chosen settings among its own."""
        return self.plan.given(self.fitted.record["chosen_settings"]).spec()


class _Selection(NamedTuple):
    """Everything that validation decides. It holds no scorer, so that the refit has the memory."""

    closed_form: _Recipe
    graph: _Recipe
    others: dict[str, _Recipe]
    blend: BlendLog
    second_stage: SecondStage | None
    metrics: dict[str, float]
    valid_scores: dict[int, float]  # by user, for a comparison to choose by


def fit_auto(plan: AutoPlan, ckg: CKG, job: Job) -> tuple[Scorer, Fitted, Choices]:
    """Choose everything on validation, then refit the first stage with the validation pairs."""
    data, valid = ckg.training_graph(), held_out_part(ckg, "valid")
    if len(valid.users) == 0:
        raise DataError("auto chooses on validation pairs, and this data has none; name a model.")
    effort = Effort.of(data, job)
    if not (effort.graph_model or plan.config.graph_model):
        return _closed_form_alone(plan, ckg, data, valid.sample(effort.validation_users), job)
    job = replace(job, deadline=job.deadline.leaving(_CLOSING_EPOCHS * effort.epoch_seconds))
    chosen = _select(plan, ckg, data, valid, effort, job)
    data, trees = ckg.training_graph(with_validation=True), None
    if chosen.second_stage:
        trees = chosen.second_stage.trees
    linear = chosen.closed_form.refit(data, job)[0]
    others = {name: other.refit(data, job)[0] for name, other in chosen.others.items() if trees}
    graph, fitted = chosen.graph.refit(data, job.part("graph-refit"))
    fitted = replace(fitted, valid_scores=chosen.valid_scores)
    blend = BlendScorer(linear, graph, Blend(**chosen.blend["weights"]))
    choices = _choices(plan, chosen)
    if trees is None:
        return blend, fitted, choices
    first_stage = FirstStage(blend, others, item_content(data), ckg.repeats)
    return RerankingScorer(first_stage, trees), fitted, choices


def _closed_form_alone(
    plan: AutoPlan, ckg: CKG, data: TrainingGraph, valid: HeldOut, job: Job
) -> tuple[Scorer, Fitted, Choices]:
    """An ordinary run of that model, tuned as far as the time allows and refitted."""
    name = plan.config.closed_form or affordable_closed_form(data, job.share(_CLOSED_FORM_SHARE))
    if name == "rp3beta" and not (
        plan.config.closed_form or can_walk(data, job.deadline.remaining)
    ):
        name = "pop"
    logger.warning("The time budget is too short for a graph model, so auto trains only %s.", name)
    metric = make_plan("kgin", True, plan.settings).settings()["monitor"]
    best, _ = Tuner(data, valid, metric).tune_closed_form(
        make_plan(name, False, {}), _ALONE_TRIALS, job.share(_ALONE_SHARE)
    )
    recipe, (metrics, by_user) = (
        _Recipe(best.plan, best.fitted),
        _measured(best.scorer, valid, metric),
    )
    del best  # two of EASE's matrices may not fit in memory
    scorer, fitted = recipe.refit(ckg.training_graph(with_validation=True), job)
    choices: Choices = {**recipe.plan.spec(), "refit": True, "metrics": {"valid": metrics}}
    return scorer, replace(fitted, valid_scores=by_user), choices


def _measured(
    scorer: Scorer, valid: HeldOut, metric: str
) -> tuple[dict[str, float], dict[int, float]]:
    """The means of all reported metrics, and each user's score by ``metric``."""
    per_user = valid.per_user(scorer, sorted({*REPORTED_CUTOFFS, cutoff_of(metric)}))
    means = {name: float(row.mean()) for name, row in per_user.items()}
    return means, dict(zip(valid.users.tolist(), per_user[metric].tolist(), strict=True))


def _select(
    plan: AutoPlan, ckg: CKG, data: TrainingGraph, valid: HeldOut, effort: Effort, job: Job
) -> _Selection:
    backbone = plan.config.graph_model or ("kgin" if len(ckg.triples) else "lightgcn")
    # Layer weights are fitted to the validation pairs, which the blend and the trees need unseen.
    graph_plan = make_plan(backbone, True, {"layer_weights": "plain"} | plan.settings)
    if not (effort.dpao or plan.settings.keys() & DPAOConfig.model_fields.keys()):
        graph_plan = make_plan(backbone, False, {"pretrain": "als"} | plan.settings)
    graph_plan.check_suits(ckg)
    graph_plan = sized_once(graph_plan, data, valid, job)
    metric = graph_plan.settings()["monitor"]
    sample = valid.sample(effort.validation_users)
    tuner = Tuner(data, valid if graph_plan.dpao else sample, metric)

    own = job.share(_CLOSED_FORM_SHARE)
    name = plan.config.closed_form or affordable_closed_form(data, own)
    linear, seconds = tuner.tune_closed_form(make_plan(name, False, {}), _CLOSED_FORM_TRIALS, own)
    reranks = plan.config.second_stage and effort.second_stage and len(valid.users) >= FEWEST_USERS
    own = job.share(_OTHERS_SHARE)
    others, scorers = _fit_others(data, name, valid, own) if reranks else ({}, {})
    job = replace(job, deadline=job.deadline.leaving(seconds + own.deadline.elapsed))  # to refit

    is_fixed = "temperature" in plan.settings or graph_plan.settings()["loss"] == "bpr"
    own = job.share(_GRAPH_SHARE if reranks or graph_plan.dpao else _SHORT_GRAPH_SHARE)
    graph = tuner.tune(graph_plan, 1 if is_fixed else _GRAPH_TRIALS, own)

    parts: tuple[Any, Any] = linear.scorer, graph.scorer
    blend = BlendScorer(*parts, Blend())
    weights, scores = choose_blend(blend, valid, metric, job.deadline.share(_BLEND_SHARE))
    blend, second_stage = replace(blend, blend=weights), None
    if reranks and job.deadline.remaining > 0:
        first_stage = FirstStage(blend, scorers, item_content(data), ckg.repeats)
        deadline = job.deadline.share(_SECOND_STAGE_SHARE)
        second_stage = fit_second_stage(first_stage, valid, metric, deadline)
    if second_stage:
        metrics, by_user = second_stage.metrics, second_stage.scores
    else:
        metrics, by_user = _measured(blend, sample, metric)
    if plan.config.second_stage and not second_stage:
        logger.info("There is too little validation data or time for a second stage.")
    recipes = (_Recipe(model.plan, model.fitted) for model in (linear, graph))
    log: BlendLog = {
        "weights": weights._asdict(),
        "valid": scores,
        "metric": metric,
        "trials": tuner.log,
    }
    return _Selection(next(recipes), next(recipes), others, log, second_stage, metrics, by_user)


def _fit_others(
    data: TrainingGraph, closed_form: str, valid: HeldOut, job: Job
) -> tuple[dict[str, _Recipe], dict[str, Scorer]]:
    recipes, scorers = {}, {}
    plans = other_models(data, closed_form, valid.repeats, job.deadline.remaining)
    for signal, plan in plans.items():
        scorers[signal], fitted = fit_model(plan, data, valid, job)
        recipes[signal] = _Recipe(plan, fitted)
    return recipes, scorers


def _choices(plan: AutoPlan, chosen: _Selection) -> Choices:
    linear, graph = chosen.closed_form, chosen.graph.plan
    names = {"closed_form": linear.plan.backbone, "graph_model": graph.backbone}
    choices: Choices = {
        "backbone": AUTO,
        "dpao": bool(graph.dpao),
        "settings": plan.config.model_dump() | names | graph.spec()["settings"],
        "refit": True,
        "metrics": {"valid": chosen.metrics},
        "closed_form_part": linear.spec(),
        "graph_part": graph.spec(),
        "blend": chosen.blend,
    }
    if chosen.second_stage:
        choices["second_stage"] = chosen.second_stage.log
        choices["other_parts"] = {name: other.spec() for name, other in chosen.others.items()}
    return choices
