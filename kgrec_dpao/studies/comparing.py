"""``compare``: tune each model with one budget, train it from several seeds, and test it once."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

from kgrec_dpao.caller import option
from kgrec_dpao.evaluation.significance import TOLERANCE, paired_test
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.reports.summaries import JobResult, Row, score_table, summarise
from kgrec_dpao.reports.verdicts import Verdict, listed
from kgrec_dpao.runs.baselines import simple_rules
from kgrec_dpao.studies.advice import Contender, advise, in_words
from kgrec_dpao.studies.jobs import assess
from kgrec_dpao.studies.search import Budget
from kgrec_dpao.studies.study import Results, Study, map_in_threads
from kgrec_dpao.studies.tuning import Tuning, best_settings
from kgrec_dpao.studies.workers import JobFailed

logger = logging.getLogger(__name__)
BASELINES = ("pop", "itemknn", "ease")
_SIMPLE = (*BASELINES, "trending", "buy-again")


def usual_models(ckg: CKG) -> list[str]:
    """The models to compare unless the user names others: those that can use what ``ckg`` has."""
    trained = ["als", "lightgcn", *["kgin"] * (len(ckg.triples) > 0), "auto"]
    return [*dict.fromkeys([*simple_rules(ckg), *BASELINES, *trained])]


def tuned_results(
    study: Study, tuning: Tuning, budget: Budget, n_seeds: int
) -> tuple[Row, list[JobResult]]:
    """What the tuning chose, and a result per seed with those settings."""
    plan, tuned_row = tuning.plan, {"settings": {}, "trials": 0, "tuning_seconds": 0.0}
    tuned_row |= {"defaults": {}, "tuned_valid": None}
    if tuning.sampler.size > 1:
        tuned = best_settings(study, tuning, budget)
        plan = plan.given(tuned["best"]["settings"])
        tuned_row |= {"settings": tuned["best"]["settings"], "trials": len(tuned["trials"])}
        tuned_row |= {"tuning_seconds": tuned["seconds"], "tuned_valid": tuned["best"]["score"]}
        tuned_row["defaults"] = tuned["defaults"]
    # A model that tunes itself has the budgets of both the tuning and the final run.
    seconds = budget.seconds and budget.seconds * (2 if plan.model.tunes_itself else 1)

    def run(seed: int) -> JobResult:
        task = partial(assess, plan, seed, seconds, tuning.metric)
        return study.run_once(f"{tuning.key}/seed-{seed}", task)

    return tuned_row, map_in_threads(
        run, range(tuning.seed, tuning.seed + (1 if _is_exact(plan) else n_seeds))
    )


def comparison(
    study: Study,
    tunings: Sequence[Tuning],
    budget: Budget,
    n_seeds: int,
    tolerance: float = TOLERANCE,
) -> Results:
    def attempt(tuning: Tuning) -> tuple[Row, Contender | None]:
        name = tuning.plan.name
        try:
            tuned_row, job_results = tuned_results(study, tuning, budget, n_seeds)
        except JobFailed as error:
            logger.warning("%s failed: %s", name, error)
            failure = {"name": name, "error": str(error), "test": {}}
            return failure | {"seconds": None, "peak_mb": None}, None
        row = {"peak_mb": None} | summarise(name, job_results) | tuned_row
        row["fixed"] = dict(tuning.fixed)
        row |= {"tunes_itself": True} if tuning.plan.model.tunes_itself else {}
        return row, _contender(row, job_results, draws=not _is_exact(tuning.plan))

    attempts, metric = map_in_threads(attempt, tunings), tunings[0].metric
    attempts.sort(key=lambda attempt: -attempt[0].get("score", -1))
    rows, contenders = {row["name"]: row for row, _ in attempts}, [c for _, c in attempts if c]
    results = {"metric": metric, "budget": vars(budget), "models": list(rows.values())}
    if not contenders:
        return results | Verdict("No model could be trained.").record() | {"pairs": []}

    in_given_order = [tuning.plan.name for tuning in tunings].index  # ties must not read the test
    advice = advise(sorted(contenders, key=lambda one: in_given_order(one.name)), tolerance)
    for name, row in rows.items():
        row.pop("valid", None)
        if name in advice.choice.scores:
            row["valid"] = advice.choice.scores[name]
        if name in advice.rivals:
            row["to_chosen"] = advice.rivals[name].record()
    pairs = _all_pairs(contenders)
    verdict = in_words(advice, metric, _SIMPLE)
    verdict = replace(verdict, details=(*_caveats(list(rows.values())), *verdict.details))
    return results | verdict.record() | {"confidence": advice.confidence, "pairs": pairs}


def _caveats(rows: Sequence[Row]) -> Iterator[str]:
    """What makes the comparison less than even."""
    if failed := [row["name"] for row in rows if "error" in row]:
        yield f"The verdict leaves out {listed(failed)}, which could not be trained."
    cut_short = [
        row["name"]
        for row in rows
        if any(fit.get("stopped_by") == "time budget" for fit in row.get("by_seed", ()))
    ]
    if cut_short:
        budget = option("time_budget")
        yield f"Time ran out for {listed(cut_short)}; a larger {budget} may change the order."


def _is_exact(plan: Plan) -> bool:
    """Whether the model draws nothing at random, so that one seed stands for all."""
    model = plan.model
    return issubclass(model, ClosedFormModel) and model.is_deterministic


def _contender(row: Row, job_results: Sequence[JobResult], draws: bool) -> Contender:
    has_table = all("valid_scores" in result.arrays for result in job_results)
    valid = score_table(job_results, "valid_scores") if has_table else None
    return Contender(
        row["name"], row["seconds"], score_table(job_results), valid, row["tuned_valid"], draws
    )


def _all_pairs(ranked: Sequence[Contender]) -> list[Row]:
    """Each model less each one above it on the test part. No advice rests on these."""
    pairs = list(combinations(ranked, 2))
    return [
        {"a": a.name, "b": b.name}
        | paired_test(a.test, b.test, len(pairs), draws=a.draws or b.draws).record()
        for b, a in pairs
    ]
