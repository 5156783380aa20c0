"""``kgrec train``"""

import logging
import os
import re
import shlex
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import click
from click.core import ParameterSource

from kgrec_dpao.commands.options import (
    compute_options,
    dataset_option,
    finite_seconds,
    force_option,
    json_option,
    print_json,
    set_option,
)
from kgrec_dpao.commands.printing import print_metrics, print_table
from kgrec_dpao.commands.trackers import tracker_options, trackers
from kgrec_dpao.errors import TrainingError

if TYPE_CHECKING:
    from kgrec_dpao.callbacks import Callback
    from kgrec_dpao.runs.folders import Request, Unfinished
    from kgrec_dpao.runs.run import Run

logger = logging.getLogger(__name__)
_BESIDE_RESUME = ("resume", "backbone", "tensorboard", "mlflow", "as_json", "debug")
_SUMMARY_KEYS = ("dataset", "backbone", "final", "epochs", "seconds", "seconds_per_epoch")
_LAYERED_KEYS = (
    "best_epoch",
    "stopped_by",
    "depths",
    "depth_check",
    "readout_check",
    "blend",
    "second_stage",
)


@click.command()
@click.option(
    "--backbone",
    "--model",
    default="kgin",
    show_default=True,
    metavar="NAME",
    help="auto, kgin, kgat, lightgcn, ease, itemknn, pop, another that 'kgrec models' lists, "
    "or your own as MODULE:CLASS.",
)
@click.option("--dpao", is_flag=True, help="Learn a depth for each user and item.")
@dataset_option
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="The run's folder.  [default: a new one under ./runs]",
)
@click.option("--epochs", type=click.IntRange(1), help="The maximum number of epochs.")
@click.option(
    "--depth", type=click.IntRange(1), help="The number of hops; with --dpao, the maximum."
)
@click.option(
    "--time-budget",
    type=click.FloatRange(0, min_open=True),
    callback=finite_seconds,
    metavar="SECONDS",
    help="The time for all of training, including DPAO, the refit and the final fit.",
)
@click.option("--refit", is_flag=True, help="Train again with the validation pairs added.")
@click.option(
    "--final",
    is_flag=True,
    help="Choose and score as usual, then fit on every event: the run to ship.",
)
@set_option
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Settings in a TOML, YAML or JSON file. Flags override it.",
)
@click.option(
    "--resume",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="Resume an unfinished run with its original flags.",
)
@tracker_options
@compute_options
@force_option
@json_option
def train(
    out: Path | None,
    epochs: int | None,
    depth: int | None,
    overrides: dict[str, str],
    config: Path | None,
    resume: Path | None,
    tensorboard: Path | None,
    mlflow: str | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Train a model, score it and save the run."""
    from kgrec_dpao.runs import folders

    is_first = os.environ.get("RANK", "0") == "0"  # of torchrun's processes; it alone writes
    claim: AbstractContextManager[Unfinished]
    named = options["backbone"]
    if resume:
        _refuse_other_flags()
        named = named if _is_given("backbone") else None
        if folders.RUN_FORMAT.holds(resume) and not folders.is_unfinished(resume):
            return _report_finished(resume, named, as_json) if is_first else None
        claim = folders.resuming(resume) if is_first else nullcontext(folders.Unfinished.at(resume))
    else:
        flags = {key: value for key, value in {"epochs": epochs, "depth": depth}.items() if value}
        for key in flags.keys() & overrides.keys():
            logger.warning("Both --%s and --set %s were given; --%s is used.", key, key, key)
        request = _request(config, overrides | flags, options)
        folder = out or _new_folder(request)
        others = nullcontext(folders.Unfinished(folder, request))
        claim = folders.starting(folder, request, force) if is_first else others
    with claim as unfinished:
        from kgrec_dpao.machine import reusing_memory  # imports torch, so after the claim

        with reusing_memory():
            _train_and_save(unfinished, named, trackers(tensorboard, mlflow), is_first, as_json)


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def _refuse_other_flags() -> None:
    for option in click.get_current_context().command.params:
        if _is_given(option.name or "") and option.name not in _BESIDE_RESUME:
            raise click.UsageError(
                f"--resume keeps the run's own flags; leave out {option.opts[0]}."
            )


def _request(config: Path | None, settings: dict[str, Any], options: dict[str, Any]) -> "Request":
    from kgrec_dpao.runs.folders import Request
    from kgrec_dpao.settings import plain_settings, read_settings

    dataset = options["dataset"]
    if dataset and Path(dataset, "ckg.json").exists():  # it may be resumed from another folder
        options = options | {"dataset": str(Path(dataset).resolve())}
    given = (read_settings(config) if config else {}) | settings
    return Request(settings=plain_settings(given), **options)


def _train_and_save(
    unfinished: "Unfinished",
    named: str | None,
    callbacks: list["Callback"],
    is_first: bool,
    as_json: bool,
) -> None:
    from kgrec_dpao.models.lookup import is_built_in
    from kgrec_dpao.runs.folders import RUN_FORMAT
    from kgrec_dpao.runs.record import with_metrics
    from kgrec_dpao.runs.resume import finish_training
    from kgrec_dpao.runs.run import Run
    from kgrec_dpao.runs.train import Diverged

    folder = unfinished.folder
    try:
        run = finish_training(unfinished, named, callbacks)
    except Diverged as error:
        if RUN_FORMAT.holds(folder):  # never in place of a finished run, even with --force
            folder = _new_folder(unfinished.request)
        if is_first:
            error.run.save(folder, force=True)
        raise TrainingError(f"{error} The best epoch before it is saved in {folder}.") from error
    except (KeyboardInterrupt, OSError):
        flag = f" --backbone {named}" if named and not is_built_in(named) else ""
        logger.info("To resume: kgrec train --resume %s%s", shlex.quote(str(folder)), flag)
        raise
    if is_first:
        results = _evaluated(run)
        run = Run(replace(run.state, record=with_metrics(run.record, results)))
        run.save(folder, force=True)  # the folder has been ours since the start
        _report(run, results, folder, as_json)


def _evaluated(run: "Run") -> dict[str, Any]:
    from kgrec_dpao.evaluation.metrics import REPORTED_CUTOFFS
    from kgrec_dpao.evaluation.splits import affordable_users
    from kgrec_dpao.machine import using_threads

    with using_threads(run.record["threads"]):
        return run.evaluate(REPORTED_CUTOFFS, affordable_users(run.scorer, len(run.ckg.items)))


def _report_finished(folder: Path, named: str | None, as_json: bool) -> None:
    from kgrec_dpao.runs.run import load_run

    logger.info("That run is finished.")
    run = load_run(folder, backbone=named)
    _report(run, _evaluated(run), folder, as_json)


def _report(run: "Run", results: dict[str, Any], folder: Path, as_json: bool) -> None:
    summary = {
        key: run.record.get(key) for key in _SUMMARY_KEYS + _LAYERED_KEYS if key in run.record
    }
    if as_json:
        print_json({"run": str(folder)} | summary | results)
    else:
        _print_summary(summary, results, folder)


def _new_folder(request: "Request") -> Path:
    from kgrec_dpao.graph.store import last_built

    dataset = Path(request.dataset or last_built() or "demo").name.removesuffix(".ckg")
    name = re.sub(r"[^\w.-]", "", f"{dataset}-{request.backbone}{'-dpao' * request.dpao}".lower())
    return Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}")


def _print_summary(summary: dict[str, Any], results: dict[str, Any], folder: Path) -> None:
    click.echo("Trained {backbone} in {seconds:.1f} s.".format(**summary))
    if summary["epochs"]:
        click.echo(
            "Kept epoch {best_epoch} of {epochs}; stopped by {stopped_by}.".format(**summary)
        )
    if blend := summary.get("blend"):
        click.echo(
            "Validation {metric}: {closed_form:.4f} for the closed-form model, {graph:.4f} for the "
            "graph model, {chosen:.4f} for their blend.".format(**blend, **blend["valid"])
        )
    if stage := summary.get("second_stage"):
        click.echo(
            "The second stage is {}: {score:.4f} against the blend's {blend_score:.4f} on "
            "{held_back_users:,} held-back users.".format(
                "kept" if stage["kept"] else "dropped", **stage
            )
        )
    if depths := summary.get("depths"):
        click.echo()
        rows = (
            [f"{side}s", *(f"{n:,}" for n in counts.values())] for side, counts in depths.items()
        )
        print_table([["depth", *next(iter(depths.values()))], *rows])
    click.echo()
    print_metrics(results)
    click.echo(f"\nSaved the run in {folder}")
