"""A model with its settings, checked and ready to fit."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch

from kgrec_dpao import distributed
from kgrec_dpao.auto import selection
from kgrec_dpao.caller import option
from kgrec_dpao.dpao.config import DPAO_RECIPES, DPAOConfig
from kgrec_dpao.dpao.phases import fit_with_dpao
from kgrec_dpao.errors import DataError, UsageError, unknown_name
from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS
from kgrec_dpao.evaluation.splits import HeldOut, affordable_users, check_metric, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import (
    BackboneConfig,
    ClosedFormModel,
    CompositeModel,
    Model,
    TrainedModel,
    is_sequential,
)
from kgrec_dpao.models.cold_start import ColdStartConfig
from kgrec_dpao.models.lookup import (
    Backbone,
    NamedModel,
    find_model,
    installed_backbones,
    is_built_in,
    named_by_user,
    needs_code,
)
from kgrec_dpao.models.own_code import PortableModel
from kgrec_dpao.pipeline.closed_form import fit_closed_form, refit_closed_form
from kgrec_dpao.pipeline.order import with_order_decided
from kgrec_dpao.pipeline.refit import refit_trained
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.settings import Search, Settings, plain_settings, read_settings
from kgrec_dpao.storage.renames import current_file_settings
from kgrec_dpao.training.attention_sizes import for_attention
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.config import (
    TRAINING_RECIPES,
    BackboneTrainerConfig,
    PairTrainerConfig,
    TrainerConfig,
)
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.memory import Footprint, check_room, free_memory
from kgrec_dpao.training.timed_scores import means, scores_in_time
from kgrec_dpao.training.trained import Fitted, fit_at_depths
from kgrec_dpao.training.trainer import Trainer
from kgrec_dpao.training.trainers import make_trainer

logger = logging.getLogger(__name__)
_ROUNDS_PER_EPOCH = 2
_BEFORE_REFIT_SHARE = 0.5  # of a time budget, at most
_SOLVING_SHARE = 0.8
_SCORING_SHARE = 0.1  # of the rest, for the validation scores


@dataclass(frozen=True)
class Plan:
    """Every training, study and update starts from one of these. ``make_plan`` makes it."""

    backbone: str
    model: type[Model]
    recipe: str
    config: Settings
    training: TrainerConfig | None  # None for a model without epochs of its own
    dpao: DPAOConfig | None
    asked: Mapping[str, Any]  # the settings that were given, as JSON values
    own: Mapping[str, PortableModel]  # the classes from outside the package, by their names

    def fit(self, ckg: CKG, job: Job, refit: bool = False) -> tuple[Scorer, Fitted]:
        """Fit on the training part and choose on validation; with ``refit``, then learn both.

        The record also has what ``spec`` says, ``refit``, and the ``metrics`` from before a refit.
        """
        data, valid = ckg.training_graph(), held_out_part(ckg, "valid")
        self.check_suits(data)
        check_metric(self.asked.get("monitor"), ckg)
        if not len(ckg.valid) and not self.model.tunes_itself:
            logger.warning("This graph has no validation part, so nothing is validated or chosen.")
        plan, share = self.sized_once(data, valid, job), _BEFORE_REFIT_SHARE if refit else 1

        def recorded(fitted: Fitted, refit: bool) -> Fitted:
            metrics = {"valid": fitted.valid_metrics} if fitted.valid_metrics or refit else {}
            record: Any = {**plan.spec(), "refit": refit, "metrics": metrics, **fitted.record}
            return replace(fitted, record=record)

        first = job if self.model.tunes_itself else job.part("fit", share)
        first = replace(first, offer=lambda own, fitted: job.offer(own, recorded(fitted, False)))
        scorer, fitted = plan.fit_on(data, valid, first)
        if fitted.problem or not (refit or self.model.tunes_itself):
            return scorer, recorded(fitted, False)
        measured = fitted.valid_metrics or _means_in_time(valid, scorer, job.deadline)
        del scorer, data  # two of EASE's matrices may not fit in memory
        both = ckg.training_graph(with_validation=True)
        scorer, fitted = plan.refit(both, fitted, job.part("refit"), may_continue=True)
        return scorer, recorded(replace(fitted, valid_metrics=measured), True)

    def fit_on(self, data: TrainingGraph, valid: HeldOut, job: Job) -> tuple[Scorer, Fitted]:
        """The first half of ``fit``, for a plan that is sized."""
        if issubclass(self.model, CompositeModel):
            return selection.fit(self, data, valid, job)
        if issubclass(self.model, ClosedFormModel):
            return fit_closed_form(
                self.model(self.config), self.recipe != "paper", data, valid, job
            )
        if self.dpao:
            return fit_with_dpao(self, data, valid, job)
        return fit_at_depths(self.trainer(data, job.device), None, data, valid, job).finished()

    def refit(
        self, data: TrainingGraph, fitted: Fitted, job: Job, may_continue: bool = False
    ) -> tuple[Scorer, Fitted]:
        """Fit on other ``data``, with what validation chose for ``fitted``."""
        if issubclass(self.model, CompositeModel):
            return selection.refit(data, fitted, job, may_continue)
        if issubclass(self.model, ClosedFormModel):
            return refit_closed_form(self.model(self.config), data, fitted, job), fitted
        return refit_trained(self, data, fitted, job, may_continue)

    @property
    def name(self) -> str:
        return self.backbone + "+dpao" * bool(self.dpao)

    @property
    def code(self) -> str | None:
        """A digest of the user's classes, so that an edited one reuses no result or checkpoint."""
        return "-".join(self.own[name].digest for name in sorted(self.own)) or None

    def settings(self) -> dict[str, Any]:
        """Every setting, in the form that ``make_plan`` takes."""
        groups = filter(None, (self.config, self.training, self.dpao))
        values = {key: value for group in groups for key, value in group.model_dump().items()}
        return {**self.asked, "recipe": self.recipe, **values}

    def spec(self) -> ModelSpec:
        """The plan as a run stores it."""
        return {"backbone": self.backbone, "dpao": bool(self.dpao), "settings": self.settings()}

    def question(self) -> dict[str, Any]:
        """The plan as it was asked for, which is how studies and unfinished runs store it."""
        code = {"code": self.code} if self.own else {}
        return {**self.spec(), "settings": dict(self.asked), **code}

    def space(self) -> Search:
        """The model's search space without the settings that were given. DPAO chooses the depth."""
        fixed = {*self.asked, *(["depth"] if self.dpao else [])}
        return {key: values for key, values in self.model.search.items() if key not in fixed}

    def given(self, settings: Mapping[str, Any]) -> "Plan":
        """This plan with some settings changed."""
        return self.part(self.backbone, {**self.asked, **settings}, bool(self.dpao))

    def part(self, name: str, settings: Mapping[str, Any], dpao: bool = False) -> "Plan":
        """The plan of another model, which may be among this one's ``own``."""
        return make_plan(name, dpao, settings, self.own)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker makes the plan again, since it may not be able to import the user's classes."""
        return make_plan, (self.backbone, bool(self.dpao), self.asked, self.own)

    def check_suits(self, data: TrainingGraph | CKG) -> None:
        if self.model.needs_repeats and not data.repeats:
            logger.warning(
                "Lists leave out a user's past items, so %s can offer only popular ones; build the "
                "graph with %s.",
                self.backbone,
                option("repeats", True),
            )
        if self.model.needs_triples and len(data.triples) == 0:
            raise DataError(
                f"{self.backbone} needs a knowledge graph and this data has no triples; build it "
                f"with {option('items')} or {option('triples')}, or use "
                f"{option('backbone', 'lightgcn')}."
            )

    def sized_for(self, data: TrainingGraph, valid: HeldOut | None = None) -> "Plan":
        """Fill in the settings that follow the data, and the memory that is free."""
        if self.training is None or not issubclass(self.model, TrainedModel):
            return self
        training = self.training
        config = with_order_decided(self.model, self.config, training, data, valid, bool(self.dpao))
        training = for_attention(self.model, config, training, data)
        if isinstance(config, ColdStartConfig) and valid is not None:
            config = config.sized_for(data, valid.relevant.indices)
        if isinstance(training, BackboneTrainerConfig) and isinstance(config, BackboneConfig):
            assert issubclass(self.model, LayeredBackbone)
            footprint = Footprint(data, self.model, config, bool(self.dpao))
            training = footprint.fitted(training, free_memory())
        if training.kernels == "auto":
            kernels = self.model.default_kernels(data, config)
            training = training.model_copy(update={"kernels": kernels})
        training = training.sized_for(data, is_sequential(config))
        sized = replace(self, config=config, training=training)
        return replace(sized, asked=sized.settings())

    def sized_once(self, data: TrainingGraph, valid: HeldOut, job: Job) -> "Plan":
        """``sized_for``. A resumed run keeps its trainer's settings, whatever memory is free."""
        if self.training is None:
            return self
        sized = self.sized_for(data, valid)
        training = cast(TrainerConfig, sized.training).model_dump()
        return sized.given(job.once("sizes", lambda: {"training": training})["training"])

    def within_budget(self, ckg: CKG, job: Job) -> "Plan":
        """A solve cannot stop early, so one that would overrun takes only the popular items."""
        is_open = getattr(self.config, "max_items", 0) is None and math.isfinite(job.deadline.end)
        if not (is_open and issubclass(self.model, ClosedFormModel)):
            return self
        model, data, seconds = self.model(self.config), ckg.training_graph(), job.deadline.remaining

        def count() -> State:
            found = model.items_in_time(data, _SOLVING_SHARE * seconds, job.device)
            return {"items": int(distributed.broadcast_value(found))}

        if (items := job.once("items", count)["items"]) == data.n_items:
            return self
        logger.warning(
            "The time budget lets %s solve for the %s most popular of %s items only.",
            *(self.backbone, f"{items:,}", f"{data.n_items:,}"),
        )
        return self.given({"max_items": items})

    def trainer(self, data: TrainingGraph, device: torch.device) -> Trainer:
        """A new model on ``data``, with its trainer."""
        assert self.training is not None
        return make_trainer(self.build(data, device), self.training)

    def build(self, data: TrainingGraph, device: torch.device) -> TrainedModel:
        kind: Any = self.model  # each subclass takes its own type of config
        model: TrainedModel = kind(kind.learns_from(data, self.config), self.config).to(device)
        if isinstance(self.training, PairTrainerConfig):
            check_room(model, free_memory())
        return model


