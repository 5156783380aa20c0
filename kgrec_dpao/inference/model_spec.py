"""What a run must record to build its model again."""

from typing import Any

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12


class ModelSpec(TypedDict):
    """A model's name and hyperparameters."""

    backbone: str
    dpao: bool
    settings: dict[str, Any]  # the model's, the trainer's and DPAO's; their classes check them
