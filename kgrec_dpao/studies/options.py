"""What every study takes, and the folder and workers that follow from it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from pydantic import Field, PositiveFloat, field_validator

from kgrec_dpao.evaluation.metrics import metric_name
from kgrec_dpao.evaluation.significance import TOLERANCE
from kgrec_dpao.evaluation.splits import check_metric
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.machine import usable_cores
from kgrec_dpao.settings import Settings
from kgrec_dpao.studies.study import Study, open_study
from kgrec_dpao.studies.workers import Setup

logger = logging.getLogger(__name__)
# As ``out``: a folder that is named by its question, so that the same command finds it again.
USUAL_FOLDER = Path("runs", "GRAPH-STUDY-DIGEST")


class StudyOptions(Settings):
    """The flags of the study commands, which are also the keywords of their functions."""

    out: Path | None = None
    time_budget: PositiveFloat | None = None
    metric: str | None = None
    trials: int | None = Field(None, ge=1, le=10_000)
    seeds: int = Field(1, ge=1, le=100)
    windows: int = Field(1, ge=1, le=100)
    tolerance: float = Field(TOLERANCE, gt=0, le=0.5)
    seed: int = Field(0, ge=0, lt=2**31)
    jobs: int = Field(1, ge=1, le=64)
    ray: str | None = None
    threads: int | None = Field(None, ge=1, le=1024)
    device: str = "cpu"
    force: bool = False

    @field_validator("metric")
    @classmethod
    def _names_a_metric(cls, metric: str | None) -> str | None:
        return metric and metric_name(metric)

    @property
    def seed_range(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    @contextmanager
    def opened(self, kind: str, ckg: CKG, question: Mapping[str, Any]) -> Iterator[Study]:
        """Start or resume the study that ``question`` describes."""
        check_metric(self.metric, ckg)
        threads = self.threads or max(min(torch.get_num_threads(), usable_cores()) // self.jobs, 1)
        setup, where = Setup(ckg, threads, self.device), (self.jobs, self.ray)
        with ExitStack() as stack:
            folder = self.out
            if folder is None:
                folder = Path(stack.enter_context(TemporaryDirectory(prefix="kgrec-")), kind)
            if folder == USUAL_FOLDER:
                key = sha256(repr([ckg.fingerprint, question]).encode()).hexdigest()[:6]
                folder = folder.with_name(f"{Path(ckg.name or 'graph').name}-{kind}-{key}")
            study = stack.enter_context(
                open_study(folder, kind, question, setup, *where, self.force)
            )
            if self.out:
                logger.info(
                    "Working in %s. If it is interrupted, the same command resumes it.", folder
                )
            yield study
