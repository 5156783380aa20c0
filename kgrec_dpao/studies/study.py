"""A study's folder. Each finished job is a file in it, so the same command resumes it.

- ``results.json``, ``report.html`` and ``tables/`` have the results.
- ``best.json`` has the best settings of ``tune``, or those of the model that ``compare`` chose.
- ``jobs/`` has each training's figures, and each test user's score.
- ``study.json`` has the format's version, and everything that the results depend on.
- ``study.files`` lists the files that the study wrote, which are all that it ever replaces.
"""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from kgrec_dpao.caller import option
from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.forgotten import note_place
from kgrec_dpao.machine import find_device
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.reports.summaries import JobResult
from kgrec_dpao.reports.verdicts import VERDICT_VERSION
from kgrec_dpao.storage import (
    FileList,
    GrowingFolderFormat,
    json_array,
    read_arrays,
    read_json,
    staged,
    write_arrays,
    write_json,
)
from kgrec_dpao.studies.migrations import migrated_results, with_current_names
from kgrec_dpao.studies.workers import Setup, Task, Workers, started

logger = logging.getLogger(__name__)
STUDY_FORMAT = GrowingFolderFormat(
    "study",
    version=1,
    unlisted_names=r"(results|best)\.json|report\.html|jobs/[^/]+/(seed|trial)-\d+\.npz"
    r"|rounds/\d+/rounds\.npz|tables/(trials|leaderboard|tuning|arms|costs|beyond-accuracy"
    r"|by-user-activity|by-item-popularity|sample-recommendations|with-and-without-the-graph"
    r"|relation-by-relation)\.(csv|md|tex)",
)
Results = dict[str, Any]
In = TypeVar("In")
Out = TypeVar("Out")
_RESULTS = "results.json"
_MOST_AT_ONCE = 64


@dataclass(frozen=True)
class Study:
    folder: Path
    kind: str
    ckg: CKG
    workers: Workers
    files: FileList  # each file is claimed here before it is written
    prefix: str = ""  # of its jobs' names, for a study that is a part of another
    on_job: Callable[[], object] = lambda: None  # is called as each job ends

    def stored(self, name: str) -> JobResult | None:
        """The result of the job of that name, if it has finished."""
        if not (path := self._path(name)).exists():
            return None
        with STUDY_FORMAT.reading(self.folder):
            arrays = read_arrays(path)
            record = json.loads(arrays.pop("json").tobytes(), object_hook=with_current_names)
        # An earlier release's arms were another DPAO, with validation scores that were fitted.
        is_outdated = arrays.pop("version", None) is None and self.kind == "depth-study"
        return None if is_outdated else JobResult(record, arrays)

    def run_once(self, name: str, task: Task) -> JobResult:
        """The result of the job of that name, which is run unless it is stored."""
        if result := self.stored(name):
            return result
        result = self.workers.run(task)
        self.store(name, result)
        logger.info("Finished %s in %.1f s.", self.prefix + name, result.record["seconds"])
        self.on_job()
        return result

    def store(self, name: str, result: JobResult) -> None:
        with staged(self.files.claim(self._path(name))) as draft:
            own = {"json": json_array(result.record), "version": json_array(VERDICT_VERSION)}
            write_arrays(draft, result.arrays | own)

    def conclude(self, results: Results) -> Results:
        results = {"study": self.kind, "dataset": self.ckg.name} | results
        results["verdict_version"] = VERDICT_VERSION
        with staged(self.files.claim(self.folder / _RESULTS)) as draft:
            write_json(draft, results, indent=1)
        return results

    def _path(self, name: str) -> Path:
        return self.folder / "jobs" / f"{self.prefix}{name}.npz"


@contextmanager
def open_study(
    folder: Path,
    kind: str,
    question: Mapping[str, Any],
    setup: Setup,
    jobs: int = 1,
    ray_address: str | None = None,
    force: bool = False,
) -> Iterator[Study]:
    """Start a study, or resume one. ``question`` holds everything that its results depend on."""
    if not ray_address:
        find_device(setup.device)
    asked = json.loads(json.dumps({"study": kind, "graph": setup.ckg.fingerprint, **question}))
    note_place(setup.ckg.name, folder)
    if force or not STUDY_FORMAT.is_ours(folder):
        with STUDY_FORMAT.writing(folder, {"question": asked}, force):
            pass
    with STUDY_FORMAT.reading(folder) as (manifest, _):
        stored = json.loads(json.dumps(manifest["question"]), object_hook=with_current_names)
    if changed := [key for key in asked if stored.get(key) != asked[key]]:
        raise DataError(
            f"{folder} holds a study with another {changed[0].replace('_', ' ')}; choose another "
            f"{option('out')}, or pass {option('force', True)} to start afresh."
        )
    with (
        STUDY_FORMAT.occupying(folder),
        started(setup, jobs, ray_address) as workers,
        progress_bar(kind, bar_format="{desc}: {n} trainings done [{elapsed}]") as bar,
    ):
        files = STUDY_FORMAT.file_list(folder)
        yield Study(folder, kind, setup.ckg, workers, files, on_job=bar.update)


def read_results(folder: Path) -> Results:
    with STUDY_FORMAT.reading(folder):
        if not (folder / _RESULTS).exists():
            raise DataError(f"The study in {folder} is unfinished; run its command again.")
        return migrated_results(read_json(folder / _RESULTS))


def map_in_threads(function: Callable[[In], Out], inputs: Iterable[In]) -> list[Out]:
    """``map`` in threads, which spend their time waiting for workers."""
    pool = ThreadPoolExecutor(_MOST_AT_ONCE)
    try:
        return list(pool.map(function, inputs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
