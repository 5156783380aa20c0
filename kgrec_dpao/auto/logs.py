"""What ``auto`` adds to a run's record, as JSON values, and the same in words."""

from collections.abc import Iterator
from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from kgrec_dpao.inference.model_spec import ModelSpec

SECOND_STAGE = "second stage"


class ChoiceLog(TypedDict):
    """One thing that could have been shipped, beside the chosen one on the same users."""

    name: str
    score: float
    is_rule: bool
    gap: NotRequired[float]  # the chosen one's score less this one's
    margin: NotRequired[float | None]  # of the gap, at 95%
    users: NotRequired[int]


class SelectionLog(TypedDict):
    metric: str
    chosen: str
    choices: list[ChoiceLog]


class BlendLog(TypedDict):
    metric: str
    weights: dict[str, float]  # the fields of ``scoring.blend.Blend``
    valid: dict[str, float]  # the validation scores of the two models and of their blend
    trials: list[dict[str, Any]]


class SecondStageLog(TypedDict):
    """How the ranker did against the first stage, on held-back validation users."""

    kept: bool
    score: float
    blend_score: float  # the first stage's
    margin: float | None  # of the difference, at 95%
    users: int  # whose candidates were gathered
    held_back_users: int
    trees: int
    earlier_dates: NotRequired[int]  # from which some of the trees learned


class PartsLog(TypedDict, total=False):
    parts: dict[str, ModelSpec]  # by the name of their signal
    rule_settings: dict[str, dict[str, Any]]  # what validation chose for each simple rule
    selection: SelectionLog
    blend: BlendLog
    second_stage: SecondStageLog


def in_words(selection: SelectionLog) -> Iterator[str]:
    """What was chosen, and by how much it beats each simple rule, from the best one down."""
    chosen, metric = selection["chosen"], selection["metric"]
    score = next(row["score"] for row in selection["choices"] if row["name"] == chosen)
    yield f"Validation chose: {chosen}, with {metric} {score:.4f}."
    for row in sorted(selection["choices"], key=lambda row: -row["score"]):
        if row["is_rule"] and row["name"] != chosen:
            users = f"{row['users']:,}"
            margin = "" if row["margin"] is None else f" ± {row['margin']:.4f}"
            yield f"That is {row['gap']:.4f}{margin} above {row['name']} on {users} users."
