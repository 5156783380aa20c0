"""The one way from a graph and a model's name to a run, for Python and for the command alike."""

import logging
import platform
import re
import shlex
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

import torch

from kgrec_dpao import distributed
from kgrec_dpao.callbacks import Summary
from kgrec_dpao.callbacks.base import CallbackList, Callbacks
from kgrec_dpao.caller import option, spelled
from kgrec_dpao.errors import DataError, TrainingError, UsageError
from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS
from kgrec_dpao.evaluation.splits import affordable_users
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.ckg_format import CKG_FORMAT, peek_manifest
from kgrec_dpao.graph.store import default_ckg, load_ckg, read_ckg
from kgrec_dpao.machine import computing, find_device
from kgrec_dpao.models.lookup import Backbone, class_for, is_built_in, needs_code
from kgrec_dpao.pipeline.plan import Plan, named_plan, stored_plan
from kgrec_dpao.runs.final import train_final
from kgrec_dpao.runs.folders import (
    RUN_FORMAT,
    TRAINING_OPTIONS,
    Unfinished,
    is_unfinished,
    resuming,
    starting,
)
from kgrec_dpao.runs.record import Provenance, RunRecord, with_metrics
from kgrec_dpao.runs.run import Run, load_run
from kgrec_dpao.runs.scores import evaluated
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.settings import plain_settings
from kgrec_dpao.storage import PathLike
from kgrec_dpao.training.checkpoints import Checkpoints
from kgrec_dpao.training.clock import Deadline, agreeing_by, check_budget
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.reporter import Reporter
from kgrec_dpao.training.trained import Fitted
from kgrec_dpao.version import __version__

logger = logging.getLogger(__name__)
_version = cache(version)  # each call parses the package's metadata
_CLOSING_SHARE = 0.06  # of a time budget, for the last scores and for saving
_SCORING_SHARE = 0.75  # of what is left by then


