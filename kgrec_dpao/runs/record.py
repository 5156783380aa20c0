"""What a run records about its training.

The record is stored as ``run.json`` and stays a plain dictionary of JSON values. To add a field,
declare it here. Older runs lack it, so it belongs among the optional fields.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypeAlias, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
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


class Provenance(TypedDict, total=False):
    """Where and how the run was made."""

    dataset: str | None
    seed: int
    threads: int
    time_budget: float | None
    versions: dict[str, str]
    seconds: float
    added_items: int  # by ``Run.with_items``


class UpdateLog(TypedDict):
    """What one update added."""

    events: int
    users: int
    items: int
    trained: bool  # whether it had a time budget
    epochs: int


class Lifecycle(TypedDict, total=False):
    """What has become of the run since validation made its choices."""

    final: bool  # whether it was fitted on every event of its graph
    estimates: dict[str, Any]  # ``Run.evaluate``'s results from before it took in held-out events
    built_fingerprint: str  # of its graph as that was built, where its own copy differs
    updates: list[UpdateLog]
    forgotten_users: int


@with_config(ConfigDict(strict=True))
class RunRecord(Choices, TrainingLog, Provenance, Lifecycle):
    """All fields of ``Run.record``."""


def checked_record(content: Mapping[str, Any]) -> RunRecord:
    """A stored record, whose declared fields have their types. Unknown fields are kept."""
    try:
        TypeAdapter(RunRecord).validate_python(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error
    return cast(RunRecord, dict(content))


def validation_optimism(record: Mapping[str, Any]) -> float:
    """By how much layer weights raise the monitored validation score through being fitted to it."""
    return record.get("readout_check", {}).get("optimism", 0.0)


def trained_part(record: RunRecord) -> ModelSpec:
    """The model whose weights the run holds, which for ``auto`` is its graph model."""
    return record.get("graph_part", record)


def with_metrics(record: RunRecord, results: Mapping[str, Any]) -> RunRecord:
    """A copy of ``record`` that also holds the metrics among ``Run.evaluate``'s results."""
    known = record["metrics"]
    new = {part: known.get(part, {}) | results[part] for part in ("valid", "test")}
    return {**record, "metrics": known | new}