def named_plan(backbone: Backbone, dpao: bool, settings: Mapping[str, Any]) -> Plan:
    """``make_plan`` for a caller's own arguments, whose ``MODULE:CLASS`` names are imported."""
    return make_plan(backbone, dpao, settings, imported=named_by_user)


def stored_plan(spec: ModelSpec, own_classes: Mapping[str, type[Model]]) -> Plan:
    """``make_plan`` for what a run stores. A class that only the run names is refused."""
    if not (is_built_in(spec["backbone"]) or spec["backbone"] in own_classes):
        raise UsageError(needs_code(spec["backbone"]))
    own = {name: PortableModel(model) for name, model in own_classes.items()}
    return make_plan(spec["backbone"], spec["dpao"], spec["settings"], own)


def file_settings(path: Path, backbone: Backbone) -> dict[str, Any]:
    """Those in a file, for that model. A part that would have to be imported is refused."""

    def built_in(part: Backbone) -> NamedModel:
        if isinstance(part, str) and (":" in part or part.strip().lower() in installed_backbones()):
            raise UsageError(f"{path} names the class {part}, and a file never imports code.")
        return find_model(part)

    name, model = find_model(named_by_user(backbone))
    values = read_settings(path)
    values = current_file_settings(path, values) if is_built_in(name) else values
    return _with_parts_named(model, values, built_in)


