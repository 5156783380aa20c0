"""Every public name that has been renamed. The old names keep working."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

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
# Of LayeredBackbone. A subclass may call or override either name.
BACKBONE_MEMBERS = {
    "equip": "prepare_block",
    "needs_facts": "needs_triples",
    "side_losses": "auxiliary_losses",
    "take_weights": "load_weights",
    "uses_facts": "uses_triples",
}
ATTRIBUTES_FIELDS = {"facts": "triples"}  # of what read_attributes returns
ARGUMENTS = {"message_graph": {"facts": "triples"}}
# By model: prefixes of the weights' names in stored runs and checkpoints.
WEIGHTS = {"kgin": {"relational.": "conv.relational.", "intent.": "conv.intent."}}

Function = TypeVar("Function", bound=Callable[..., Any])


def renamed(values: Mapping[str, Any], names: Mapping[str, str] = SETTINGS) -> dict[str, Any]:
    """``values`` under their present names. Given both names, the present one counts."""
    return {
        names.get(key, key): values.get(names.get(key, key), value) for key, value in values.items()
    }


def renamed_settings(values: Mapping[str, Any], declared: Collection[str]) -> dict[str, Any]:
    """``renamed``, but a user's own model may have ``declared`` a setting under an old name."""
    return renamed(values, {old: new for old, new in SETTINGS.items() if old not in declared})


def with_old_names(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings under both names, for programs that read them from a run's record."""
    return {**{old: settings[new] for old, new in SETTINGS.items() if new in settings}, **settings}


def accepts_old_arguments(function: Function) -> Function:
    """Let ``function`` take its keyword arguments under their old names too."""
    names, signature = ARGUMENTS[function.__name__], inspect.signature(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **renamed(kwargs, names))

    old = [signature.parameters[new].replace(name=name) for name, new in names.items()]
    vars(call)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), *old]
    )
    return cast(Function, call)


def mirror_members(cls: type) -> None:
    """Give each renamed member that ``cls`` defines its other name as well."""
    for old, new in BACKBONE_MEMBERS.items():
        for defined, other in ((old, new), (new, old)):
            if defined in vars(cls) and other not in vars(cls):
                setattr(cls, other, vars(cls)[defined])


def rename_weights(model: str, weights: Mapping[str, Any]) -> dict[str, Any]:
    """A state dictionary under the present names."""
    names = {
        key: new + key.removeprefix(old)
        for old, new in WEIGHTS[model].items()
        for key in weights
        if key.startswith(old)
    }
    return renamed(weights, names)
