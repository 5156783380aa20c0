"""What a training records, as JSON values. It becomes part of a run's record."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypeAlias

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from kgrec_dpao.inference.model_spec import ModelSpec

Metrics: TypeAlias = dict[str, dict[str, float]]  # by part of the split, then as in "ndcg@20"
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
    readout_check: dict[str, Any]  # the plain read-out against shared and per-node layer weights
    policy_history: list[dict[str, Any]]
    policy_steps: int
    policy_seconds: float


class BlendLog(TypedDict):
    """What ``auto`` tried and chose."""

    metric: str
    weights: dict[str, float]  # the fields of ``scoring.blend.Blend``
    valid: dict[str, float]  # the validation scores of the parts and of their blends
    trials: list[dict[str, Any]]


class SecondStageLog(TypedDict):
    """How ``auto``'s reranking did against the plain blend, on held-back validation users."""

    kept: bool
    score: float
    blend_score: float
    margin: float | None  # of the difference, at 95%
    users: int  # whose candidates were gathered
    held_back_users: int
    trees: int


class Choices(ModelSpec):
    """The model that was trained, and what validation measured before any refit."""

    refit: bool  # whether the model has also been fitted on the validation pairs
    metrics: Metrics
    # With auto:
    closed_form_part: NotRequired[ModelSpec]
    graph_part: NotRequired[ModelSpec]
    blend: NotRequired[BlendLog]
    second_stage: NotRequired[SecondStageLog]
    other_parts: NotRequired[dict[str, ModelSpec]]  # that nominate candidates, by their signal


def validation_optimism(record: Mapping[str, Any]) -> float:
    """By how much layer weights raise the monitored validation score through being fitted to it."""
    return record.get("readout_check", {}).get("optimism", 0.0)
