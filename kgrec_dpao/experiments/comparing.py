"""``compare``: tune each model with one budget, train it from several seeds, and test it once."""

import logging
from collections.abc import Sequence
from functools import partial

from kgrec_dpao.experiments.jobs import assess
from kgrec_dpao.experiments.study import Results, Study, map_in_threads
from kgrec_dpao.experiments.summaries import Row, differences, in_words, score_table, summarise
from kgrec_dpao.experiments.tuning import Tuning, tune
from kgrec_dpao.experiments.workers import JobFailed, JobResult
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.registry import AUTO
from kgrec_dpao.tuning.tuner import Budget

logger = logging.getLogger(__name__)
BASELINES = ("pop", "itemknn", "ease")
_SIMPLE = (*BASELINES, "trending", "buy-again")


def usual_models(ckg: CKG) -> list[str]:
    """The models to compare unless the user names others: those that can use what ``ckg`` has."""
    applies = {
        "trending": ckg.events is not None and ckg.events.train.is_dated,
        "buy-again": ckg.repeats,
        "kgin": len(ckg.triples) > 0,
    }
    return [name for name in (*_SIMPLE, "lightgcn", "kgin") if applies.get(name, True)]


def tuned_results(
    study: Study, tuning: Tuning, budget: Budget, n_seeds: int
) -> tuple[Row, list[JobResult]]:
    """What the tuning chose, and a result per seed with those settings."""
    entry, tuned_row = tuning.entry, {"settings": {}, "trials": 0, "tuning_seconds": 0.0}
    if tuning.search or tuning.grid:
        tuned = tune(study, tuning, budget)
        entry = entry.given(tuned["best"]["settings"])
        tuned_row = {"settings": tuned["best"]["settings"], "trials": len(tuned["trials"])}
        tuned_row["tuning_seconds"] = tuned["seconds"]
    # auto does its own tuning, so it has the budgets of both the tuning and the final run.
    seconds = budget.seconds and budget.seconds * (2 if entry.backbone == AUTO else 1)
    model = entry.model_class
    is_exact = issubclass(model, ClosedFormModel) and model.is_deterministic

    def run(seed: int) -> JobResult:
        task = partial(assess, entry, seed, seconds, tuning.metric)
        return study.run_once(f"{entry.key}/seed-{seed}", task)

    return tuned_row, map_in_threads(
        run, range(tuning.seed, tuning.seed + (1 if is_exact else n_seeds))
    )


def compare(study: Study, tunings: Sequence[Tuning], budget: Budget, n_seeds: int) -> Results:
    def attempt(tuning: Tuning) -> tuple[Row, list[JobResult]]:
        name = tuning.entry.name
        try:
            tuned_row, job_results = tuned_results(study, tuning, budget, n_seeds)
        except JobFailed as error:
            logger.warning("%s failed: %s", name, error)
            return {"name": name, "error": str(error), "test": {}, "seconds": None}, []
        return summarise(name, job_results) | tuned_row, job_results

    attempts = map_in_threads(attempt, tunings)
    tables = {row["name"]: score_table(job_results) for row, job_results in attempts if job_results}
    rows = sorted((row for row, _ in attempts), key=lambda row: -row.get("score", -1))
    ended = [row for row in rows if "error" not in row]
    # The leader is picked from these scores, so the correction must cover every pair.
    names = [row["name"] for row in ended]
    pairs = {
        f"{later}|{earlier}": (tables[later], tables[earlier])
        for index, earlier in enumerate(names)
        for later in names[index + 1 :]
    }
    gaps = differences(pairs)
    for row in ended[1:]:
        row["to_best"] = gaps[f"{row['name']}|{names[0]}"]
    for row in rows:
        row.setdefault("peak_mb", None)
    metric = tunings[0].metric
    return {
        "metric": metric,
        "budget": vars(budget),
        "verdict": _verdict(ended, gaps, metric),
        "models": rows,
        "pairs": [dict(zip("ab", key.split("|"), strict=True)) | gap for key, gap in gaps.items()],
    }


def _verdict(rows: list[Row], gaps: dict[str, Row], metric: str) -> list[str]:
    if not rows:
        return ["No model could be trained; the table says why."]
    best, *others = rows
    lines = [f"{best['name']} has the highest {metric}, {best['score']:.4f}."]
    level = [row for row in others if row["to_best"]["sign"] == 0]
    if level:
        cheapest = min([best, *level], key=lambda row: row["seconds"])
        lines.append(f"Within noise of it: {', '.join(row['name'] for row in level)}.")
        lines.append(
            f"Ship {cheapest['name']}: of these it trains fastest, in {cheapest['seconds']:.1f} s."
        )
    elif others:
        lines.append(f"Ship {best['name']}: it is ahead of every other model beyond noise.")
    simple = next((row["name"] for row in rows if row["name"] in _SIMPLE), None)
    other = next((row["name"] for row in rows if row["name"] not in _SIMPLE), None)
    if simple and other:
        is_ahead = f"{simple}|{other}" in gaps
        behind, ahead = (simple, other) if is_ahead else (other, simple)
        gap = gaps[f"{behind}|{ahead}"]
        noise = "beyond" if gap["sign"] else "within"
        lines.append(
            f"{simple} is the best simple model and {other} the best other: {behind} trails "
            f"{ahead} {noise} noise ({in_words(gap)})."
        )
    return lines
