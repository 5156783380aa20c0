"""Strategies that propose hyperparameters from a model's ``search`` space.

A sampler keeps no state: its proposal depends only on the trial's number and the earlier trials.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product
from typing import Any, ClassVar, Protocol

import numpy as np

from kgrec_dpao.settings import LogRange, Search
from kgrec_dpao.tuning.trials import Proposal, Trial

_WAVE = 4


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
