"""A hyperparameter search: its trials, what proposes them, and the loop.

Trials run in waves, and each sees only the waves before its own. A sampler keeps no state, so the
results are the same in parallel, in sequence, and after an interruption.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, product
from statistics import fmean
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

from kgrec_dpao.settings import LogRange, Search
from kgrec_dpao.studies.study import map_in_threads

_WAVE, _DEFAULT_TRIALS = 4, 40
_OVERRUN = 0.5  # of an average trial's time, by which the budget may be exceeded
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


@dataclass(frozen=True)
class TPESampler:
    """Optuna's tree-structured Parzen estimator, with a median rule for pruning."""

    space: Search
    seed: int = 0

    @property
    def size(self) -> float:
        """How many trials there can be. Trial 0 has no settings, and so measures the defaults."""
        sizes = [math.inf if isinstance(v, LogRange) else len(v) for v in self.space.values()]
        return math.prod(sizes) + bool(sizes)

    def propose(self, number: int, earlier: Sequence[Trial]) -> Proposal:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space = {key: _distribution(values) for key, values in self.space.items()}
        seed = int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0])
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=_WAVE + 1, seed=seed),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=8),
        )
        for past in (trial for trial in earlier if trial["state"] != "failed"):
            # A resumed study may have tried values that the space no longer holds.
            settings = {k: v for k, v in past["settings"].items() if _holds(self.space.get(k), v)}
            study.add_trial(
                optuna.trial.create_trial(
                    state=optuna.trial.TrialState[past["state"].upper()],
                    value=None if past["state"] == "pruned" else past["score"],
                    params=settings,
                    distributions={key: space[key] for key in settings},
                    intermediate_values=dict(zip(count(1), past["curve"])),
                )
            )
        trial = study.ask(space if number else {})

        def should_prune(epoch: int, score: float) -> bool:
            trial.report(score, epoch)
            return trial.should_prune()

        return Proposal(trial.params, should_prune)


@dataclass(frozen=True)
class GridSampler:
    """The points of a grid, in random order and without repeats."""

    grid: Mapping[str, Sequence[Any]]
    seed: int = 0

    @property
    def size(self) -> float:
        return math.prod(map(len, self.grid.values())) + 1

    def propose(self, number: int, earlier: Sequence[Trial]) -> Proposal:
        if number == 0:
            return Proposal({})
        points = list(product(*self.grid.values()))
        order = np.random.default_rng(self.seed).permutation(len(points))
        return Proposal(dict(zip(self.grid, points[order[number - 1]], strict=True)))


@dataclass(frozen=True)
class Budget:
    """The limits of one model's search."""

    seconds: float | None  # summed over the trials, so that more workers are no advantage
    trials: int

    @classmethod
    def of(cls, n_pairs: int, seconds: float | None, trials: int | None) -> "Budget":
        """With neither limit given, allow a second for each thousand training pairs."""
        if seconds is None and trials is None:
            seconds = max(round(n_pairs / 1000), 10)
        return cls(seconds, trials or _DEFAULT_TRIALS)


def search(
    sampler: TPESampler | GridSampler,
    run: Callable[[Sequence[Trial], int], Trial],
    budget: Budget,
    is_stored: Callable[[int], bool] = lambda number: False,
) -> Iterator[Trial]:
    """Run trials until the budget or the sampler is exhausted. Trial 0, the defaults, always runs.

    Args:
        run: Given the earlier trials and a number, runs what ``sampler`` proposes for them.
        is_stored: Whether a trial has run before, in which case it is taken whatever time is left.
    """
    trials = [run([], 0)]
    yield trials[0]
    while (room := min(sampler.size, budget.trials) - len(trials)) > 0:
        started = (len(trials) - 1) % _WAVE  # the trials of this wave that have run
        wanted = min(room, _WAVE - started)
        if is_stored(len(trials)):
            wanted = 1
        elif budget.seconds is not None:
            spent = [trial["seconds"] for trial in trials]
            wanted = min(wanted, (budget.seconds - sum(spent)) / max(fmean(spent), 1e-3) + _OVERRUN)
        if wanted < 1:
            break
        numbers = range(len(trials), len(trials) + int(wanted))
        wave = map_in_threads(partial(run, trials[: len(trials) - started]), numbers)
        trials += wave
        yield from wave


def _holds(values: LogRange | list[Any] | None, value: Any) -> bool:
    if isinstance(values, LogRange):
        return values.low <= value <= values.high
    return value in (values or ())


def _distribution(values: LogRange | list[Any]) -> Any:
    from optuna import distributions

    if not isinstance(values, LogRange):
        return distributions.CategoricalDistribution(values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return distributions.IntDistribution(values.low, values.high, log=True)
    return distributions.FloatDistribution(*values, log=True)
