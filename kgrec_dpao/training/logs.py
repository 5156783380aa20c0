"""What a training records, as JSON values. It becomes part of a run's record."""

from typing import Any, TypeAlias

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

DepthCounts: TypeAlias = dict[str, dict[str, int]]  # by "user" or "item", then by depth


class TrainingLog(TypedDict, total=False):
    """How the fit went. A closed-form model has only the first three fields, and no epochs."""

    epochs: int
    seconds_per_epoch: float
    chosen_settings: dict[str, Any]  # those that validation set, such as a half-life
    best_epoch: int
    stopped_by: str
    history: list[dict[str, Any]]  # each epoch's losses, validation score and time
    refit_history: list[dict[str, Any]]
    # With DPAO:
    depths: DepthCounts  # those that the run uses
    greedy_depths: DepthCounts  # those that the agents preferred
    depth_check: dict[str, Any]  # the learned depths against the best fixed ones
    readout_check: dict[str, Any]  # the layers alone, against paths with shared and own weights
    policy_history: list[dict[str, Any]]
    policy_steps: int
    policy_seconds: float
