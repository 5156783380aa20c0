"""``compare --windows``: the whole comparison again in earlier windows of time.

Each window is tuned on its own validation part, so nothing later has a say in its scores.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kgrec_dpao.caller import option
from kgrec_dpao.errors import DataError
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.windows import Window, in_window, rolling_windows
from kgrec_dpao.reports.summaries import JobResult
from kgrec_dpao.reports.verdicts import listed
from kgrec_dpao.studies.study import Results, Study
from kgrec_dpao.studies.workers import Setup, Task, Workers

_ON_TEST = {
    "sure": "confirmed the window's choice",
    "contradicted": "found a better model than the window's choice",
    "not sure": "could not tell",
}


def usable_windows(ckg: CKG, count: int) -> list[Window]:
    """``rolling_windows``, once it is certain that each has users to validate and to test on."""
    windows = rolling_windows(ckg, count)
    for number, window in enumerate(windows[1:], 1):
        earlier = in_window(ckg, window)
        if min(len(held_out_part(earlier, part).users) for part in ("valid", "test")) < 2:
            raise DataError(
                f"The log has too few events for a test from {_text(window.test_from)}; ask for "
                f"{option('windows', number)} at most, or build the graph with a later "
                f"{option('test_from')}."
            )
    return windows


def with_backtests(
    study: Study, compare: Callable[[Study], Results], windows: Sequence[Window]
) -> Results:
    """The results on the graph's own split, with each window's scores under ``windows``."""
    studies = [study] + [
        replace(
            study,
            ckg=in_window(study.ckg, window),
            workers=_InWindow(study.workers, window, study.workers.shares_disk),
            prefix=f"window-{number}/",
        )
        for number, window in enumerate(windows[1:], 2)
    ]
    results = [compare(one) for one in studies]
    rows = [
        {name: _text(moment) for name, moment in window._asdict().items()}
        | {"scores": {row["name"]: row["score"] for row in found["models"] if "score" in row}}
        | {"chosen": found["answer"], "confidence": found.get("confidence")}
        for window, found in zip(windows, results, strict=True)
    ][::-1]
    verdict = results[0]["verdict"] + _stability(rows)
    return results[0] | {"verdict": verdict, "windows": rows}


@dataclass
class _InWindow:
    """Workers whose tasks are given the graph as it stood in a window."""

    workers: Workers
    window: Window
    shares_disk: bool

    def run(self, task: Task) -> JobResult:
        return self.workers.run(partial(_run_in_window, task, self.window))


def _run_in_window(task: Task, window: Window, setup: Setup) -> JobResult:
    return task(replace(setup, ckg=in_window(setup.ckg, window)))


def _stability(rows: Sequence[dict[str, Any]]) -> list[str]:
    """Whether validation makes the same choice in each window, and whether the test agrees."""
    choices = Counter(row["chosen"] for row in rows if row["chosen"])
    if not choices:
        return []
    chosen = listed(f"{name} in {count}" for name, count in choices.most_common())
    levels = Counter(row["confidence"] for row in rows)
    found = listed(f"{words} in {levels[key]}" for key, words in _ON_TEST.items() if levels[key])
    return [f"Over {len(rows)} windows, validation chose {chosen}. The test {found}."]


def _text(moment: Any) -> str:
    return str(moment.astype("M8[s]"))
