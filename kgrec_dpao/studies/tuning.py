"""One model's search, whose trials are the jobs of a study, for ``tune`` and ``compare``."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from typing import Any, cast

from kgrec_dpao.errors import UsageError
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.printable import counted
from kgrec_dpao.reports.summaries import JobResult
from kgrec_dpao.reports.verdicts import Verdict, settings_text
from kgrec_dpao.settings import LogRange
from kgrec_dpao.studies.jobs import working
from kgrec_dpao.studies.search import (
    Budget,
    GridSampler,
    TPESampler,
    Trial,
    Watch,
    run_trial,
    search,
)
from kgrec_dpao.studies.study import Results, Study
from kgrec_dpao.studies.workers import JobFailed, Setup

_TRIAL_SHARE = 1 / 3  # of the budget, at most
_VALIDATION_USERS = 10_000


@dataclass(frozen=True)
class Tuning:
    """A model to tune, and how."""

    plan: Plan
    metric: str
    seed: int = 0
    grid: Mapping[str, Sequence[Any]] | None = None  # tried in random order, in place of TPE
    fixed: Mapping[str, Any] = field(default_factory=dict)  # by the user, for one of many models

    @property
    def key(self) -> str:
        """The folder of its jobs. It follows the code, so an edited class is trained again."""
        name = re.sub(r"[^\w+.-]", "-", self.plan.name)
        fixed = sha256(json.dumps(self.fixed, sort_keys=True).encode()).hexdigest()[:6]
        return "-".join(filter(None, [name, self.plan.code, fixed * bool(self.fixed)]))

    def check_space(self) -> None:
        """Refuse a search space with an unknown setting or a bad value, before any trial fails."""
        for key, values in self.plan.space().items() if self.plan.own else ():
            if not (isinstance(values, LogRange | list) and values):
                raise UsageError(f"search[{key!r}] must be a LogRange or a list of choices.")
            for value in values:
                self.plan.given({key: value})

    @property
    def sampler(self) -> TPESampler | GridSampler:
        if self.grid:
            return GridSampler(self.grid, self.seed)
        return TPESampler(self.plan.space(), self.seed)

    def searched_in(self, plan: Plan) -> dict[str, Any]:
        """The values that ``plan`` has for the settings that are searched."""
        return {key: plan.settings()[key] for key in self.grid or self.plan.space()}


def best_settings(
    study: Study, tuning: Tuning, budget: Budget, on_trial: Callable[[Trial], None] = lambda _: None
) -> Results:
    """The best settings and all trials. Trial 0 is the plan as it was given."""
    key, seconds = tuning.key, budget.seconds and budget.seconds * _TRIAL_SHARE

    def run(earlier: Sequence[Trial], number: int) -> Trial:
        job, task = f"{key}/trial-{number}", partial(_trial, tuning, number, earlier, seconds)
        try:
            return cast(Trial, study.run_once(job, task).record)
        except JobFailed as error:
            if number == 0:
                raise
            failed: Trial = {"number": number, "state": "failed", "error": str(error), "seconds": 0}
            study.store(job, JobResult(dict(failed), {}))
            return failed

    def is_stored(number: int) -> bool:
        return bool(study.stored(f"{key}/trial-{number}"))

    trials = []
    for trial in search(tuning.sampler, run, budget, is_stored):
        trials.append(trial)
        on_trial(trial)
    # Of equal ones, the earliest.
    best = max((one for one in trials if one["state"] == "complete"), key=lambda one: one["score"])
    return {
        "name": tuning.plan.name,
        "metric": tuning.metric,
        "best": {"number": best["number"], "score": best["score"], "settings": best["settings"]},
        "defaults": trials[0].get("values") or tuning.searched_in(tuning.plan),
        "seconds": sum(trial["seconds"] for trial in trials),
        "trials": trials,
    }


def verdict_on(found: Results) -> Verdict:
    """Of what ``best_settings`` found."""
    best, trials, metric = found["best"], found["trials"], found["metric"]
    values = settings_text(found["defaults"] | best["settings"])
    score = f"a validation {metric} of {best['score']:.4f}"
    if best["number"] == 0:
        decision = f"Keep the defaults of {found['name']}{f': {values}' * bool(values)}."
        return Verdict(
            decision, f"They reach {score}, the best of {counted(len(trials), 'trial')}."
        )
    return Verdict(
        f"Train {found['name']} with {values}.",
        f"Trial {best['number']} of {len(trials)} is best, with {score}; the defaults give "
        f"{trials[0]['score']:.4f}. That gain is from one seed and the users who chose it, so it "
        "is untested and probably smaller on new data.",
    )


def _trial(
    tuning: Tuning, number: int, earlier: Sequence[Trial], seconds: float | None, setup: Setup
) -> JobResult:
    proposal = tuning.sampler.propose(number, earlier)
    data, valid = setup.ckg.training_graph(), held_out_part(setup.ckg, "valid")
    plan = tuning.plan.given(proposal.settings)
    plan.check_suits(setup.ckg)
    with working(setup, tuning.seed, seconds) as job:
        sized = plan.sized_for(data, valid)

        def objective(watch: Watch) -> float:
            scorer, fitted = sized.fit_on(data, valid, replace(job, watch=watch))
            scores = [row["valid"] for row in fitted.record.get("history", ()) if "valid" in row]
            is_changed = fitted.record.get("chosen_settings") or "readout_check" in fitted.record
            if not scores or is_changed:  # no epoch measured this scorer
                scores = [valid.sample(_VALIDATION_USERS).scores(scorer, tuning.metric).mean()]
            return max(scores)

        trial = run_trial(number, proposal, objective, lambda: job.deadline.elapsed)
        trial["values"], trial["seconds"] = tuning.searched_in(sized), job.deadline.elapsed
        return JobResult(dict(trial), {})
