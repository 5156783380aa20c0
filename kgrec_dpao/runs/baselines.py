"""The simple rules that a model has to beat to be worth its keep."""

import torch

from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.job import Job

_TITLES = {"pop": "popular items", "trending": "trending items", "buy-again": "buying again"}


def simple_rules(ckg: CKG) -> list[str]:
    """The models, by name, that need no more than this graph's log."""
    is_dated = ckg.events is not None and ckg.events.train.is_dated
    return ["pop", *["trending"] * is_dated, *["buy-again"] * ckg.repeats]


def baselines(ckg: CKG, refit: bool, deadline: Deadline | None = None) -> dict[str, Scorer]:
    """Those rules by their titles, fitted as a run with this ``refit`` is."""
    return {_TITLES[name]: baseline(name, ckg, refit, deadline) for name in simple_rules(ckg)}


def baseline(name: str, ckg: CKG, refit: bool, deadline: Deadline | None = None) -> Scorer:
    job = Job(torch.device("cpu"), deadline or Deadline.after(None))
    return make_plan(name, False, {}).fit(ckg, job, refit)[0]
