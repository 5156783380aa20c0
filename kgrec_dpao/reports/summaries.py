"""A trained model's figures on the test part, and their means over seeds."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from kgrec_dpao.evaluation.breakdown import breakdown
from kgrec_dpao.evaluation.groups import repeats_and_new_items
from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS, cutoff_of
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.reports.samples import sample_lists
from kgrec_dpao.scoring.base import Scorer

Row = dict[str, Any]
_AVERAGED = ("seconds", "peak_mb", "valid", "coverage", "novelty", "popularity_bias")
_ALSO_AVERAGED = ("policy_seconds", "sampled_edges", "cpu_seconds")
_OF_EACH_SEED = (
    *("curve", "best_epoch", "stopped_by"),
    *("depths", "greedy_depths", "depth_check", "readout_check", "policy_history"),
)
_FROM_THE_FIRST = ("curve", "sample", "depths", "depth_check", "readout_check", "policy_history")
_KEPT = (
    *("seconds", "epochs", "best_epoch", "stopped_by", "policy_seconds"),
    *("depths", "greedy_depths", "depth_check", "readout_check", "policy_history"),
)


class JobResult(NamedTuple):
    """What was measured of one training."""

    record: dict[str, Any]  # JSON values
    arrays: dict[str, np.ndarray]


def scored(
    ckg: CKG,
    scorer: Scorer,
    training: Mapping[str, Any],
    metric: str,
    max_users: int | None = None,
    by_novelty: bool = True,
) -> JobResult:
    """A trained model's figures, and its ``scores`` for each user of the test part."""
    test, ks = held_out_part(ckg, "test"), sorted({*REPORTED_CUTOFFS, cutoff_of(metric)})
    test = test.sample(max_users or len(test.users))
    lists = test.lists(scorer, max(ks))
    per_user = test.metrics(lists, ks)
    history = [row for row in training.get("history", ()) if "valid" in row]
    record = {
        **{key: training[key] for key in _KEPT if key in training},
        "test": {name: float(scores.mean()) for name, scores in per_user.items()},
        "valid": max((row["valid"] for row in history), default=None),
        "curve": [[row["seconds"], row["valid"]] for row in history],
        "sample": sample_lists(ckg, test, lists, per_user[metric]),
        **breakdown(test, lists, metric),
        "by_novelty": [
            {
                "kind": kind,
                "size": len(part.users),
                "score": float(part.scores(scorer, metric).mean()),
            }
            for kind, part in repeats_and_new_items(test).items()
            if len(part.users) and by_novelty
        ],
    }
    return JobResult(record, {"scores": per_user[metric].astype(np.float32)})


def score_table(job_results: Sequence[JobResult], name: str = "scores") -> np.ndarray:
    """(seeds, users)"""
    return np.stack([result.arrays[name] for result in job_results])


def summarise(name: str, job_results: Sequence[JobResult]) -> Row:
    records, table = [result.record for result in job_results], score_table(job_results)
    first, overall = records[0], estimate(table)
    row = {
        "name": name,
        "seeds": len(records),
        "score": overall.mean,
        "margin": overall.margin,
        "deviation": float(table.mean(1).std(ddof=1)) if len(records) > 1 else None,
        "test": {key: fmean(record["test"][key] for record in records) for key in first["test"]},
    }
    for key in (*_AVERAGED, *_ALSO_AVERAGED):
        if all(record.get(key) is not None for record in records):
            row[key] = fmean(record[key] for record in records)
    for key in ("by_activity", "by_popularity", "by_novelty"):
        if any(key not in record for record in records):  # an earlier release's job
            continue
        row[key] = [
            groups[0] | {"score": fmean(group["score"] for group in groups)}
            for groups in zip(*(record[key] for record in records), strict=True)
        ]
    row["by_seed"] = [{key: one[key] for key in _OF_EACH_SEED if key in one} for one in records]
    return row | {key: first[key] for key in _FROM_THE_FIRST if key in first}


def by_seed(row: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    """What a row keeps of each seed. One of an earlier release keeps the first seed alone."""
    return row.get("by_seed", [row])


def which_seeds(rows: Sequence[Mapping[str, Any]], of_several: str) -> str:
    """A caption's sentence on the seeds that a figure shows."""
    most = max(row.get("seeds", 1) for row in rows)
    if most == 1:
        return ""
    if all("by_seed" in row for row in rows):
        return of_several
    return f"Only the first of {most} seeds is shown."
