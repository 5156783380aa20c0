"""The names under which earlier releases stored things. Only migrations read these tables."""

from collections.abc import Mapping
from pathlib import Path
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
_KGIN_WEIGHTS = ("relational.relations", "intent.keys", "intent.logits")  # since moved into "conv"


def current_settings(
    values: Mapping[str, Any], names: Mapping[str, str] = SETTINGS
) -> dict[str, Any]:
    """Stored ``values`` under today's names. Given both names, today's counts."""
    return {names.get(key, key): values.get(names.get(key, key), x) for key, x in values.items()}


def current_file_settings(path: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Of the files of settings, a release wrote only a study's ``best.json``."""
    return current_settings(values) if path.name == "best.json" else values


def current_weights(weights: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """KGIN's stored ``weights`` under today's names. Any other mapping stays as it is."""
    names = {prefix + name: f"{prefix}conv.{name}" for name in _KGIN_WEIGHTS}
    is_old = names.keys() <= weights.keys()
    return {names.get(key, key) if is_old else key: x for key, x in weights.items()}
