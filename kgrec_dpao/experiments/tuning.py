"""``tune``: Optuna's search on validation, with the trials kept in a study's folder.

Trials run in waves. Each sees only the waves before its own, so the results are the same whether
a wave runs side by side or in turn, and whether or not the study was interrupted.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, product
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.experiments.jobs import Entry, working
from kgrec_dpao.experiments.study import Results, Study, side_by_side
from kgrec_dpao.experiments.workers import Finding, JobFailed, Setup
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.models.registry import AUTO
from kgrec_dpao.pipeline.phases import fit_model
from kgrec_dpao.settings import LogRange, Search

Trial = dict[str, Any]
_WAVE = 4
_TRIAL_SHARE = 1 / 3  # of the budget, at most
_VALIDATION_USERS = 10_000


@dataclass(frozen=True)
class Budget:
    seconds: float | None  # summed over the trials, so that more workers buy no advantage
    trials: int

    @classmethod
    def of(cls, ckg: CKG, seconds: float | None, trials: int | None) -> "Budget":
        """With neither limit given, a second for each thousand training pairs."""
        if seconds is None and trials is None:
            seconds = max(round(len(ckg.train) / 1000), 10)
        return cls(seconds, trials or 40)


@dataclass(frozen=True)
class Tuning:
    entry: Entry
    metric: str
    seed: int = 0
    grid: Mapping[str, Sequence[Any]] | None = None  # tried in random order, in place of Optuna

    @property
    def search(self) -> Search:
        """The model's own, less what the entry fixes. DPAO chooses the depth itself."""
        if self.entry.backbone == AUTO:
            return {}
        fixed = {*self.entry.settings, *(["depth"] if self.entry.dpao else [])}
        return {k: v for k, v in self.entry.plan().model.search.items() if k not in fixed}


def tune(study: Study, tuning: Tuning, budget: Budget) -> Results:
    """The best settings and all trials. Trial 0 is the entry as it is."""
    name, trials = tuning.entry.name, list[Trial]()
    limit = int(min(budget.trials, 1 + _size(tuning.grid or tuning.search)))
    seconds = budget.seconds and budget.seconds * _TRIAL_SHARE

    def run(number: int, earlier: list[Trial]) -> Trial:
        job, task = f"{name}/trial-{number}", partial(_trial, tuning, number, earlier, seconds)
        try:
            return study.find(job, task).record
        except JobFailed as error:
            if number == 0:
                raise
            failure = {"number": number, "state": "failed", "error": str(error), "seconds": 0.0}
            study.keep(job, Finding(failure, {}))
            return failure

    while n_next := _next_trials(study, name, trials, limit, budget.seconds):
        seen = trials[: len(trials) - (len(trials) - 1) % _WAVE]
        numbers = range(len(trials), len(trials) + n_next)
        trials += side_by_side(partial(run, earlier=seen), numbers)
    ended = [trial for trial in trials if trial["state"] == "complete"]
    best = max(ended, key=lambda trial: trial["score"])
    return {
        "name": name,
        "metric": tuning.metric,
        "best": {key: best[key] for key in ("number", "score", "settings")},
        "seconds": sum(trial["seconds"] for trial in trials),
        "trials": trials,
    }


def _next_trials(
    study: Study, name: str, trials: list[Trial], limit: int, seconds: float | None
) -> int:
    """How many to start: the rest of the wave, or as much of it as the time left will cover."""
    if not trials or study.known(f"{name}/trial-{len(trials)}"):
        return int(len(trials) < limit)
    n_next = min(_WAVE - (len(trials) - 1) % _WAVE, limit - len(trials))
    if seconds is None:
        return n_next
    spent = [trial["seconds"] for trial in trials]
    return int(np.clip(round((seconds - sum(spent)) / max(fmean(spent), 1e-3)), 0, n_next))


def _size(search: Mapping[str, Any]) -> float:
    sizes = [math.inf if isinstance(v, LogRange) else len(v) for v in search.values()]
    return math.prod(sizes) if sizes else 0


def _trial(
    tuning: Tuning, number: int, earlier: list[Trial], seconds: float | None, setup: Setup
) -> Finding:
    trial = _ask(tuning, number, earlier)
    settings = _from_grid(tuning, number) if tuning.grid and number else trial.params
    curve: list[float] = []

    def watch(epoch: int, score: float) -> None:
        curve.append(score)
        trial.report(score, epoch)
        if not tuning.grid and trial.should_prune():
            raise optuna.TrialPruned

    data, valid = setup.ckg.training_graph(), held_out_part(setup.ckg, "valid")
    plan = tuning.entry.given(settings).plan()
    plan.check_suits(setup.ckg)
    with working(setup, tuning.seed, seconds) as job:
        try:
            scorer, _ = fit_model(plan.sized_for(data), data, valid, replace(job, watch=watch))
            scores = curve or [valid.sample(_VALIDATION_USERS).scores(scorer, tuning.metric).mean()]
            state = "complete"
        except optuna.TrialPruned:
            scores, state = curve, "pruned"
        record = {"number": number, "state": state, "score": float(max(scores)), "curve": curve}
        return Finding(record | {"settings": settings, "seconds": job.deadline.elapsed}, {})


def _ask(tuning: Tuning, number: int, earlier: list[Trial]) -> optuna.Trial:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {} if tuning.grid else {k: _distribution(v) for k, v in tuning.search.items()}
    seed = int(np.random.SeedSequence([tuning.seed, number]).generate_state(1)[0])
    search = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=_WAVE + 1, seed=seed),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=8),
    )
    for trial in (trial for trial in earlier if trial["state"] != "failed"):
        settings = {key: trial["settings"][key] for key in space if key in trial["settings"]}
        is_pruned = trial["state"] == "pruned"
        search.add_trial(
            optuna.trial.create_trial(
                state=optuna.trial.TrialState[trial["state"].upper()],
                value=None if is_pruned else trial["score"],
                params=settings,
                distributions={key: space[key] for key in settings},
                intermediate_values=dict(zip(count(1), trial["curve"])),
            )
        )
    return search.ask(space if number else {})


def _distribution(values: LogRange | list[Any]) -> BaseDistribution:
    if not isinstance(values, LogRange):
        return CategoricalDistribution(values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return optuna.distributions.IntDistribution(values.low, values.high, log=True)
    return optuna.distributions.FloatDistribution(*values, log=True)


def _from_grid(tuning: Tuning, number: int) -> dict[str, Any]:
    assert tuning.grid
    points = list(product(*tuning.grid.values()))
    order = np.random.default_rng(tuning.seed).permutation(len(points))
    return dict(zip(tuning.grid, points[order[number - 1]], strict=True))
