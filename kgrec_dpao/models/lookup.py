"""Finding a model by its name, by an entry point or as ``MODULE:CLASS``.

Only ``named_by_user`` imports anything. Whatever is read from a file goes to ``find_model`` alone.
"""

import importlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import NamedTuple, TypeAlias

from kgrec_dpao.caller import spelled
from kgrec_dpao.errors import UsageError, unknown_name
from kgrec_dpao.models.base import ClosedFormModel, CompositeModel, Model, TrainedModel
from kgrec_dpao.models.registry import MODELS

ENTRY_POINT_GROUP = "kgrec_dpao.backbones"


class NamedModel(NamedTuple):
    """A class, and what runs and reports call it."""

    name: str
    model: type[Model]


Backbone: TypeAlias = str | type[Model] | NamedModel


def find_model(backbone: Backbone) -> NamedModel:
    """A registered model by its name, or a class that the caller already has."""
    if isinstance(backbone, NamedModel):
        return backbone
    if not isinstance(backbone, str):
        return NamedModel(_name_of(_checked(backbone, repr(backbone))), backbone)
    if name := _registered(backbone):
        return NamedModel(name, MODELS[name])
    if ":" in backbone or backbone.lower() in installed_backbones():
        raise UsageError(needs_code(backbone))
    raise UsageError(unknown_name("backbone", backbone, [*MODELS, *installed_backbones()]))


def named_by_user(backbone: Backbone) -> Backbone:
    """Import what a flag or an argument names. The package's own names are left as they are."""
    if not isinstance(backbone, str):
        return backbone
    name = backbone.strip()
    if ":" in name:
        return NamedModel(name, _imported(name))
    if not is_built_in(name) and (entry_point := installed_backbones().get(name.lower())):
        return NamedModel(name.lower(), _imported(f"{entry_point.module}:{entry_point.attr}"))
    return backbone


def installed_backbones() -> dict[str, EntryPoint]:
    """What other packages offer, without loading it. None may take the name of one of ours."""
    offered = entry_points(group=ENTRY_POINT_GROUP)
    return {point.name.lower(): point for point in offered if not is_built_in(point.name)}


def is_built_in(name: str) -> bool:
    return _registered(name) is not None


def class_for(recorded: Sequence[str], backbone: Backbone) -> NamedModel:
    """The class that the user names for one of a stored run's models. Its module may have moved."""
    name, model = find_model(named_by_user(backbone))
    for own in recorded:
        is_same = own.rpartition(":")[2].lower() in (name.lower(), model.__name__.lower())
        if is_same and is_built_in(own) == is_built_in(name):
            return NamedModel(own, model)
    raise UsageError(f"The run was trained with {', '.join(recorded)}, not with {name}.")


def needs_code(name: str) -> str:
    """The message for a stored run whose class the user has not named."""
    naming = spelled(python="load_run(..., backbone=CLASS)", shell="--backbone MODULE:CLASS")
    return (
        f"This needs the code of {name}, which is not one of the package's models, and a run never "
        f"imports code by itself. If you trust it, name it: {naming}."
    )


def _imported(reference: str) -> type[Model]:
    module, _, attribute = reference.partition(":")
    is_dotted = all(part.isidentifier() for part in f"{module}.{attribute}".split("."))
    if not is_dotted or module.endswith(".py"):
        raise UsageError(
            f"{reference!r} is not MODULE:CLASS; for the class MyNet in ./my_models.py, give "
            "my_models:MyNet."
        )
    if (here := str(Path.cwd())) not in sys.path:  # an installed script does not search it
        sys.path.append(here)
    importlib.invalidate_caches()
    try:
        found = pkgutil.resolve_name(reference)
    except Exception as error:  # the user's module may raise anything
        raise UsageError(
            f"Cannot import {reference}: {type(error).__name__}: {error}. Modules are looked for "
            "among the installed packages, on PYTHONPATH and in the current folder."
        ) from error
    return _checked(found, reference)


def _checked(found: object, shown: str) -> type[Model]:
    if not (
        isinstance(found, type)
        and issubclass(found, TrainedModel | ClosedFormModel | CompositeModel)
    ):
        raise UsageError(f"{shown} is not a subclass of kgrec_dpao.models.LayeredBackbone.")
    if missing := " and ".join(sorted(getattr(found, "__abstractmethods__", ()))):
        raise UsageError(f"{found.__name__} does not define {missing}.")
    return found


def _name_of(model: type[Model]) -> str:
    """A user's class that is called like one of ours must not be loaded as ours."""
    if name := next((name for name, ours in MODELS.items() if ours is model), None):
        return name
    is_taken = is_built_in(model.__name__)
    return f"{model.__module__}:{model.__name__}" if is_taken else model.__name__.lower()


def _registered(name: str) -> str | None:
    return next((known for known in MODELS if _letters(known) == _letters(name)), None)


def _letters(name: str) -> str:
    """So that KGNN-LS and sparse_ease are found too."""
    return "".join(c for c in name.lower() if c.isalnum() or c == ":")
