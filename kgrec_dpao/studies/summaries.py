"""From the results of several seeds to means, intervals and paired differences."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from kgrec_dpao.evaluation.significance import Difference, estimate, paired_test
from kgrec_dpao.studies.workers import JobResult

Row = dict[str, Any]
_AVERAGED = ("seconds", "peak_mb", "valid", "coverage", "novelty", "popularity_bias")
_ALSO_AVERAGED = ("policy_seconds", "sampled_edges")
_OF_EACH_SEED = (
    *("curve", "best_epoch", "stopped_by"),
    *("depths", "greedy_depths", "depth_check", "readout_check", "policy_history"),
)
_FROM_THE_FIRST = ("curve", "sample", "depths", "depth_check", "readout_check", "policy_history")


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
    for key in ("by_activity", "by_popularity"):
        row[key] = [
            groups[0] | {"score": fmean(group["score"] for group in groups)}
            for groups in zip(*(record[key] for record in records), strict=True)
        ]
    row["by_seed"] = [{key: one[key] for key in _OF_EACH_SEED if key in one} for one in records]
    return row | {key: first[key] for key in _FROM_THE_FIRST if key in first}


def paired_tests(pairs: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> dict[str, Difference]:
    """For each pair of score tables, the first less the second, corrected for their number."""
    return {name: paired_test(*pair, comparisons=len(pairs)) for name, pair in pairs.items()}


def differences(pairs: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> dict[str, Row]:
    """``paired_tests`` as JSON values."""
    return {name: gap.record() for name, gap in paired_tests(pairs).items()}


def in_words(difference: Row) -> str:
    """Such as "+0.0040 ± 0.0021, +1.2%"."""
    margin = "" if difference["margin"] is None else f" ± {difference['margin']:.4f}"
    relative = "" if difference["relative"] is None else f", {difference['relative']:+.1%}"
    return f"{difference['mean']:+.4f}{margin}{relative}"
