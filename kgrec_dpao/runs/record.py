"""What a run records about its training.

The record is stored as ``run.json`` and stays a plain dictionary of JSON values. To add a field,
declare it here or in ``training.logs``. Older runs lack it, so it is optional or migrated.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from kgrec_dpao.auto.logs import PartsLog
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.scoring.blend import CLOSED_FORM, GRAPH
from kgrec_dpao.training.logs import TrainingLog


class Choices(ModelSpec):
    """The model that was trained, and its scores."""

    refit: bool  # whether the model has also been fitted on the validation pairs
    fitted_to_valid: NotRequired[bool]  # whether some weights have, even without a refit
    metrics: dict[str, dict[str, float]]  # by part of the split, then as in "ndcg@20"
    evaluation: NotRequired[dict[str, Any]]  # the rest of what ``Run.evaluate`` gave for them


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
    baselines: dict[str, dict[str, float]]  # the simple rules' scores, on those estimates' users
    built_fingerprint: str  # of its graph as that was built, where its own copy differs
    updates: list[UpdateLog]
    forgotten_users: int


@with_config(ConfigDict(strict=True))
class RunRecord(Choices, TrainingLog, PartsLog, Provenance, Lifecycle):
    """All fields of ``Run.record``."""


def checked_record(content: Mapping[str, Any]) -> RunRecord:
    """A stored record, whose declared fields have their types. Unknown fields are kept."""
    try:
        TypeAdapter(RunRecord).validate_python(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error
    return cast(RunRecord, dict(content))


def trained_part(record: RunRecord) -> ModelSpec:
    """The run's one model; or of its parts, the one whose weights it holds, if any has weights."""
    parts = record.get("parts", {})
    return parts.get(GRAPH) or parts.get(CLOSED_FORM) or next(iter(parts.values()), record)


def model_names(record: RunRecord) -> list[str]:
    return [record["backbone"], *(part["backbone"] for part in record.get("parts", {}).values())]


def with_metrics(record: RunRecord, results: Mapping[str, Any]) -> RunRecord:
    """A copy of ``record`` that also holds the metrics among ``Run.evaluate``'s results."""
    known = record["metrics"]
    new = {part: known.get(part, {}) | results[part] for part in ("valid", "test")}
    return {**record, "metrics": known | new}
