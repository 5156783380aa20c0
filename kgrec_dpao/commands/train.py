"""``kgrec train``"""

import inspect
import logging
import re
import shlex
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import click
from click.core import ParameterSource

from kgrec_dpao.commands.help import command, heading
from kgrec_dpao.commands.options import (
    budget_option,
    compute_options,
    dataset_option,
    force_option,
    json_option,
    print_json,
    set_option,
    verbose_option,
)
from kgrec_dpao.commands.printing import print_lines, print_metrics, print_table
from kgrec_dpao.commands.trackers import tracker_options, trackers

if TYPE_CHECKING:
    from kgrec_dpao.runs.run import Run

logger = logging.getLogger(__name__)
_BESIDE_RESUME = ("resume", "backbone", "tensorboard", "mlflow", "as_json", "verbose", "debug")
_METRICS = ("recall@20", "ndcg@20")
_LIMITS = {"epochs": "--epochs", "time budget": "--time-budget"}  # by what stopped a training
_SUMMARY_KEYS = (
    *("dataset", "backbone", "final", "epochs", "seconds", "seconds_per_epoch", "best_epoch"),
    *("stopped_by", "depths", "depth_check", "readout_check", "selection", "blend", "second_stage"),
)


@command(
    "kgrec train --dataset shop --backbone kgin --dpao --out runs/shop",
    "kgrec train --dataset shop --backbone auto --time-budget 60 --final",
)
@heading("What to train")
@click.option(
    "--backbone",
    "--model",
    default="kgin",
    show_default=True,
    metavar="NAME",
    help="auto, kgin, kgat, lightgcn, ease, itemknn, pop, another that 'kgrec models' lists, "
    "or your own as MODULE:CLASS.",
)
@click.option(
    "--dpao",
    is_flag=True,
    help="Learn how far each user and item looks, and how much each hop counts.",
)
@dataset_option
@click.option(
    "--depth", type=click.IntRange(1), help="The number of hops; with --dpao, the maximum."
)
@set_option
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Settings in a TOML, YAML or JSON file. Flags override it.",
)
@heading("How long, and on which events")
@click.option("--epochs", type=click.IntRange(1), help="The maximum number of epochs.")
@budget_option("The time for all of training, including DPAO, the refit and the final fit.")
@click.option("--refit", is_flag=True, help="Train again with the validation pairs added.")
@click.option(
    "--final",
    is_flag=True,
    help="Choose and score as usual, then fit on every event: the run to ship.",
)
@heading("The run")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="The run's folder.  [default: a new one under ./runs]",
)
@click.option(
    "--resume",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="Resume an unfinished run with its original flags.",
)
@tracker_options
@heading("General")
@compute_options
@force_option
@verbose_option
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
    verbose: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Train a model, score it and save the run."""
    from kgrec_dpao import distributed
    from kgrec_dpao.machine import reusing_memory
    from kgrec_dpao.runs import train as library

    if not distributed.is_first():
        logging.getLogger("kgrec_dpao").setLevel(logging.ERROR)
    callbacks, dataset = trackers(tensorboard, mlflow), options.pop("dataset")
    with reusing_memory():
        if folder := resume:
            _refuse_other_flags()
            named = options["backbone"] if _is_given("backbone") else None
            run = library.resume(folder, named, callbacks)
        else:
            settings = _settings(options["backbone"], config, overrides, epochs=epochs, depth=depth)
            for name in settings.keys() & inspect.signature(library.train).parameters.keys():
                raise click.UsageError(f"{name} is no setting of a model; see the flags in --help.")
            folder = out or _new_folder(dataset, options["backbone"], options["dpao"])
            run = library.train(dataset, out=folder, callbacks=callbacks, **options, **settings)
    if not distributed.is_first():
        return
    if as_json:
        summary = {key: x for key, x in run.record.items() if key in _SUMMARY_KEYS}
        print_json({"run": str(folder)} | summary | library.stored_scores(run.state))
    else:
        _report(run, folder, verbose)


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def _refuse_other_flags() -> None:
    for option in click.get_current_context().command.params:
        if _is_given(option.name or "") and option.name not in _BESIDE_RESUME:
            raise click.UsageError(
                f"--resume keeps the run's own flags; leave out {option.opts[0]}."
            )


def _settings(
    backbone: str, config: Path | None, overrides: dict[str, str], **flags: int | None
) -> dict[str, Any]:
    from kgrec_dpao.pipeline.plan import file_settings

    given = {key: value for key, value in flags.items() if value}
    for key in given.keys() & overrides.keys():
        logger.warning("Both --%s and --set %s were given; --%s is used.", key, key, key)
    return (file_settings(config, backbone) if config else {}) | overrides | given


def _new_folder(dataset: str | None, backbone: str, dpao: bool) -> Path:
    from kgrec_dpao.graph.store import last_built

    graph = Path(dataset or last_built() or "demo").name.removesuffix(".ckg")
    name = re.sub(r"[^\w.-]", "", f"{graph}-{backbone}{'-dpao' * dpao}".lower())
    return Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}")


def _report(run: "Run", folder: Path, verbose: bool) -> None:
    from kgrec_dpao.auto.logs import in_words
    from kgrec_dpao.runs.baselines import standing
    from kgrec_dpao.runs.habits import dpao_in_words
    from kgrec_dpao.runs.train import stored_scores

    record, results = run.record, stored_scores(run.state)
    model = record["backbone"] + " with DPAO" * record["dpao"]
    lines = [f"Trained {model} on {run.ckg.name or 'the graph'} in {record['seconds']:.1f} s."]
    if verbose and record["epochs"]:
        lines.append(
            "Kept epoch {best_epoch} of {epochs}; stopped by {stopped_by}.".format(**record)
        )
    limit = _LIMITS.get(record.get("stopped_by", ""))
    if limit and record["best_epoch"] == record["epochs"] and "parts" not in record:
        lines.append(f"Its last epoch was its best, so a larger {limit} may gain more.")
    if "selection" in record:
        lines += [*in_words(record["selection"])][: None if verbose else 2]
    print_lines([*lines, *dpao_in_words(run.state), ""])
    if verbose:
        _print_depths(record.get("depths", {}))
    print_metrics(results, None if verbose else _METRICS)
    is_out_of_time = record.get("time_budget") and "sample" in results
    if not is_out_of_time and (sentence := standing(run.state, _METRICS[-1])):
        print_lines([sentence])
    print_lines(["", f"Saved the run in {folder}. Next:", f"  {_next_command(run, folder)}"])


def _print_depths(depths: Mapping[str, Mapping[str, int]]) -> None:
    if any(sum(map(bool, counts.values())) > 1 for counts in depths.values()):
        rows = ([f"{side}s", *(f"{n:,}" for n in x.values())] for side, x in depths.items())
        print_table([["depth", *next(iter(depths.values()))], *rows])
        click.echo()


def _next_command(run: "Run", folder: Path) -> str:
    if run.record.get("final"):
        whom = ["--all", "--out", "lists.csv"]
    else:
        whom = ["--user", run.ckg.users[int(run.ckg.train[0, 0])], "--reasons"]
    own = [word for name in run.state.own_classes for word in ("--backbone", name)]
    return shlex.join(["kgrec", "recommend", str(folder), *whom, *own])
