"""Strategies that propose hyperparameters from a model's ``search`` space.

A sampler keeps no state: its proposal depends only on the trial's number and the earlier trials.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product
from typing import Any, ClassVar, Protocol

import numpy as np

from kgrec_dpao.settings import LogRange, Search
from kgrec_dpao.tuning.trials import Proposal, Trial, best_trial

_WAVE = 4
_STEPS_PER_RANGE = 6


class Sampler(Protocol):
    wave: ClassVar[int]  # how many trials may run without knowing each other's results

    def remaining(self, trials: Sequence[Trial]) -> float:
        """How many more proposals there are after ``trials``, at least."""

    def propose(self, number: int, earlier: Sequence[Trial]) -> Proposal:
        """The settings of a trial. Trial 0 has none, and so measures the defaults."""


@dataclass(frozen=True)
class TPESampler:
    """Optuna's tree-structured Parzen estimator, with a median rule for pruning."""

    wave: ClassVar[int] = _WAVE
    space: Search
    seed: int = 0

    def remaining(self, trials: Sequence[Trial]) -> float:
        sizes = [math.inf if isinstance(v, LogRange) else len(v) for v in self.space.values()]
        return max(math.prod(sizes) + 1 - len(trials), 0) if sizes else 0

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

    wave: ClassVar[int] = _WAVE
    grid: Mapping[str, Sequence[Any]]
    seed: int = 0

    def remaining(self, trials: Sequence[Trial]) -> float:
        return math.prod(map(len, self.grid.values())) + 1 - len(trials)

    def propose(self, number: int, earlier: Sequence[Trial]) -> Proposal:
        if number == 0:
            return Proposal({})
        points = list(product(*self.grid.values()))
        order = np.random.default_rng(self.seed).permutation(len(points))
        return Proposal(dict(zip(self.grid, points[order[number - 1]], strict=True)))


@dataclass(frozen=True)
class LocalSampler:
    """Hill climbing from the defaults, for budgets of a few trials, which TPE spends at random.

    It moves one setting of the best trial by one step: down before up, and in the order of
    ``space``, so a model lists its most important setting first.
    """

    wave: ClassVar[int] = 1
    space: Search
    defaults: Mapping[str, Any]

    def remaining(self, trials: Sequence[Trial]) -> float:
        return sum(1 for _ in self._untried_neighbours(trials))

    def propose(self, number: int, earlier: Sequence[Trial]) -> Proposal:
        return Proposal(next(self._untried_neighbours(earlier)) if number else {})

    def _untried_neighbours(self, trials: Sequence[Trial]) -> Iterator[dict[str, Any]]:
        start = {key: self.defaults[key] for key in self.space}
        tried = [start | trial.get("settings", {}) for trial in trials]
        best = start | best_trial(trials)["settings"]
        for key, values in self.space.items():
            steps = _steps(values, start[key])
            place = steps.index(best[key])
            for value in steps[max(place - 1, 0) : place + 2]:
                if best | {key: value} not in tried:
                    yield best | {key: value}


def _steps(values: LogRange | list[Any], default: Any) -> list[Any]:
    """The values that hill climbing may take, in order, with ``default`` among them."""
    if not isinstance(values, LogRange):
        return values if default in values else sorted([*values, default])
    factor = (values.high / values.low) ** (1 / _STEPS_PER_RANGE)
    origin = min(max(default, values.low), values.high)
    powers = (power for power in range(-_STEPS_PER_RANGE, _STEPS_PER_RANGE + 1) if power)
    steps = {float(f"{origin * factor**power:.3g}") for power in powers}
    inside = {round(x) if _is_integer(values) else x for x in steps if _holds(values, x)}
    return sorted({default, origin, *inside})


def _holds(values: LogRange | list[Any] | None, value: Any) -> bool:
    if isinstance(values, LogRange):
        return values.low <= value <= values.high
    return value in (values or ())


def _is_integer(values: LogRange) -> bool:
    return isinstance(values.low, int) and isinstance(values.high, int)


def _distribution(values: LogRange | list[Any]) -> Any:
    from optuna import distributions

    if not isinstance(values, LogRange):
        return distributions.CategoricalDistribution(values)
    if _is_integer(values):
        return distributions.IntDistribution(int(values.low), int(values.high), log=True)
    return distributions.FloatDistribution(*values, log=True)
