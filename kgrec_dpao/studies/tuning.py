"""``tune``: a hyperparameter search whose trials are the jobs of a study."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from kgrec_dpao.errors import UsageError
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.models.registry import AUTO
from kgrec_dpao.pipeline.phases import fit_and_validate
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.reports.summaries import JobResult
from kgrec_dpao.reports.verdicts import Verdict, counted, settings_text
from kgrec_dpao.settings import LogRange, Search
from kgrec_dpao.studies.jobs import Entry, working
from kgrec_dpao.studies.study import Results, Study, map_in_threads
from kgrec_dpao.studies.workers import JobFailed, Setup
from kgrec_dpao.tuning.samplers import GridSampler, Sampler, TPESampler
from kgrec_dpao.tuning.trials import Trial, Watch, best_trial, run_trial
from kgrec_dpao.tuning.tuner import Budget, search

_TRIAL_SHARE = 1 / 3  # of the budget, at most


@dataclass(frozen=True)
class Tuning:
    """A model to tune, and how."""

    entry: Entry
    metric: str
    seed: int = 0
    grid: Mapping[str, Sequence[Any]] | None = None  # tried in random order, in place of TPE

    @property
    def search(self) -> Search:
        """The model's search space, without the settings that the entry fixes."""
        return {} if self.entry.backbone == AUTO else self.entry.plan().space(self.entry.settings)

    def check_space(self) -> None:
        """Refuse a search space with an unknown setting or a bad value, before any trial fails."""
        for key, values in self.search.items() if self.entry.code else ():
            if not (isinstance(values, LogRange | list) and values):
                raise UsageError(f"search[{key!r}] must be a LogRange or a list of choices.")
            for value in values:
                self.entry.given({key: value}).plan()

    @property
    def sampler(self) -> Sampler:
        if self.grid:
            return GridSampler(self.grid, self.seed)
        return TPESampler(self.search, self.seed)

    def searched_in(self, plan: Plan) -> dict[str, Any]:
        """The values that ``plan`` has for the settings that are searched."""
        return {key: plan.settings()[key] for key in self.grid or self.search}


def tune(
    study: Study, tuning: Tuning, budget: Budget, on_trial: Callable[[Trial], None] | None = None
) -> Results:
    """The best settings and all trials. Trial 0 is the entry as it was given."""
    key, seconds = tuning.entry.key, budget.seconds and budget.seconds * _TRIAL_SHARE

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
        return study.stored(f"{key}/trial-{number}") is not None

    trials = search(
        tuning.sampler,
        run,
        budget,
        overrun=0.5,
        is_stored=is_stored,
        map_wave=map_in_threads,
        on_trial=on_trial,
    )
    best = best_trial(trials)
    return {
        "name": tuning.entry.name,
        "metric": tuning.metric,
        "best": {"number": best["number"], "score": best["score"], "settings": best["settings"]},
        "defaults": trials[0].get("values") or tuning.searched_in(tuning.entry.plan()),
        "seconds": sum(trial["seconds"] for trial in trials),
        "trials": trials,
    }


def verdict_on(found: Results) -> Verdict:
    """Of what ``tune`` found."""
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
    plan = tuning.entry.given(proposal.settings).plan()
    plan.check_suits(setup.ckg)
    with working(setup, tuning.seed, seconds) as job:
        sized = plan.sized_for(data, valid)

        def objective(watch: Watch) -> float:
            watched = replace(job, watch=watch)
            return fit_and_validate(sized, data, valid, tuning.metric, watched).score

        trial = run_trial(number, proposal, objective, lambda: job.deadline.elapsed)
        trial["values"], trial["seconds"] = tuning.searched_in(sized), job.deadline.elapsed
        return JobResult(dict(trial), {})
