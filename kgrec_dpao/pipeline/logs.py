"""What a training records, as JSON values. It becomes part of a run's record."""

from typing import Any, NotRequired, TypeAlias

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from kgrec_dpao.inference.model_spec import ModelSpec

Metrics: TypeAlias = dict[str, dict[str, float]]  # by part of the split, then as in "ndcg@20"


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
