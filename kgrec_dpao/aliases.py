"""Every public name that has been renamed. The old names keep working."""

from collections.abc import Collection, Mapping
from typing import Any

SETTINGS = {
    "averaging": "ema_decay",
    "fact_depth": "kg_depth",
    "fact_epochs": "kg_epochs",
    "fact_interval": "kg_interval",
    "fact_l2": "kg_l2",
    "fact_weight": "kg_weight",
    "layer_rate": "layer_lr_scale",
    "run_length": "positives_per_user",
    "side_rate": "auxiliary_lr_scale",
    "check_users": "selection_users",
}
# By model: prefixes of the weights' names in stored runs and checkpoints.
WEIGHTS = {"kgin": {"relational.": "conv.relational.", "intent.": "conv.intent."}}


def renamed(values: Mapping[str, Any], names: Mapping[str, str] = SETTINGS) -> dict[str, Any]:
    """``values`` under their present names. Given both names, the present one counts."""
    return {
        names.get(key, key): values.get(names.get(key, key), value) for key, value in values.items()
    }


def renamed_settings(values: Mapping[str, Any], declared: Collection[str]) -> dict[str, Any]:
    """``renamed``, but a user's own model may have ``declared`` a setting under an old name."""
    return renamed(values, {old: new for old, new in SETTINGS.items() if old not in declared})


def rename_weights(model: str, weights: Mapping[str, Any]) -> dict[str, Any]:
    """A state dictionary under the present names."""
    names = {
        key: new + key.removeprefix(old)
        for old, new in WEIGHTS[model].items()
        for key in weights
        if key.startswith(old)
    }
    return renamed(weights, names)
