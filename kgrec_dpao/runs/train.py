"""``train``: from a graph and a backbone's name to a run."""

import logging
import platform
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from kgrec_dpao import __version__
from kgrec_dpao.callbacks.base import CallbackList, Callbacks
from kgrec_dpao.errors import TrainingError
from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS
from kgrec_dpao.evaluation.splits import affordable_users, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.store import default_ckg, load_ckg
from kgrec_dpao.machine import computing, find_device
from kgrec_dpao.models.lookup import Backbone, named_by_user
from kgrec_dpao.models.registry import AUTO
from kgrec_dpao.pipeline.auto import AutoPlan, fit_auto
from kgrec_dpao.pipeline.logs import Choices
from kgrec_dpao.pipeline.phases import fit_model, refit_model, sized_once
from kgrec_dpao.pipeline.plan import Plan, make_plan
from kgrec_dpao.runs.final import train_final
from kgrec_dpao.runs.folders import Request
from kgrec_dpao.runs.in_folder import code_of, train_in_folder
from kgrec_dpao.runs.record import Provenance
from kgrec_dpao.runs.run import Run
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.runs.summaries import plan_summary, run_summary
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.settings import plain_settings
from kgrec_dpao.storage import PathLike
from kgrec_dpao.training.checkpoints import Checkpoints
from kgrec_dpao.training.clock import Deadline, check_budget
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.reporter import Reporter
from kgrec_dpao.training.trained import Fitted

logger = logging.getLogger(__name__)


class Diverged(TrainingError):
    """Training diverged after at least one good epoch. ``run`` holds the best of those."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


def train(
    ckg: CKG | PathLike | None = None,
    backbone: Backbone = "kgin",
    dpao: bool = False,
    *,
    time_budget: float | None = None,
    refit: bool = False,
    final: bool = False,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    out: PathLike | None = None,
    force: bool = False,
    callbacks: Callbacks | None = None,
    **settings: Any,
) -> Run:
    """Train a model. Unless it is ``final``, the test part is left for ``Run.evaluate``.

    Args:
        ckg: A graph, or the name or folder of a stored one. By default, the one built last.
        backbone: A model's name, ``auto``, or a subclass of ``LayeredBackbone``, which may be
            given as ``MODULE:CLASS``.
        dpao: Learn a depth for each user and item.
        time_budget: Seconds for all phases together. Each phase takes at least one step.
        refit: Train again on the training and validation pairs, with what validation chose.
        final: Choose and score as usual, then fit on every event. This is the run to ship.
        out: A folder for the checkpoints and then for the run. After an interruption, the same
            call resumes there.
        force: Replace a finished or an unfinished run in ``out``.
        callbacks: ``kg.callbacks.Callback`` objects, or functions to call after each epoch.
        settings: Hyperparameters of the model, the trainer and DPAO, such as ``epochs``.

    >>> import kgrec_dpao as kg
    >>> run = kg.train("demo", backbone="lightgcn", epochs=2, dim=16)
    >>> run.record["epochs"]
    2
    """
    plan, ckg = plan_for(named_by_user(backbone), dpao, settings), find_graph(ckg)
    options: dict[str, Any] = {
        "time_budget": time_budget,
        "refit": refit,
        "final": final,
        "seed": seed,
    }
    options = plain_settings(options | {"threads": threads, "device": device})
    fit = partial(execute, plan, ckg, callbacks=callbacks, **options)
    if out is None:
        return fit()
    name, code = (AUTO, None) if isinstance(plan, AutoPlan) else (plan.backbone, code_of(plan))
    request = Request(None, name, bool(dpao), plain_settings(settings), code=code, **options)
    return train_in_folder(Path(out), request, ckg, force, lambda kept: fit(checkpoints=kept))


def plan_for(backbone: Backbone, dpao: bool, settings: dict[str, Any]) -> Plan | AutoPlan:
    is_auto = isinstance(backbone, str) and backbone.strip().lower() == AUTO
    return AutoPlan.of(settings) if is_auto else make_plan(backbone, dpao, settings)


def execute(
    plan: Plan | AutoPlan,
    ckg: CKG | PathLike | None,
    time_budget: float | None,
    refit: bool,
    seed: int,
    threads: int | None,
    device: str,
    checkpoints: Checkpoints | None = None,
    final: bool = False,
    callbacks: Callbacks | None = None,
) -> Run:
    place = find_device(device)
    check_budget(time_budget)
    ckg, listeners = find_graph(ckg), CallbackList(callbacks)
    own_class = plan.own_class if isinstance(plan, Plan) else None

    def validated(ckg: CKG, job: Job) -> RunState:
        scorer: Scorer
        if isinstance(plan, AutoPlan):
            scorer, fitted, choices = fit_auto(plan, ckg, job)
        else:
            scorer, fitted, choices = _fit_one(plan, ckg, refit, job)
        provenance: Provenance = {
            "dataset": ckg.name,
            "seed": int(seed),
            "threads": torch.get_num_threads(),
            "time_budget": time_budget and float(time_budget),
            "versions": _versions(),
            "seconds": job.deadline.elapsed,
        }
        run = RunState(
            ckg, scorer, {**choices, **provenance, **fitted.record}, fitted.arrays, own_class
        )
        return _unless_diverged(run, fitted.problem)

    with listeners.running(plan_summary(plan, ckg, seed)), computing(seed, threads, place):
        reporter = Reporter(listeners.step if callbacks else None)
        job = Job(place, Deadline.after(time_budget), checkpoints or Checkpoints(), None, reporter)
        if final:
            run = _unless_diverged(*train_final(validated, plan, ckg, refit, job))
        else:
            run = validated(ckg, job)
        listeners.end(lambda: run_summary(run))
    return Run(run)


def _unless_diverged(run: RunState, problem: str | None) -> RunState:
    if problem:
        raise Diverged(problem, Run(run))
    return run


def _fit_one(plan: Plan, ckg: CKG, refit: bool, job: Job) -> tuple[Scorer, Fitted, Choices]:
    plan.check_suits(ckg)
    data, valid = ckg.training_graph(), held_out_part(ckg, "valid")
    if not len(ckg.valid):
        logger.warning("This graph has no validation part, so nothing is validated or chosen.")
    plan = sized_once(plan, data, valid, job)
    scorer, fitted = fit_model(plan, data, valid, job.part("fit", 0.5 if refit else 1))
    refit, metrics = refit and not fitted.problem, {}
    if refit:
        metrics["valid"] = valid.sample(affordable_users(scorer, len(ckg.items))).evaluate(
            scorer, REPORTED_CUTOFFS
        )
        del scorer, data  # two of EASE's matrices may not fit in memory
        everything = ckg.training_graph(with_validation=True)
        scorer, fitted = refit_model(plan, everything, fitted, job.part("refit"), may_continue=True)
    return scorer, fitted, {**plan.spec(), "refit": bool(refit), "metrics": metrics}


def find_graph(ckg: CKG | PathLike | None) -> CKG:
    """A graph as it is, a built one by its name or folder, or the one built last."""
    if isinstance(ckg, CKG):
        return ckg
    return default_ckg() if ckg is None else load_ckg(ckg)


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "dgl", "numpy")}
    return {"kgrec-dpao": __version__, "python": platform.python_version()} | libraries