class Diverged(TrainingError):
    """Training diverged after at least one good epoch. ``run`` holds the best of those."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


class Interrupted(KeyboardInterrupt):
    """``auto`` was interrupted. ``run`` holds the best model that it had by then."""

    def __init__(self, run: Run) -> None:
        super().__init__()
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
    """Train a model and score it. The scores are in ``run.record["metrics"]``.

    Args:
        ckg: A graph, or the name or folder of a stored one. By default, the one built last.
        backbone: A model's name, such as ``kgin`` or ``auto``; or a class, which may be given
            as ``MODULE:CLASS``.
        dpao: Learn a depth for each user and item.
        time_budget: Seconds for all phases together, scoring included. Each phase takes at least
            one step, and the test scores are of a sample of the users if time is short.
        refit: Train again on the training and validation pairs, with what validation chose.
        final: Choose and score as usual, then fit on every event. This is the run to ship.
        out: A folder for the checkpoints and then for the run. After an interruption, the same
            call resumes there; ``auto`` also saves its best model so far beside it.
        force: Replace a finished or an unfinished run in ``out``.
        callbacks: ``kg.callbacks.Callback`` objects, or functions to call after each epoch.
        settings: Hyperparameters of the model, the trainer and DPAO, such as ``epochs``.

    >>> import kgrec_dpao as kg
    >>> run = kg.train("demo", backbone="lightgcn", epochs=2, dim=16)
    >>> run.record["epochs"]
    2
    """
    plan, values = named_plan(backbone, dpao, settings), (time_budget, refit, final, seed, threads)
    options = plain_settings(dict(zip(TRAINING_OPTIONS, (*values, device), strict=True)))
    check_budget(time_budget)
    find_device(device)
    if out is None:
        return _trained(plan, find_graph(ckg), options, Checkpoints(), callbacks)
    folder = Path(out)
    resumes = distributed.is_first() and is_unfinished(folder) and not force
    if distributed.is_first() and not resumes:
        RUN_FORMAT.check_writable(folder, force)  # before a large graph is loaded
    graph, is_path = find_graph(ckg), isinstance(ckg, str | Path) and Path(ckg).is_dir()
    dataset = str(Path(str(ckg)).resolve()) if is_path else graph.name
    unfinished = Unfinished(folder, plan.question() | options | {"dataset": dataset})
    if resumes:
        _check_same(Unfinished.at(folder), unfinished.request, graph)
        logger.info("Resuming the training in %s.", folder)
    claim = resuming(folder) if resumes else starting(folder, unfinished.request, force)
    return _trained_in(unfinished, claim, plan, graph, callbacks)


def resume(
    folder: Path, backbone: Backbone | None = None, callbacks: Callbacks | None = None
) -> Run:
    """Finish the training in ``folder`` as it was asked for. ``backbone`` is as in ``load_run``."""
    if RUN_FORMAT.holds(folder) and not is_unfinished(folder):
        logger.info("That run is finished.")
        return load_run(folder, backbone=cast(Any, backbone))
    unfinished = Unfinished.at(folder)
    request, copy = unfinished.request, unfinished.graph_copy
    names = [request["backbone"], *re.findall(r"[\w.:-]+", str([*request["settings"].values()]))]
    if "code" in request and not backbone:
        raise UsageError(needs_code("one of its parts" if is_built_in(names[0]) else names[0]))
    plan = stored_plan(cast(Any, request), dict([class_for(names, backbone)] if backbone else []))
    ckg = read_ckg(copy) if CKG_FORMAT.holds(copy) else find_graph(request["dataset"])
    if request.get("code", plan.code) != plan.code:
        raise DataError(f"The code of {', '.join(plan.own)} has changed since this training began.")
    return _trained_in(unfinished, resuming(folder), plan, ckg, callbacks)


def stored_scores(state: RunState, deadline: Deadline | None = None) -> dict[str, Any]:
    """What ``Run.evaluate`` gave at the end of the training. An older run is scored again."""
    record, most = state.record, affordable_users(state.scorer, len(state.ckg.items))
    if "evaluation" in record and "estimates" not in record:
        return record["metrics"] | record["evaluation"]
    return evaluated(state, REPORTED_CUTOFFS, most, deadline)


def _with_scores(state: RunState, deadline: Deadline) -> RunState:
    results = stored_scores(state, deadline)
    rest = {key: x for key, x in results.items() if key in ("counts", "groups", "sample")}
    return replace(state, record={**with_metrics(state.record, results), "evaluation": rest})


def find_graph(ckg: CKG | PathLike | None) -> CKG:
    """A graph as it is, a built one by its name or folder, or the one built last."""
    if isinstance(ckg, CKG):
        return ckg.keeping_out()
    return default_ckg() if ckg is None else load_ckg(ckg)


def _check_same(unfinished: Unfinished, request: Mapping[str, Any], ckg: CKG) -> None:
    before = {**request, **unfinished.request, "dataset": request["dataset"]}
    changed = [name for name, x in request.items() if _as_text(before[name]) != _as_text(x)]
    if peek_manifest(unfinished.graph_copy).get("fingerprint") not in (None, ckg.fingerprint):
        changed.append("graph")
    if changed:
        own = spelled(
            python="repeat its call",
            shell=f"go on with --resume {shlex.quote(str(unfinished.folder))}",
        )
        raise DataError(
            f"{unfinished.folder} holds an unfinished training that differs in its "
            f"{' and '.join(changed)}; {own}, choose another folder, or pass "
            f"{option('force', True)} to start afresh."
        )


def _as_text(value: Any) -> Any:
    """As a command gives its settings."""
    if isinstance(value, Mapping):
        return {name: _as_text(x) for name, x in value.items()}
    return str(value).lower().removesuffix(".0")


def _trained_in(
    unfinished: Unfinished,
    claim: AbstractContextManager[object],
    plan: Plan,
    ckg: CKG,
    callbacks: Callbacks | None,
) -> Run:
    """Train with checkpoints in the run's folder, and save it. Only the first process writes."""
    folder, writes = unfinished.folder, distributed.is_first()
    with claim if writes else nullcontext():
        try:
            if writes and not CKG_FORMAT.holds(unfinished.graph_copy):
                ckg.save(unfinished.graph_copy)
            checkpoints = Checkpoints(unfinished.state, unfinished.file_list() if writes else None)
            run = _trained(plan, ckg, unfinished.request, checkpoints, callbacks)
        except Diverged as error:
            if RUN_FORMAT.holds(folder):  # never in place of a finished run, even if forced
                folder = Path(f"{folder.resolve()}-diverged-{uuid4().hex[:4]}")
            if writes:
                error.run.save(folder, force=True)
            message = f"{error} The best epoch before it is saved in {folder}."
            raise Diverged(message, error.run) from None
        except (KeyboardInterrupt, OSError) as error:
            if isinstance(error, Interrupted) and writes:
                error.run.save(beside := Path(f"{folder.resolve()}-so-far-{uuid4().hex[:4]}"))
                chosen = error.run.record["selection"]["chosen"]
                logger.warning("The best choice so far, %s, is saved in %s.", chosen, beside)
            flags = [option("resume", folder), *(option("backbone", name) for name in plan.own)]
            command = f"kgrec train {' '.join(flags)}"
            logger.info("To resume: %s", spelled(python="repeat the call.", shell=command))
            raise
        if writes:
            run.save(folder, force=True)  # the folder has been ours since the start
        return run


