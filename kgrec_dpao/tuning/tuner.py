"""The search loop.

Trials run in waves, and each sees only the waves before its own. The results are therefore the
same whether a wave runs in parallel or in sequence, and whether or not the search was interrupted.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from kgrec_dpao.tuning.samplers import Sampler
from kgrec_dpao.tuning.trials import Trial

_DEFAULT_TRIALS = 40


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
    sampler: Sampler,
    run: Callable[[Sequence[Trial], int], Trial],
    budget: Budget,
    *,
    overrun: float = 0.0,
    is_stored: Callable[[int], bool] = lambda number: False,
    map_wave: Callable[[Any, range], Iterable[Trial]] = map,
    on_trial: Callable[[Trial], None] | None = None,
) -> list[Trial]:
    """Run trials until the budget or the sampler is exhausted. Trial 0, the defaults, always runs.

    Args:
        run: Given the earlier trials and a number, runs what ``sampler`` proposes for them.
        overrun: The share of an average trial's time by which the budget may be exceeded.
        is_stored: Whether a trial has run before, in which case it is taken whatever time is left.
        map_wave: Applies a function to the numbers of a wave, possibly in parallel.
        on_trial: Is told of each trial once its wave has ended, in order and in this thread.
    """
    trials: list[Trial] = []

    def add(ended: Iterable[Trial]) -> None:
        for trial in ended:
            trials.append(trial)
            if on_trial:
                on_trial(trial)

    add([run([], 0)])
    while room := min(sampler.remaining(trials), budget.trials - len(trials)):
        started = (len(trials) - 1) % sampler.wave  # the trials of this wave that have run
        count = min(room, sampler.wave - started)
        if is_stored(len(trials)):
            count = 1
        elif budget.seconds is not None:
            spent = [trial["seconds"] for trial in trials]
            affordable = (budget.seconds - sum(spent)) / max(fmean(spent), 1e-3)
            count = min(count, math.floor(affordable + overrun))
        if count < 1:
            break
        earlier = trials[: len(trials) - started]
        numbers = range(len(trials), len(trials) + int(count))
        add(map_wave(partial(run, earlier), numbers))
    return trials
