"""Turning a backbone's name and settings into a validated plan."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.aliases import renamed_settings
from kgrec_dpao.dpao.config import DPAO_RECIPES, DPAOConfig
from kgrec_dpao.errors import DataError, UsageError, unknown_name
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.machine import available_memory
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import BackboneConfig, Model, TrainedModel, is_sequential
from kgrec_dpao.models.cold_start import ColdStartConfig
from kgrec_dpao.models.lookup import Backbone, NamedModel, find_model, is_built_in
from kgrec_dpao.models.sequential import SequentialConfig
from kgrec_dpao.pipeline.order import order_helps
from kgrec_dpao.settings import Search, Settings
from kgrec_dpao.training.config import (
    TRAINING_RECIPES,
    BackboneTrainerConfig,
    PairTrainerConfig,
    TrainerConfig,
)
from kgrec_dpao.training.memory import Footprint, check_room
from kgrec_dpao.training.trainer import Trainer
from kgrec_dpao.training.trainers import make_trainer

logger = logging.getLogger(__name__)
_ROUNDS_PER_EPOCH = 2


@dataclass(frozen=True)
class Plan:
    backbone: str
    model: type[Model]
    recipe: str
    config: Settings
    training: TrainerConfig | None  # None for a model without epochs
    dpao: DPAOConfig | None

    @property
    def own_class(self) -> type[Model] | None:
        """The model, if it comes from outside the package, so that its name does not find it."""
        return None if is_built_in(self.backbone) else self.model

    def settings(self) -> dict[str, Any]:
        """Every setting, in the form that ``make_plan`` takes."""
        groups = filter(None, (self.config, self.training, self.dpao))
        values = {key: value for group in groups for key, value in group.model_dump().items()}
        return {"recipe": self.recipe} | values

    def spec(self) -> ModelSpec:
        """What a run's record needs to make this plan again."""
        return {
            "backbone": self.backbone,
            "dpao": bool(self.dpao),
            "settings": self.settings(),
        }

    def space(self, fixed: Collection[str] = ()) -> Search:
        """The model's search space without ``fixed`` settings. DPAO chooses the depth itself."""
        excluded = {*fixed, *(["depth"] if self.dpao else [])}
        return {key: values for key, values in self.model.search.items() if key not in excluded}

    def given(self, settings: Mapping[str, Any]) -> "Plan":
        """This plan with some settings changed."""
        backbone = NamedModel(self.backbone, self.model)
        return make_plan(backbone, bool(self.dpao), {**self.settings(), **settings})

    def check_suits(self, ckg: CKG) -> None:
        if getattr(self.model, "needs_repeats", False) and not ckg.repeats:
            logger.warning(
                "Lists leave out a user's past items, so %s can offer only popular ones; build the "
                "graph with --repeats.",
                self.backbone,
            )
        if self.model.needs_triples and len(ckg.triples) == 0:
            raise DataError(
                f"{self.backbone} needs a knowledge graph and this data has no triples; build it "
                "with --items or --triples, or use --backbone lightgcn."
            )

    def sized_for(self, data: TrainingGraph, valid: HeldOut | None = None) -> Self:
        """Fill in the settings that follow the data, and the memory that is free."""
        training, config = self.training, self.adapted_to(data, valid).config
        if training is None or not issubclass(self.model, TrainedModel):
            return self
        if isinstance(training, BackboneTrainerConfig) and isinstance(config, BackboneConfig):
            assert issubclass(self.model, LayeredBackbone)
            footprint = Footprint(data, self.model, config, bool(self.dpao))
            training = footprint.fitted(training, _free_memory())
        if training.kernels == "auto":
            kernels = self.model.default_kernels(data, config)
            training = training.model_copy(update={"kernels": kernels})
        return replace(
            self, config=config, training=training.sized_for(data, is_sequential(config))
        )

    def adapted_to(self, data: TrainingGraph, valid: HeldOut | None) -> Self:
        """Fill in the model's own settings that follow the validation part."""
        plan = self._with_order_decided(data, valid)
        if isinstance(plan.config, ColdStartConfig) and valid is not None:
            return replace(plan, config=plan.config.sized_for(data, valid.relevant.indices))
        return plan

    def _with_order_decided(self, data: TrainingGraph, valid: HeldOut | None) -> Self:
        """Settle ``sequential=auto``. A user's attributes and BPR need a node for each user."""
        config = self.config
        if not isinstance(config, SequentialConfig) or config.sequential is False:
            return self
        is_softmax = self.settings()["loss"] == "softmax"
        if config.sequential is True:
            if data.histories.times is None:
                raise DataError("sequential=true needs times; build the graph with --time-col.")
            if not is_softmax:
                raise UsageError("sequential=true trains by sampled softmax; leave out loss=bpr.")
            return self
        is_possible = is_softmax and not (data.triples[:, ::2] < data.n_users).any()
        helps = is_possible and valid is not None and order_helps(data, valid)
        return replace(self, config=config.model_copy(update={"sequential": helps}))

    def trainer(
        self, data: TrainingGraph, device: torch.device, weights: Mapping[str, Tensor] | None = None
    ) -> Trainer:
        """A new model on ``data`` with its trainer, at random or from ``weights``."""
        assert self.training is not None
        return make_trainer(self.build(data, device, weights), self.training)

    def build(
        self, data: TrainingGraph, device: torch.device, weights: Mapping[str, Tensor] | None = None
    ) -> TrainedModel:
        kind: Any = self.model  # each subclass takes its own type of config
        model: TrainedModel = kind(kind.learns_from(data, self.config), self.config).to(device)
        if weights is None and isinstance(self.training, PairTrainerConfig):
            check_room(model, _free_memory())
        if weights:
            model.load_weights(weights)
        return model


