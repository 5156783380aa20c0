"""``train``: from a graph and a backbone's name to a run."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from kgrec_dpao import __version__
from kgrec_dpao.errors import TrainingError, UsageError
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.store import default_ckg, load_ckg
from kgrec_dpao.machine import computing, find_device
from kgrec_dpao.models.base import Model
from kgrec_dpao.runs.phases import fit_model, refit_model
from kgrec_dpao.runs.plan import Plan, make_plan
from kgrec_dpao.runs.run import Run
from kgrec_dpao.storage import PathLike
from kgrec_dpao.training.checkpoints import Checkpoints
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.job import Job

REPORTED_CUTOFFS = (10, 20)


class Diverged(TrainingError):
    """Training broke down after at least one good epoch. ``run`` holds the best of those."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


def train(
    ckg: CKG | PathLike | None = None,
    backbone: str | type[Model] = "kgin",
    dpao: bool = False,
    *,
    time_budget: float | None = None,
    refit: bool = False,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    **settings: Any,
) -> Run:
    """Train a model. The test part is not read; ``Run.evaluate`` scores it.

    Args:
        ckg: A graph, or a built one's name or folder. By default, the one built last.
        backbone: A model's name, or a ``LayeredBackbone`` or ``ClosedFormModel`` subclass.
        dpao: Learn a depth for each user and item.
        time_budget: Seconds for all phases together. Each phase takes at least one step.
        refit: Train again on the training and validation pairs, with what validation chose.
        settings: Those of the model, the trainer and DPAO, such as ``epochs`` and ``depth``.
    """
    plan = make_plan(backbone, dpao, settings)
    return carry_out(plan, ckg, time_budget, refit, seed, threads, device)


def carry_out(
    plan: Plan,
    ckg: CKG | PathLike | None,
    time_budget: float | None,
    refit: bool,
    seed: int,
    threads: int | None,
    device: str,
    checkpoints: Checkpoints | None = None,
) -> Run:
    place = find_device(device)
    if time_budget is not None and not 0 < time_budget < float("inf"):
        raise UsageError(
            f"The time budget must be a positive number of seconds, not {time_budget}."
        )
    ckg = find_graph(ckg)
    plan.check_suits(ckg)
    job = Job(place, Deadline.after(time_budget), checkpoints or Checkpoints())
    data, valid = ckg.training_graph(), held_out_part(ckg, "valid")
    plan = plan.sized_for(data)
    with computing(seed, threads, place):
        scorer, fitted = fit_model(plan, data, valid, job.part("fit", 0.5 if refit else 1))
        refit, metrics = refit and not fitted.problem, {}
        if refit:
            metrics["valid"] = valid.evaluate(scorer, REPORTED_CUTOFFS)
            del scorer  # two of EASE's matrices may not fit in memory
            everything = ckg.training_graph(with_validation=True)
            scorer, fitted = refit_model(plan, everything, fitted, job.part("refit"))
        record = {
            "dataset": ckg.name,
            "backbone": plan.backbone,
            "dpao": plan.dpao is not None,
            "refit": bool(refit),
            "seed": int(seed),
            "threads": torch.get_num_threads(),
            "time_budget": time_budget and float(time_budget),
            "settings": plan.settings(),
            "versions": _versions(),
            "seconds": job.deadline.elapsed,
            "metrics": metrics,
        }
    run = Run(ckg, scorer, record | fitted.record, fitted.arrays)
    if fitted.problem:
        raise Diverged(fitted.problem, run)
    return run


def find_graph(ckg: CKG | PathLike | None) -> CKG:
    """A graph as it is, a built one by its name or folder, or the one built last."""
    if isinstance(ckg, CKG):
        return ckg
    return default_ckg() if ckg is None else load_ckg(ckg)


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "dgl", "numpy")}
    return {"kgrec-dpao": __version__, "python": platform.python_version()} | libraries
