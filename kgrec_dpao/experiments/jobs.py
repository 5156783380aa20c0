"""What the studies' jobs share: a model to train, and the one way to score it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from kgrec_dpao.errors import DataError
from kgrec_dpao.evaluation.breakdown import breakdown
from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS, cutoff_of
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.experiments.workers import JobResult, Setup
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.inference.lists import sample_lists
from kgrec_dpao.machine import computing, find_device, using_threads
from kgrec_dpao.models.base import TrainedModel
from kgrec_dpao.models.registry import AUTO, find_model
from kgrec_dpao.pipeline.plan import Plan, make_plan
from kgrec_dpao.pipeline.train import Diverged, train
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.job import Job

_WITH_DPAO = "+dpao"
_KEPT = ("seconds", "epochs", "depths", "depth_check", "policy_seconds", "policy_history")


@dataclass(frozen=True)
class Entry:
    """A model with its settings."""

    backbone: str
    dpao: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str, metric: str) -> Self:
        """From a name such as ``kgin`` or ``kgin+dpao``. It stops early by ``metric``."""
        name = name.strip().lower()
        if name == AUTO:
            return cls(AUTO, settings={"monitor": metric})
        backbone, model = find_model(name.removesuffix(_WITH_DPAO))
        settings = {"monitor": metric} if issubclass(model, TrainedModel) else {}
        entry = cls(backbone, name.endswith(_WITH_DPAO), settings)
        entry.plan()
        return entry

    @property
    def name(self) -> str:
        return self.backbone + _WITH_DPAO * self.dpao

    def given(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, settings={**self.settings, **settings})

    def plan(self) -> Plan:
        return make_plan(self.backbone, self.dpao, self.settings)


def check_has_pairs(ckg: CKG, *parts: Any) -> None:
    for part in parts:
        if len(held_out_part(ckg, part).users) < 2:
            raise DataError(
                f"Fewer than two users have both training and {part} pairs, which is too few to "
                "judge by; build the graph from more data or with another --split."
            )


@contextmanager
def working(setup: Setup, seed: int, time_budget: float | None) -> Iterator[Job]:
    device = find_device(setup.device)
    with computing(seed, setup.threads, device):
        yield Job(device, Deadline.after(time_budget))


def assess(
    entry: Entry, seed: int, time_budget: float | None, metric: str, setup: Setup
) -> JobResult:
    """Train as ``train`` would, and score the test part."""
    options: dict[str, Any] = {"seed": seed, "threads": setup.threads, "device": setup.device}
    options |= {"time_budget": time_budget, **entry.settings}
    try:
        run = train(setup.ckg, entry.backbone, entry.dpao, **options)
    except Diverged as error:
        run = error.run
    with using_threads(setup.threads):
        return scored(setup.ckg, run.scorer, run.record, metric)


def scored(ckg: CKG, scorer: Scorer, training: Mapping[str, Any], metric: str) -> JobResult:
    """A trained model's figures, and its ``scores`` for each user of the test part."""
    test, ks = held_out_part(ckg, "test"), sorted({*REPORTED_CUTOFFS, cutoff_of(metric)})
    lists = test.lists(scorer, max(ks))
    per_user = test.metrics(lists, ks)
    history = [row for row in training.get("history", ()) if "valid" in row]
    record = {
        **{key: training[key] for key in _KEPT if key in training},
        "test": {name: float(scores.mean()) for name, scores in per_user.items()},
        "valid": max((row["valid"] for row in history), default=None),
        "curve": [[row["seconds"], row["valid"]] for row in history],
        "sample": sample_lists(ckg, test.known, test.users, lists),
        **breakdown(test, lists, metric),
    }
    return JobResult(record, {"scores": per_user[metric].astype(np.float32)})