def make_plan(backbone: Backbone, dpao: bool, settings: Mapping[str, Any]) -> Plan:
    """Lay the given settings over the recipe's, and those over the defaults."""
    name, model = find_model(backbone)
    if dpao and not model.depth_sides:
        raise UsageError(f"{name} has no layers for DPAO to choose from; leave out --dpao.")
    given = tidy_keys(settings, model.Config.model_fields)
    recipe = str(given.pop("recipe", "default")).lower()
    if recipe not in TRAINING_RECIPES:
        raise UsageError(unknown_name("recipe", recipe, TRAINING_RECIPES))
    schedule = _schedule_of(model)
    if not schedule and (idle := [key for key in ("epochs", "depth") if given.pop(key, None)]):
        logger.warning("%s is solved in one step and ignores %s.", name, " and ".join(idle))
    if not model.depth_sides and given.pop("depth", None):
        logger.warning("%s has no layers and ignores depth.", name)

    groups: list[type[Settings] | None] = [model.Config, schedule, DPAOConfig if dpao else None]
    known = {"recipe", *(key for group in groups if group for key in group.model_fields)}
    for key in sorted(given.keys() - known):
        if model.depth_sides and key in DPAOConfig.model_fields:
            raise UsageError(f"The setting {key!r} belongs to DPAO; add --dpao.")
        raise UsageError(unknown_name(f"{name} setting", key, known))

    values = {
        **({"init": "xavier"} if recipe == "paper" and schedule is PairTrainerConfig else {}),
        **(TRAINING_RECIPES[recipe] if schedule else {}),
        **tidy_keys(model.recipes.get(recipe, {}), model.Config.model_fields),
        **({"depth": model.dpao_depth} | DPAO_RECIPES[recipe] if dpao else {}),
        **given,
    }
    training = _pick_schedule(name, model, schedule, values) if schedule else None
    if dpao and training:  # a short run should not wait for a long policy phase
        values.setdefault(
            "rounds", min(DPAOConfig.pick({}).rounds, _ROUNDS_PER_EPOCH * training.epochs)
        )
    policy = DPAOConfig.pick(values) if dpao else None
    return Plan(name, model, recipe, model.Config.pick(values), training, policy)


def tidy_keys(settings: Mapping[str, Any], declared: Collection[str] = ()) -> dict[str, Any]:
    tidy = {key.strip().lower().replace("-", "_"): value for key, value in settings.items()}
    return renamed_settings(tidy, declared)


def _free_memory() -> float:
    return distributed.broadcast_value(available_memory()) / distributed.local_world_size()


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
