"""``compare``: tune each model alike, train it from several seeds, and score the test part once."""

import logging
from collections.abc import Sequence
from functools import partial

from kgrec_dpao.experiments.jobs import assess
from kgrec_dpao.experiments.study import Results, Study, side_by_side
from kgrec_dpao.experiments.summaries import Row, differences, in_words, score_table, summarise
from kgrec_dpao.experiments.tuning import Budget, Tuning, tune
from kgrec_dpao.experiments.workers import Finding, JobFailed
from kgrec_dpao.models.base import ClosedFormModel
from kgrec_dpao.models.registry import MODELS

logger = logging.getLogger(__name__)
BASELINES = ("pop", "itemknn", "ease")


def tuned_findings(
    study: Study, tuning: Tuning, budget: Budget, n_seeds: int
) -> tuple[Row, list[Finding]]:
    """What the tuning chose, and a finding per seed with those settings."""
    entry, facts = tuning.entry, {"settings": {}, "trials": 0, "tuning_seconds": 0.0}
    if tuning.search or tuning.grid:
        tuned = tune(study, tuning, budget)
        entry = entry.given(tuned["best"]["settings"])
        facts = {"settings": tuned["best"]["settings"], "trials": len(tuned["trials"])}
        facts["tuning_seconds"] = tuned["seconds"]
    # auto does its own tuning, so it has the budgets of both the tuning and the final run.
    seconds = budget.seconds and budget.seconds * (1 if entry.backbone in MODELS else 2)
    is_exact = issubclass(MODELS.get(entry.backbone, object), ClosedFormModel)

    def run(seed: int) -> Finding:
        task = partial(assess, entry, seed, seconds, tuning.metric)
        return study.find(f"{entry.name}/seed-{seed}", task)

    return facts, side_by_side(run, range(tuning.seed, tuning.seed + (1 if is_exact else n_seeds)))


def compare(study: Study, tunings: Sequence[Tuning], budget: Budget, n_seeds: int) -> Results:
    def attempt(tuning: Tuning) -> tuple[Row, list[Finding]]:
        name = tuning.entry.name
        try:
            facts, findings = tuned_findings(study, tuning, budget, n_seeds)
        except JobFailed as error:
            logger.warning("%s failed: %s", name, error)
            return {"name": name, "error": str(error), "test": {}, "seconds": None}, []
        return summarise(name, findings) | facts, findings

    attempts = side_by_side(attempt, tunings)
    tables = {row["name"]: score_table(findings) for row, findings in attempts if findings}
    rows = sorted((row for row, _ in attempts), key=lambda row: -row.get("score", -1))
    ended = [row for row in rows if "error" not in row]
    # Each is set against the leader, so with the leader picked here, every pair was in play.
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
    simple = next((row["name"] for row in rows if row["name"] in BASELINES), None)
    rival = next((row["name"] for row in rows if row["name"] not in BASELINES), None)
    if simple and rival:
        is_ahead = f"{simple}|{rival}" in gaps
        behind, ahead = (simple, rival) if is_ahead else (rival, simple)
        gap = gaps[f"{behind}|{ahead}"]
        noise = "beyond" if gap["sign"] else "within"
        lines.append(
            f"{simple} is the best simple model and {rival} the best other: {behind} trails "
            f"{ahead} {noise} noise ({in_words(gap)})."
        )
    return lines
