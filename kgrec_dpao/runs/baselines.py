"""The simple rules that a model has to beat to be worth its keep."""

from collections.abc import Mapping
from typing import Any

import torch

from kgrec_dpao.evaluation.significance import paired_test
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.runs.record import RunRecord
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.trained import Fitted

_TITLES = {"pop": "popular items", "trending": "trending items", "buy-again": "buying again"}
_COMPARED_USERS = 2000  # so that a large training is not kept waiting


def simple_rules(ckg: CKG) -> list[str]:
    """The models, by name, that need no more than this graph's log."""
    is_dated = ckg.events is not None and ckg.events.train.is_dated
    return ["pop", *["trending"] * is_dated, *["buy-again"] * ckg.repeats]


def baselines(ckg: CKG, refit: bool, record: RunRecord) -> dict[str, Scorer]:
    """Those rules by their titles, fitted as a run with this ``refit`` is."""
    tuned = record.get("rule_settings", {})
    return {_TITLES[x]: baseline(x, ckg, refit, tuned.get(x)) for x in simple_rules(ckg)}


def baseline(name: str, ckg: CKG, refit: bool, tuned: Mapping[str, Any] | None = None) -> Scorer:
    """Tuned on validation, unless ``auto`` has done that."""
    job = Job(torch.device("cpu"))  # without a deadline: a rule that is tuned less flatters a model
    if tuned is None:
        return make_plan(name, False, {}).fit(ckg, job, refit)[0]
    return make_plan(name, False, tuned).refit(ckg.training_graph(refit), Fitted({}), job)[0]


def standing(run: RunState, metric: str) -> str:
    """A sentence on how a run scores against the best of the rules; empty if it is one of them."""
    record = run.record
    if record["backbone"] in _TITLES:
        return ""
    if "estimates" in record:
        part = "test" if record["estimates"]["test"] else "validation"
        floors = {title: x[metric] for title, x in record.get("baselines", {}).items() if x}
        if not floors:
            return ""
        title = max(floors, key=floors.__getitem__)
        return f"The best simple rule, {title}, had a {part} {metric} of {floors[title]:.4f}."
    test = run.test.sample(_COMPARED_USERS)
    if len(test.users) == 0:
        return ""
    own, rules = test.scores(run.scorer, metric), baselines(run.ckg, record["refit"], record)
    gaps = {x: paired_test(own, test.scores(rules[x], metric), len(rules)) for x in rules}
    title = max(gaps, key=lambda title: gaps[title].base)
    gap, rule = gaps[title], f"the best simple rule, {title}"
    if not gap.sign:
        return f"Its test {metric} cannot be told from that of {rule}."
    size = f"{abs(gap.relative):.0%} " if gap.relative else ""
    return f"Its test {metric} is {size}{'above' if gap.sign > 0 else 'below'} that of {rule}."
