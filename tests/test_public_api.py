"""What programs may rely on. A line may be added to ``public_api.txt``, but never taken out."""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

import kgrec_dpao as kg
from kgrec_dpao import aliases
from kgrec_dpao.commands.main import main
from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.training.config import BackboneTrainerConfig
from tests.support import two_tastes

MODULES = (
    "kgrec_dpao",
    "kgrec_dpao.callbacks",
    "kgrec_dpao.graph.builders",
    "kgrec_dpao.models",
    "kgrec_dpao.nn",
)


def signature(name, function):
    """A line per parameter, so that a new one changes no other's."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        by_place = f"{place}: " * (parameter.kind == parameter.POSITIONAL_OR_KEYWORD)
        is_optional = parameter.default is not parameter.empty
        yield f"{name}({by_place}{parameter.name}{'=' * is_optional})"


def python_lines():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path
            if not inspect.isclass(value):
                yield from signature(path, value)
                continue
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            yield from (f"{path}.{field.name}" for field in fields if field.name[0] != "_")
            for key in dir(value):
                member = inspect.getattr_static(value, key, None)
                own = getattr(member, "func", None) or getattr(member, "fget", member)
                is_ours = str(getattr(own, "__module__", "")).startswith("kgrec_dpao")
                if inspect.isfunction(own) and is_ours and (key[0] != "_" or key == "__init__"):
                    yield from signature(f"{path}.{key}", own)


def command_lines():
    for name, command in main.commands.items():
        yield from (f"kgrec {name} {flag}" for option in command.params for flag in option.opts)
    groups = {"trainer": BackboneTrainerConfig, "dpao": DPAOConfig}
    for name, group in (groups | {name: model.Config for name, model in MODELS.items()}).items():
        yield f"settings of {name}"
        old = [key for key, new in aliases.SETTINGS.items() if new in group.model_fields]
        yield from (f"settings of {name}: {key}" for key in [*group.model_fields, *old])


def route_lines():
    from kgrec_dpao.serving.app import make_app

    described = make_app(kg.train(two_tastes(), "pop")).openapi()
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            yield f"{method.upper()} {path}"
            yield from (f"{method.upper()} {path}?{p['name']}" for p in route.get("parameters", ()))
    for name in ("NewUser", "NewUserAndItem", "SimilarBody", "Pairs"):
        yield from (
            f"body {name}.{key}" for key in described["components"]["schemas"][name]["properties"]
        )


def test_nothing_public_has_gone_or_come_unnoticed():
    promised = set(Path(__file__).with_name("public_api.txt").read_text().splitlines())
    offered = {*python_lines(), *command_lines(), *route_lines()}
    required = {line.replace("=)", ")") for line in offered}  # a parameter may become optional
    assert not promised - offered - required, "these were promised, and must keep working"
    assert not offered - promised, "add these to public_api.txt, if they are meant to stay"