def make_plan(
    backbone: Backbone,
    dpao: bool,
    settings: Mapping[str, Any],
    own: Mapping[str, PortableModel] | None = None,
    imported: Callable[[Backbone], Backbone] = lambda backbone: backbone,
) -> Plan:
    """Lay the given settings over the recipe's, and those over the defaults. It imports nothing."""
    known, used = own or {}, dict[str, PortableModel]()

    def found(backbone: Backbone) -> NamedModel:
        if isinstance(backbone, str) and backbone in known:
            used[backbone] = known[backbone]
            return NamedModel(backbone, known[backbone].model)
        named = find_model(imported(backbone))
        if not is_built_in(named.name):
            used[named.name] = PortableModel(named.model)
        return named

    name, model = found(backbone)
    if dpao and not model.depth_sides:
        raise UsageError(
            f"{name} has no layers for DPAO to choose from; leave out {option('dpao', True)}."
        )
    given = plain_settings(_with_parts_named(model, settings, found))
    if not issubclass(model, CompositeModel):
        return _single_plan(name, model, dpao, given, used)
    policy = DPAOConfig.pick(given) if dpao or given.keys() & DPAOConfig.model_fields else None
    recipe = str(given.get("recipe", "default"))
    plan = Plan(name, model, recipe, model.Config.pick(given), None, policy, given, used)
    selection.check(plan)  # the other settings are for one of its parts
    return plan