def _trained(
    plan: Plan,
    ckg: CKG,
    options: Mapping[str, Any],
    checkpoints: Checkpoints,
    callbacks: Callbacks | None,
) -> Run:
    time_budget, refit, final, seed, threads, device = (options[name] for name in TRAINING_OPTIONS)
    callbacks = callbacks if distributed.is_first() else None
    listeners = CallbackList(callbacks)
    own_classes = {name: own.model for name, own in plan.own.items()}

    versions = {"kgrec-dpao": __version__, "python": platform.python_version()}
    versions |= {name: _version(name) for name in ("torch", "dgl", "numpy")}
    best_so_far: list[RunState] = []

    def state_of(ckg: CKG, job: Job, scorer: Scorer, fitted: Fitted) -> RunState:
        provenance: Provenance = {
            "dataset": ckg.name,
            "seed": int(seed),
            "threads": torch.get_num_threads(),
            "time_budget": time_budget and float(time_budget),
            "versions": versions,
            "seconds": job.deadline.elapsed,
        }
        record = cast(RunRecord, {**fitted.record, **provenance})
        return RunState(ckg, scorer, record, fitted.arrays, own_classes)

    def validated(ckg: CKG, job: Job) -> tuple[RunState, Fitted]:
        def hold(scorer: Scorer, fitted: Fitted) -> None:
            best_so_far[:] = [state_of(ckg, job, scorer, fitted)]

        own = plan.within_budget(ckg, job.share(1 / (1 + refit)))
        scorer, fitted = own.fit(ckg, replace(job, offer=hold), refit)
        if best_so_far:
            hold(scorer, fitted)
        return state_of(ckg, job, scorer, fitted), fitted

    about = {"backbone": plan.backbone, "dpao": bool(plan.dpao), "dataset": ckg.name, "seed": seed}
    with distributed.process_group(device) as own_device, agreeing_by(distributed.broadcast_value):
        place, summary = find_device(own_device), Summary(plan.name, about | plan.settings(), {})
        with listeners.running(summary), computing(seed, threads, place):
            reporter = Reporter(listeners.step if callbacks else None)
            whole = Job(place, Deadline.after(time_budget), checkpoints, None, reporter)
            job = whole.share(1 - _CLOSING_SHARE)
            try:
                state, fitted = (
                    train_final(validated, plan, ckg, refit, job) if final else validated(ckg, job)
                )
                state = _with_scores(state, whole.deadline.share(_SCORING_SHARE))
            except KeyboardInterrupt:
                if not best_so_far or distributed.world_size() > 1:
                    raise
                raise Interrupted(Run(_with_scores(best_so_far[0], Deadline.after(0)))) from None
            if fitted.problem:
                raise Diverged(fitted.problem, Run(state))
            record = state.record
            settings = about | record["settings"] | record.get("chosen_settings", {})
            listeners.end(lambda: Summary(plan.name, settings, record["metrics"]["valid"]))
    return Run(state, own_device)
