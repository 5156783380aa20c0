"""``depth-study``: whether DPAO's depths beat fixed, random and shuffled ones on this data."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import product

from kgrec_dpao.caller import option, setting
from kgrec_dpao.dpao.loop import collapsed
from kgrec_dpao.dpao.wording import describe_pair, hops
from kgrec_dpao.errors import UsageError, unknown_name
from kgrec_dpao.evaluation.significance import Difference, paired_test
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.printable import counted
from kgrec_dpao.reports.summaries import (
    JobResult,
    Row,
    score_table,
    summarise,
)
from kgrec_dpao.reports.verdicts import Verdict, finding, listed, remedy
from kgrec_dpao.studies.comparing import BASELINES, tuned_results
from kgrec_dpao.studies.depth_arms import ARMS, HOP_COSTS, hop_cost_arm, run_arm, run_fixed
from kgrec_dpao.studies.jobs import study_plan
from kgrec_dpao.studies.search import Budget
from kgrec_dpao.studies.study import Results, Study, map_in_threads
from kgrec_dpao.studies.tuning import Tuning
from kgrec_dpao.studies.workers import JobFailed
from kgrec_dpao.training.checkpoints import Checkpoints

logger = logging.getLogger(__name__)
FIXED, FRONTIER = "fixed", "frontier"
_CONTROLS = ("pair", "shared", "shuffled", "degree", "random", "redrawn")
_BASELINE_TRIALS = 9
_FIXED = "that many hops for all, and the best weights that all nodes share"
_PER_NODE = "a choice per node"


def choose_arms(names: Iterable[str]) -> list[str]:
    """All arms, or those named and the two that every study needs."""
    known = [FIXED, *ARMS, FRONTIER, *BASELINES]
    wanted = {name.strip().lower() for name in names} - {""} or set(known)
    for name in sorted(wanted - set(known)):
        raise UsageError(unknown_name("arm", name, known))
    return [name for name in known if name in {FIXED, "dpao", *wanted}]


def depth_study(
    study: Study, plan: Plan, arms: Sequence[str], seeds: range, seconds: float | None
) -> Results:
    """``plan`` has DPAO. ``seconds`` limits each run."""
    metric, depths = plan.asked["monitor"], range(1, plan.settings()["depth"] + 1)

    def of_seed(seed: int) -> dict[str, JobResult]:
        folder = study.folder / "rounds" / str(seed)
        rounds = Checkpoints(folder, study.files) if study.workers.shares_disk else Checkpoints()

        def run(name: str) -> JobResult:
            task = partial(run_arm, ARMS[name], plan, seed, seconds, rounds)
            return study.run_once(f"{name}/seed-{seed}", task)

        def run_at(depth: int) -> JobResult:
            task = partial(run_fixed, plan, (depth, depth), seed, seconds)
            return study.run_once(f"depth-{depth}/seed-{seed}", task)

        found = dict(
            zip((f"depth-{d}" for d in depths), map_in_threads(run_at, depths), strict=True)
        )
        dpao = run("dpao")
        names = [name for name in arms if name in ARMS]
        others = map_in_threads(lambda name: dpao if name == "dpao" else run(name), names)
        return found | dict(zip(names, others, strict=True))

    by_seed = map_in_threads(of_seed, seeds)
    study.files.remove_below("rounds")
    job_results = {name: [found[name] for found in by_seed] for name in by_seed[0]}
    for name in (name for name in arms if name in BASELINES):
        tuning, budget = (
            Tuning(study_plan(name, False, {}, metric), metric),
            Budget(seconds, _BASELINE_TRIALS),
        )
        try:
            job_results[name] = tuned_results(study, tuning, budget, 1)[1]
        except JobFailed as error:
            logger.warning("%s is left out: %s", name, error)
    results = {"backbone": plan.backbone, "metric": metric} | _analysed(job_results)
    if FRONTIER in arms:
        results["frontier"] = _frontier(study, plan, seeds[0], seconds, by_seed[0])
    return results


def _frontier(
    study: Study, plan: Plan, seed: int, seconds: float | None, done: Mapping[str, JobResult]
) -> list[Row]:
    """Accuracy and cost from one seed: every fixed pair of depths, and DPAO at each hop cost."""
    depths, sides = range(1, plan.settings()["depth"] + 1), plan.model.depth_sides
    pairs = product(depths, depths) if len(sides) == 2 else zip(depths, depths, strict=True)

    def of_pair(pair: tuple[int, int]) -> Row:
        user, item = pair
        name = f"depth-{user}" if user == item else f"pair-{user}-{item}"
        task = partial(run_fixed, plan, pair, seed, seconds)
        result = done.get(name) or study.run_once(f"{name}/seed-{seed}", task)
        return {"kind": FIXED, "user": user, "item": item} | _point(result)

    def of_cost(cost: float) -> Row:
        name = "hop-cost" if hop_cost_arm(cost) == ARMS["hop-cost"] else f"hop-cost-{cost}"
        task = partial(run_arm, hop_cost_arm(cost), plan, seed, seconds, Checkpoints())
        result = study.run_once(f"{name}/seed-{seed}", task)
        return {"kind": "dpao", "hop_cost": cost} | _point(result)

    usual = {"kind": "dpao", "hop_cost": plan.settings()["hop_cost"]} | _point(done["dpao"])
    return [*map_in_threads(of_pair, list(pairs)), usual, *map_in_threads(of_cost, HOP_COSTS)]


def _point(result: JobResult) -> Row:
    costs = {key: result.record.get(key) for key in ("sampled_edges", "seconds", "depths")}
    return {"score": float(result.arrays["scores"].mean())} | costs


def _analysed(job_results: dict[str, list[JobResult]]) -> Results:
    rows = {name: summarise(name, found) for name, found in job_results.items()}
    tables = {name: score_table(found) for name, found in job_results.items()}
    fixed = [name for name in rows if name.startswith("depth-")]
    best_fixed = max(fixed, key=lambda name: rows[name]["valid"])
    for name, row in rows.items():
        row["about"] = ARMS[name].about if name in ARMS else _FIXED if name in fixed else "tuned"
    # The best fixed depth is one planned test. The controls are corrected among themselves, and so
    # are the other arms, which therefore cannot change the verdict.
    controls = [name for name in _CONTROLS if name in rows]
    rest = [name for name in rows if name not in (best_fixed, *controls, "dpao")]
    gaps: dict[str, Difference] = {}
    for family in ([best_fixed], controls, rest):
        gaps |= {x: paired_test(tables["dpao"], tables[x], len(family), draws=True) for x in family}
    for name, gap in gaps.items():
        rows[name]["dpao_ahead_by"] = gap.record()
    variants = [name for name in rows if name in ARMS]
    for name in variants:
        gap = paired_test(tables[name], tables[best_fixed], len(variants), draws=True)
        rows[name]["to_best_fixed"] = gap.record()
    rows["dpao"]["to_best_fixed"] = gaps[best_fixed].record()
    kept = [_kept(result.record) for result in job_results["dpao"]]
    was_cut_short = any(_ends_at_its_best(result.record) for result in job_results[best_fixed])
    return {
        "best_fixed": best_fixed,
        "fallbacks": len(kept) - kept.count(_PER_NODE),
        **_verdict(rows, gaps, best_fixed, kept, was_cut_short).record(),
        "arms": list(rows.values()),
    }


def _kept(record: Row) -> str:
    readout = record.get("readout_check", {}).get("kept")
    if record["depth_check"]["kept"] == "learned" or readout == "per-node":
        return _PER_NODE
    return "one set of weights for all" if readout == "shared" else "a fixed pair of depths"


def _ends_at_its_best(record: Row) -> bool:
    scores = [score for _, score in record.get("curve", ())]
    return bool(scores) and scores[-1] > max(scores[:-1], default=-1)


def _advice(gap: Difference, depth: int, fixed: Row) -> str:
    """A fixed depth gets DPAO's paths here, and an ordinary training at that depth would not."""
    with_dpao = f"Train with {option('dpao', True)}"
    if gap.sign > 0:
        return f"{with_dpao}."
    if fixed.get("readout_check", {}).get("kept") != "shared":
        return f"Train with {option('depth', depth)}, without DPAO."
    if gap.sign < 0:
        return f"{with_dpao}, {option('depth', depth)} and {setting('layer_weights', 'shared')}."
    scores = fixed["readout_check"]["scores"]
    gain = scores["shared"] / (scores["plain"] or 1) - 1
    return f"{with_dpao}: its paths, which every arm here has, add {gain:.0%} on validation."


