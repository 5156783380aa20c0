"""A model class from outside the package: a digest of its code, and a copy for other processes."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from pydantic import BaseModel

from kgrec_dpao.errors import UsageError
from kgrec_dpao.models.base import Model

_PACKAGE = __name__.partition(".")[0]


class PortableModel:
    """A class that workers can use without its file or its notebook.

    It is pickled only on its way to this program's own workers, and is never stored.
    """

    def __init__(self, model: type[Model]) -> None:
        vars(self)["model"] = model

    @cached_property
    def model(self) -> type[Model]:
        return pickle.loads(self._pickled)

    @cached_property
    def digest(self) -> str:
        """A hash that changes with the class, and with the user's functions and constants in it.

        It reads bytecode, because a class from a notebook has no source file.
        """
        return _Code(self.model).digest

    @cached_property
    def _pickled(self) -> bytes:
        return _pickled(self.model, _Code(self.model).modules)

    def __getstate__(self) -> dict[str, Any]:
        return {"digest": self.digest, "_pickled": self._pickled}


def _pickled(model: type[Model], modules: set[str]) -> bytes:
    """By value; or by name, where a module holds something that cannot be pickled."""
    with suppress(pickle.PicklingError, TypeError), ExitStack() as stack:
        for name in modules & sys.modules.keys() - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return cloudpickle.dumps(model)
    try:
        return cloudpickle.dumps(model)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"{model.__name__} cannot be sent to a study's workers ({error}); define it in a "
            "module, and import it from there."
        ) from error


class _Code:
    """Follows what a class refers to, as far as the libraries that it builds on."""

    def __init__(self, model: type[Model]) -> None:
        self._home, self._seen = model.__module__.partition(".")[0], set[int]()
        self.modules: set[str] = set()  # those that were reached and are not installed
        self.digest = hashlib.sha256("\0".join(self._parts(model)).encode()).hexdigest()[:8]

    def _parts(self, value: Any) -> Iterator[str]:
        if isinstance(value, str | bytes | int | float | None):
            yield repr(value)
        elif isinstance(value, set | frozenset):
            yield from sorted(part for member in value for part in self._parts(member))
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            yield getattr(value, "__name__", type(value).__name__)
            for member in self._members(value):
                yield from self._parts(member)
            if not isinstance(value, type | FunctionType):  # a temporary's id may be used again
                self._seen.discard(id(value))

    def _members(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, value.co_consts]
        if isinstance(value, property):
            return [value.fget]
        if wrapped := getattr(value, "__wrapped__", None) or getattr(value, "func", None):
            return [wrapped]
        if not (isinstance(value, type | FunctionType) and self._is_own(value.__module__)):
            return []
        if isinstance(value, FunctionType):
            closure = inspect.getclosurevars(value).nonlocals
            defaults = value.__defaults__, value.__kwdefaults__
            return [value.__code__, defaults, closure, *self._globals(value)]
        members = {k: v for k, v in vars(value).items() if k[:2] != "__" or inspect.isfunction(v)}
        fields = value.model_fields if issubclass(value, BaseModel) else {}
        return [value.__bases__, members, {name: field.default for name, field in fields.items()}]

    def _globals(self, function: FunctionType) -> Iterator[Any]:
        names = list(_names(function.__code__))
        scopes = [function.__globals__]
        for scope in scopes:  # it grows by the user's modules, as in ``layers.Conv``
            for value in (scope[name] for name in names if name in scope):
                if not isinstance(value, ModuleType):
                    yield value
                elif all(vars(value) is not s for s in scopes) and self._is_own(value.__name__):
                    scopes.append(vars(value))

    def _is_own(self, module: str | None) -> bool:
        package = (module or "builtins").partition(".")[0]
        if package == _PACKAGE or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        if {"site-packages", "dist-packages"} & {*Path(file).parts}:
            return package == self._home
        self.modules.add(str(module))
        return True


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
