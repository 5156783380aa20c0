"""Typed settings: how they are declared, read from a file and checked."""

import json
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kgrec_dpao.errors import DataError, UsageError

Share = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=4096)]

_PARSERS: dict[str, Callable[[str], Any]] = {
    ".json": json.loads,
    ".toml": tomllib.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
}


class LogRange(NamedTuple):
    """Values to tune over, on a logarithmic scale. Whole bounds give whole values.

    >>> search = {"learning_rate": LogRange(0.001, 0.1), "dim": [32, 64]}
    """

    low: float
    high: float


Search = Mapping[str, LogRange | list[Any]]  # by setting: a range, or the choices


class Settings(BaseModel):
    """A frozen group of settings. Values may be given as text, as on a command line.

    The docstring beneath a field is its one description, for the help and for the reference.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def meaning_of(cls, name: str) -> str:
        """A field's description. One that only changes a default keeps that of its base class."""
        fields = (base.model_fields.get(name) for base in cls.__mro__ if issubclass(base, Settings))
        return next((field.description for field in fields if field and field.description), "")

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Build from those of ``values`` that belong to this group."""
        try:
            return cls(**{key: values[key] for key in cls.model_fields if key in values})
        except ValidationError as error:
            problem = error.errors()[0]
            key = str(problem["loc"][0])
            raise UsageError(f"Bad setting {key}={problem['input']}. {problem['msg']}.") from error


def plain_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON values. What JSON cannot hold is no valid setting either, and ``pick`` says so."""

    def plain(value: Any) -> Any:
        return value.item() if isinstance(value, np.generic) else str(value)

    return json.loads(json.dumps(dict(values), default=plain), parse_constant=str)


def read_settings(path: Path) -> dict[str, Any]:
    """The keys and values of a TOML, YAML or JSON file."""
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise UsageError(f"Cannot tell the format of {path}; name it .toml, .yaml or .json.")
    try:
        content = parse(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError as error:
        raise DataError(f"No settings file at {path}; check the path.") from error
    except (ValueError, yaml.YAMLError) as error:
        raise DataError(f"Cannot read {path}: {error}. Correct it and try again.") from error
    if not isinstance(content, dict | None):
        raise DataError(f"{path} must map settings to values, such as dim to 64.")
    return {str(key): value for key, value in (content or {}).items()}