def _with_parts_named(
    model: type[Model], settings: Mapping[str, Any], found: Callable[[Backbone], NamedModel]
) -> dict[str, Any]:
    given = {key.strip().lower().replace("-", "_"): value for key, value in settings.items()}
    for key in (key for key in model.part_settings if given.get(key)):
        value = given[key]
        if isinstance(model.Config.model_fields[key].default, list):
            several = value.split(",") if isinstance(value, str) else value
            parts = several if isinstance(several, list | tuple) else [value]
            given[key] = [found(part).name for part in parts]
        else:
            given[key] = found(value).name
    return given


def setting_groups(model: type[Model], dpao: bool) -> list[type[Settings]]:
    """Those that declare the settings which a plan for ``model`` takes."""
    return [*filter(None, [model.Config, _schedule_of(model), DPAOConfig if dpao else None])]


def _single_plan(
    name: str,
    model: type[Model],
    dpao: bool,
    given: dict[str, Any],
    own: Mapping[str, PortableModel],
) -> Plan:
    recipe = str(given.get("recipe", "default")).lower()
    if recipe not in TRAINING_RECIPES:
        raise UsageError(unknown_name("recipe", recipe, TRAINING_RECIPES))
    schedule = _schedule_of(model)
    if not schedule and (idle := [key for key in ("epochs", "depth") if given.pop(key, None)]):
        logger.warning("%s is solved in one step and ignores %s.", name, " and ".join(idle))
    if not model.depth_sides and given.pop("depth", None):
        logger.warning("%s has no layers and ignores depth.", name)

    known = {"recipe"}.union(*(group.model_fields for group in setting_groups(model, dpao)))
    for key in sorted(given.keys() - known):
        if model.depth_sides and key in DPAOConfig.model_fields:
            raise UsageError(f"The setting {key!r} belongs to DPAO; add {option('dpao', True)}.")
        raise UsageError(unknown_name(f"{name} setting", key, known))

    values = {
        **({"init": "xavier"} if recipe == "paper" and schedule is PairTrainerConfig else {}),
        **(TRAINING_RECIPES[recipe] if schedule else {}),
        **model.recipes.get(recipe, {}),
        **({"depth": model.dpao_depth} | DPAO_RECIPES[recipe] if dpao else {}),
        **given,
    }
    training = _pick_schedule(name, model, schedule, values) if schedule else None
    if dpao and training:  # a short run should not wait for a long policy phase
        values.setdefault(
            "rounds", min(DPAOConfig.pick({}).rounds, _ROUNDS_PER_EPOCH * training.epochs)
        )
    policy = DPAOConfig.pick(values) if dpao else None
    return Plan(name, model, recipe, model.Config.pick(values), training, policy, given, own)


def _means_in_time(valid: HeldOut, scorer: Scorer, deadline: Deadline) -> dict[str, float]:
    most, until = affordable_users(scorer, valid.seen.shape[1]), deadline.share(_SCORING_SHARE)
    return means(valid, scores_in_time(valid, scorer, REPORTED_CUTOFFS, most, until))


def _schedule_of(model: type[Model]) -> type[TrainerConfig] | None:
    if issubclass(model, LayeredBackbone):
        return BackboneTrainerConfig
    return PairTrainerConfig if issubclass(model, TrainedModel) else None


def _pick_schedule(
    name: str, model: type[Model], schedule: type[TrainerConfig], values: Mapping[str, Any]
) -> TrainerConfig:
    if issubclass(model, LayeredBackbone) and model.why_not_sampled:
        if values.get("execution") == "sampled":
            raise UsageError(f"{name} cannot run on sampled blocks: {model.why_not_sampled}.")
        values = {**values, "execution": "full"}
    return schedule.pick(values)
