"""``kgrec train``"""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import click

from kgrec_dpao.commands.options import compute_options, dataset_option, force_option, json_option, print_json, set_option
from kgrec_dpao.commands.printing import print_metrics, print_table
from kgrec_dpao.errors import TrainingError

if TYPE_CHECKING:
    from kgrec_dpao.runs.run import Run

_SUMMARY_KEYS = ("dataset", "backbone", "epochs", "seconds", "seconds_per_epoch")
_LAYERED_KEYS = ("best_epoch", "stopped_by", "depths", "depth_check")


@click.command()
@click.option(
    "--backbone",
    "--model",
    default="kgin",
    show_default=True,
    metavar="NAME",
    help="kgin, kgat, lightgcn, ease, itemknn, pop, or another that 'kgrec models' lists.",
)
@click.option("--dpao", is_flag=True, help="Learn a depth for each user and item.")
@dataset_option
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="The run's folder.  [default: a new one under ./runs]",
)
@click.option("--epochs", type=click.IntRange(1), help="The most epochs to train.")
@click.option(
    "--depth", type=click.IntRange(1), help="Hops; with --dpao, the most a node may take."
)
@click.option(
    "--time-budget",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="For all of training, DPAO and the refit included.",
)
@click.option("--refit", is_flag=True, help="Train again with the validation pairs added.")
@set_option
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Settings in a TOML, YAML or JSON file. Flags win over it.",
)
@compute_options
@force_option
@json_option
def train(
    dataset: str | None,
    out: Path | None,
    epochs: int | None,
    depth: int | None,
    overrides: dict[str, str],
    config: Path | None,
    force: bool,
    as_json: bool,
    backbone: str,
    dpao: bool,
    **options: Any,
) -> None:
    """Train a model, score it and save the run."""
    from kgrec_dpao.machine import using_threads
    from kgrec_dpao.runs.fitting import REPORTED_CUTOFFS, Diverged, carry_out
    from kgrec_dpao.runs.plan import make_plan
    from kgrec_dpao.runs.run import RUN_FORMAT
    from kgrec_dpao.settings import read_settings

    flags = {key: value for key, value in {"epochs": epochs, "depth": depth}.items() if value}
    plan = make_plan(backbone, dpao, (read_settings(config) if config else {}) | overrides | flags)
    if out:
        RUN_FORMAT.check_writable(out, force)  # now, not after an hour of training
    try:
        run = carry_out(plan, dataset, **options)
    except Diverged as error:
        # Never in place of a finished run, even with --force.
        folder = out if out and not RUN_FORMAT.holds(out) else _new_folder(error.run)
        error.run.save(folder)
        raise TrainingError(f"{error} The best epoch before it is saved in {folder}.") from error

    with using_threads(options["threads"]):
        results = run.evaluate(REPORTED_CUTOFFS)
    folder = out or _new_folder(run)
    run.save(folder, force)
    summary = {key: run.record[key] for key in _SUMMARY_KEYS + _LAYERED_KEYS if key in run.record}
    if as_json:
        print_json({"run": str(folder)} | summary | results)
    else:
        _print_summary(summary, results, folder)


def _new_folder(run: "Run") -> Path:
    name = Path(run.ckg.name or "graph").name
    model = run.record["backbone"] + ("-dpao" if run.record["dpao"] else "")
    return Path("runs", f"{name}-{model}-{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}")


def _print_summary(summary: dict[str, Any], results: dict[str, Any], folder: Path) -> None:
    click.echo("Trained {backbone} in {seconds:.1f} s.".format(**summary))
    if summary["epochs"]:
        click.echo(
            "Kept epoch {best_epoch} of {epochs}; stopped by {stopped_by}.".format(**summary)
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
