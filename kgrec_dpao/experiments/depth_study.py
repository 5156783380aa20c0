"""``depth-study``: whether DPAO's depths beat fixed, random and shuffled ones on this data."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial

from kgrec_dpao.dpao.loop import collapsed
from kgrec_dpao.errors import UsageError, unknown_name
from kgrec_dpao.experiments.comparing import BASELINES, tuned_results
from kgrec_dpao.experiments.depth_arms import ARMS, run_arm, run_fixed
from kgrec_dpao.experiments.jobs import Entry
from kgrec_dpao.experiments.study import Results, Study, map_in_threads
from kgrec_dpao.experiments.summaries import Row, differences, in_words, score_table, summarise
from kgrec_dpao.experiments.tuning import Tuning
from kgrec_dpao.experiments.workers import JobFailed, JobResult
from kgrec_dpao.training.checkpoints import Checkpoints
from kgrec_dpao.tuning.tuner import Budget

logger = logging.getLogger(__name__)
FIXED = "fixed"
_CONTROLS = ("pair", "shuffled", "degree", "random", "redrawn")
_BASELINE_TRIALS = 9


def choose_arms(names: Iterable[str]) -> list[str]:
    """All arms, or those named and the two that every study needs."""
    known = [FIXED, *ARMS, *BASELINES]
    wanted = {name.strip().lower() for name in names} - {""} or set(known)
    for name in sorted(wanted - set(known)):
        raise UsageError(unknown_name("arm", name, known))
    return [name for name in known if name in {FIXED, "dpao", *wanted}]


def depth_study(
    study: Study, entry: Entry, arms: Sequence[str], seeds: range, seconds: float | None
) -> Results:
    """``entry`` has DPAO. ``seconds`` limits each run."""
    metric, depths = entry.settings["monitor"], range(1, entry.plan().settings()["depth"] + 1)

    def of_seed(seed: int) -> dict[str, JobResult]:
        folder = study.folder / "rounds" / str(seed)
        rounds = Checkpoints(folder, study.files) if study.workers.shares_disk else Checkpoints()

        def run(name: str) -> JobResult:
            task = partial(run_arm, name, entry, seed, seconds, rounds)
            return study.run_once(f"{name}/seed-{seed}", task)

        def run_at(depth: int) -> JobResult:
            task = partial(run_fixed, entry, depth, seed, seconds)
            return study.run_once(f"depth-{depth}/seed-{seed}", task)

        found = dict(
            zip((f"depth-{d}" for d in depths), map_in_threads(run_at, depths), strict=True)
        )
        dpao = run("dpao")
        twin = "learned" if dpao.record["depth_check"]["kept"] == "learned" else "pair"
        names = [name for name in arms if name in ARMS]
        others = map_in_threads(lambda name: dpao if name in ("dpao", twin) else run(name), names)
        return found | dict(zip(names, others, strict=True))

    by_seed = map_in_threads(of_seed, seeds)
    study.files.remove_below("rounds")
    job_results = {name: [found[name] for found in by_seed] for name in by_seed[0]}
    for name in (name for name in arms if name in BASELINES):
        tuning, budget = (
            Tuning(Entry.named(name, metric), metric),
            Budget(seconds, _BASELINE_TRIALS),
        )
        try:
            job_results[name] = tuned_results(study, tuning, budget, 1)[1]
        except JobFailed as error:
            logger.warning("%s is left out: %s", name, error)
    return {"backbone": entry.backbone, "metric": metric} | _analysed(job_results)


def _analysed(job_results: dict[str, list[JobResult]]) -> Results:
    rows = {name: summarise(name, found) for name, found in job_results.items()}
    tables = {name: score_table(found) for name, found in job_results.items()}
    fixed = [name for name in rows if name.startswith("depth-")]
    best_fixed = max(fixed, key=lambda name: rows[name]["valid"])
    for name, row in rows.items():
        row["about"] = ARMS[name].about if name in ARMS else "" if name in fixed else "tuned"
    # The verdict's own tests are corrected among themselves, so extra arms cannot change it.
    controls = [best_fixed, *(name for name in _CONTROLS if name in rows)]
    for family in (controls, [name for name in rows if name not in (*controls, "dpao")]):
        gaps = differences({name: (tables["dpao"], tables[name]) for name in family})
        for name, gap in gaps.items():
            rows[name]["dpao_ahead_by"] = gap
    variants = [name for name in rows if name in ARMS]
    for name, gap in differences({n: (tables[n], tables[best_fixed]) for n in variants}).items():
        rows[name]["to_best_fixed"] = gap
    kept = [result.record["depth_check"]["kept"] for result in job_results["dpao"]]
    return {
        "best_fixed": best_fixed,
        "fallbacks": kept.count("fixed"),
        "verdict": _verdict(rows, controls, kept.count("fixed")),
        "arms": list(rows.values()),
    }


def _verdict(rows: dict[str, Row], controls: list[str], n_fallbacks: int) -> list[str]:
    dpao, fixed = rows["dpao"], rows[controls[0]]
    signs = {name: rows[name]["dpao_ahead_by"]["sign"] for name in controls}
    unbeaten = [name for name, sign in signs.items() if sign <= 0]
    gap = fixed["dpao_ahead_by"]
    if gap["mean"] + (gap["margin"] or 0) < 0:  # uncorrected: more controls must not hide a loss
        first = "DPAO is worse than the best fixed depth here."
    elif signs[fixed["name"]] == 0:
        first = "No evidence that DPAO beats the best fixed depth here."
    elif unbeaten or n_fallbacks == dpao["seeds"] or "shuffled" not in rows:
        first = "DPAO beats the best fixed depth, but its choice per node is not shown to be why."
    else:
        first = "DPAO's depths help: they beat the best fixed depth and every control that was run."
    lines = [
        first,
        f"Against {fixed['name']}, which validation picked: {in_words(fixed['dpao_ahead_by'])}, "
        f"in {dpao['seconds'] / fixed['seconds']:.2f} times its time.",
        f"It fell back to a fixed pair of depths in {n_fallbacks} of {dpao['seeds']} seeds.",
    ]
    if unbeaten:
        lines.append(f"Controls that it does not beat beyond noise: {', '.join(unbeaten)}.")
    if dpao["depth_check"]["kept"] == "learned":
        sides = collapsed(dpao["depths"]).items()
        lines += [f"In the first seed, over 95% of the {s}s took depth {d}." for s, d in sides]
    for name in (name for name in BASELINES if name in rows):
        if rows[name]["dpao_ahead_by"]["sign"] < 0:
            lines.append(f"Tuned {name} is ahead of DPAO beyond noise.")
    return lines
