"""What the studies' jobs share: a model to train, and the one way to score it."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Self

import numpy as np

from kgrec_dpao.errors import DataError
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.machine import computing, find_device, using_threads
from kgrec_dpao.models.base import Model, TrainedModel
from kgrec_dpao.models.lookup import Backbone, NamedModel, find_model, is_built_in, named_by_user
from kgrec_dpao.models.own_code import PortableModel
from kgrec_dpao.models.registry import AUTO, MODELS
from kgrec_dpao.pipeline.auto import AutoPlan, fit_auto
from kgrec_dpao.pipeline.plan import Plan, make_plan
from kgrec_dpao.reports.summaries import JobResult, scored
from kgrec_dpao.runs.train import Diverged, plan_for, train
from kgrec_dpao.settings import plain_settings
from kgrec_dpao.studies.workers import Setup
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.logs import validation_optimism

_WITH_DPAO = "+dpao"
_VALIDATION_USERS = 20_000


@dataclass(frozen=True)
class Entry:
    """A model with its settings."""

    backbone: str
    dpao: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    code: PortableModel | None = None  # the class, for a model from outside the package
    variant: str = ""  # a digest of the settings that the user fixed, where a study has many models

    @classmethod
    def named(cls, backbone: Backbone, metric: str, dpao: bool = False) -> Self:
        """From what the user names, such as ``kgin+dpao`` or a class. It stops by ``metric``."""
        if isinstance(backbone, str):
            backbone = backbone.strip()
            if backbone.lower().endswith(_WITH_DPAO):
                backbone, dpao = backbone[: -len(_WITH_DPAO)], True
            if backbone.lower() == AUTO:
                return cls(AUTO, settings={"monitor": metric})
        name, model = find_model(named_by_user(backbone))
        settings = {"monitor": metric} if issubclass(model, TrainedModel) else {}
        return cls(name, bool(dpao), settings, None if is_built_in(name) else PortableModel(model))

    @property
    def name(self) -> str:
        return self.backbone + _WITH_DPAO * self.dpao

    @property
    def key(self) -> str:
        """The folder of its jobs. It follows the code, so an edited class is trained again."""
        name, code = re.sub(r"[^\w+.-]", "-", self.name), self.code.digest if self.code else ""
        return "-".join(filter(None, [name, code, self.variant]))

    @property
    def model_class(self) -> type[Model]:
        """For ``auto``, the bare base class."""
        return self.code.model if self.code else MODELS.get(self.backbone, Model)

    @property
    def source(self) -> Backbone:
        return NamedModel(self.backbone, self.code.model) if self.code else self.backbone

    def question(self) -> dict[str, Any]:
        """All of it that a study's results depend on, as JSON values."""
        asked = {"backbone": self.backbone, "dpao": self.dpao, "settings": self.settings}
        return asked | ({"code": self.code.digest} if self.code else {})

    def given(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, settings={**self.settings, **settings})

    def fixing(self, settings: Mapping[str, Any]) -> Self:
        """``given``, for the user's own settings: they are checked, and become part of ``key``."""
        plain = plain_settings(settings)
        digest = sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:6]
        entry = replace(self.given(plain), variant=digest if plain else "")
        plan_for(entry.source, entry.dpao, dict(entry.settings))
        return entry

    def plan(self) -> Plan:
        return make_plan(self.source, self.dpao, self.settings)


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
    """Train as ``train`` would, and score each user of the validation and of the test part."""
    if entry.backbone == AUTO:
        return _assess_auto(entry, seed, time_budget, metric, setup)
    options: dict[str, Any] = {"seed": seed, "threads": setup.threads, "device": setup.device}
    options |= {"time_budget": time_budget, **entry.settings}
    try:
        run = train(setup.ckg, entry.source, entry.dpao, **options)
    except Diverged as error:
        run = error.run
    with using_threads(setup.threads):
        valid = held_out_part(setup.ckg, "valid").sample(_VALIDATION_USERS)
        result = scored(setup.ckg, run.scorer, run.record, metric)
        scores = valid.scores(run.scorer, metric) - validation_optimism(run.record)
        return _with_validation(result, scores)


def _assess_auto(
    entry: Entry, seed: int, time_budget: float | None, metric: str, setup: Setup
) -> JobResult:
    """``auto`` ends by learning the validation pairs, so its scores on them date from before."""
    with working(setup, seed, time_budget) as job:
        scorer, fitted, _ = fit_auto(AutoPlan.of(entry.settings), setup.ckg, job)
        result = scored(
            setup.ckg, scorer, {**fitted.record, "seconds": job.deadline.elapsed}, metric
        )
    users = held_out_part(setup.ckg, "valid").sample(_VALIDATION_USERS).users
    return _with_validation(result, np.array([fitted.valid_scores.get(u, np.nan) for u in users]))


def _with_validation(result: JobResult, scores: np.ndarray) -> JobResult:
    return JobResult(result.record, result.arrays | {"valid_scores": scores.astype(np.float32)})
