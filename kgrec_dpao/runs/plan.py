"""From a backbone's name and loose settings to a checked plan."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kgrec_dpao.dpao.config import DPAO_RECIPES, DPAOConfig
from kgrec_dpao.errors import UsageError, unknown_name
from kgrec_dpao.models.base import LayeredBackbone, Model
from kgrec_dpao.models.registry import find_model
from kgrec_dpao.settings import Settings
from kgrec_dpao.training.config import TRAINING_RECIPES, TrainingConfig

logger = logging.getLogger(__name__)
_ROUNDS_PER_EPOCH = 8


@dataclass(frozen=True)
class Plan:
    backbone: str
    model: type[Model]
    recipe: str
    config: Settings
    training: TrainingConfig | None  # None for a model without epochs
    dpao: DPAOConfig | None

    def settings(self) -> dict[str, Any]:
        """Every setting, in the form that ``make_plan`` takes."""
        groups = filter(None, (self.config, self.training, self.dpao))
        values = {key: value for group in groups for key, value in group.model_dump().items()}
        return {"recipe": self.recipe} | values


def make_plan(backbone: str | type[Model], dpao: bool, settings: Mapping[str, Any]) -> Plan:
    """Lay the given settings over the recipe's, and those over the defaults."""
    name, model = find_model(backbone)
    layered = issubclass(model, LayeredBackbone)
    if dpao and not layered:
        raise UsageError(f"{name} has no layers for DPAO to choose from; leave out --dpao.")

    given = {key.strip().lower().replace("-", "_"): value for key, value in settings.items()}
    recipe = str(given.pop("recipe", "default")).lower()
    if recipe not in TRAINING_RECIPES:
        raise UsageError(unknown_name("recipe", recipe, TRAINING_RECIPES))
    if not layered and (idle := [key for key in ("epochs", "depth") if given.pop(key, None)]):
        logger.warning("%s is solved in one step and ignores %s.", name, " and ".join(idle))

    known = {"recipe", *model.Config.model_fields}
    known |= set(TrainingConfig.model_fields if layered else ())
    known |= set(DPAOConfig.model_fields if dpao else ())
    for key in sorted(given.keys() - known):
        if layered and key in DPAOConfig.model_fields:
            raise UsageError(f"The setting {key!r} belongs to DPAO; add --dpao.")
        raise UsageError(unknown_name(f"{name} setting", key, known))

    values = {
        **(TRAINING_RECIPES[recipe] if layered else {}),
        **model.recipes.get(recipe, {}),
        **(DPAO_RECIPES[recipe] if dpao else {}),
        **given,
    }
    training = TrainingConfig.pick(values) if layered else None
    if dpao and training:  # a short run should not wait for a long policy phase
        values.setdefault("rounds", min(DPAOConfig().rounds, _ROUNDS_PER_EPOCH * training.epochs))
    policy = DPAOConfig.pick(values) if dpao else None
    return Plan(name, model, recipe, model.Config.pick(values), training, policy)