def _verdict(
    rows: dict[str, Row],
    gaps: dict[str, Difference],
    best_fixed: str,
    kept: list[str],
    was_cut_short: bool,
) -> Verdict:
    gap, dpao = gaps[best_fixed], rows["dpao"]
    unbeaten = [name for name in _CONTROLS if name in gaps and gaps[name].sign <= 0]
    depth = int(best_fixed.removeprefix("depth-"))
    fixed = f"the best fixed depth, {hops(depth)}"
    if gap.sign < 0:
        found = f"DPAO is worse than {fixed}."
    elif gap.is_open:
        found = f"There are {gap.outcome} whether DPAO beats {fixed}."
    elif gap.sign == 0:
        found = f"There is no difference between DPAO and {fixed}."
    elif was_cut_short:
        found = f"DPAO is ahead, but {fixed}, was still improving when it stopped."
    elif unbeaten or _PER_NODE not in kept or "shuffled" not in rows:
        found = f"DPAO beats {fixed}, but its choice per node is not shown to be why."
    else:
        found = f"DPAO's choice per node helps: it beats {fixed}, and every control."
    decision = f"{_advice(gap, depth, rows[best_fixed])} {found}"
    confidence = (
        f"Against {best_fixed}, which validation picked: {finding(gap)}, in "
        f"{dpao['seconds'] / rows[best_fixed]['seconds']:.2f} times its time."
    )
    choices = (f"{choice} in {kept.count(choice)}" for choice in dict.fromkeys(kept))
    details = [f"Of {counted(len(kept), 'seed')}, validation kept {listed(choices)}."]
    if dpao["depth_check"]["kept"] == "fixed":
        details.append(f"In the first, DPAO read {describe_pair(dpao['depth_check']['pair'])}.")
    if was_cut_short and gap.sign > 0:
        details.append("DPAO's rounds are extra training; allow more epochs or time to be fair.")
    if unbeaten:
        details.append(f"Controls that it is not shown to beat: {listed(unbeaten)}.")
    if dpao["depth_check"]["kept"] == "learned":
        sides = collapsed(dpao["depths"]).items()
        details += [f"In the first seed, over 95% of the {s}s took depth {d}." for s, d in sides]
    ahead = [name for name in BASELINES if name in gaps and gaps[name].sign < 0]
    details += [f"Tuned {name} is ahead of DPAO beyond noise." for name in ahead]
    details.append(remedy([gap]))
    return Verdict(decision, confidence, tuple(filter(None, details)), gap.outcome.value)
