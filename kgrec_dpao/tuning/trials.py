"""A trial: one fit with proposed hyperparameters, scored on validation."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

Watch = Callable[[int, float], None]  # is told each epoch's number and validation score


class Trial(TypedDict):
    """The outcome, as a study stores it. A failed trial has an error in place of results."""

    number: int
    state: Literal["complete", "pruned", "failed"]
    seconds: float
    settings: NotRequired[dict[str, Any]]  # those that were proposed; none for trial 0
    values: NotRequired[dict[str, Any]]  # of every searched setting, with the defaults filled in
    score: NotRequired[float]
    curve: NotRequired[list[float]]  # the validation score after each epoch
    error: NotRequired[str]


class Proposal(NamedTuple):
    """The settings to try, and the rule that stops a poor trial early."""

    settings: dict[str, Any]
    should_prune: Callable[[int, float], bool] = lambda epoch, score: False


class _Pruned(Exception):
    pass


def run_trial(
    number: int,
    proposal: Proposal,
    objective: Callable[[Watch], float],
    clock: Callable[[], float],
) -> Trial:
    """Call ``objective``, which fits a model and returns its validation score."""
    curve, start = list[float](), clock()

    def watch(epoch: int, score: float) -> None:
        curve.append(score)
        if proposal.should_prune(epoch, score):
            raise _Pruned

    try:
        score, is_pruned = objective(watch), False
    except _Pruned:
        score, is_pruned = max(curve), True
    return {
        "number": number,
        "state": "pruned" if is_pruned else "complete",
        "score": float(score),
        "curve": curve,
        "settings": proposal.settings,
        "seconds": clock() - start,
    }


def best_trial(trials: Sequence[Trial]) -> Trial:
    """The complete trial with the highest score; of equal ones, the earliest."""
    return max((t for t in trials if t["state"] == "complete"), key=lambda trial: trial["score"])
