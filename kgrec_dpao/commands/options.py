"""Options and output that the commands share."""

import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kgrec_dpao.commands.help import stacked
from kgrec_dpao.commands.repeated import key_values

if TYPE_CHECKING:
    from kgrec_dpao.runs.run import Run

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
force_option = click.option("--force", is_flag=True, help="Replace what is already there.")
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**31 - 1),
    default=0,
    show_default=True,
    help="Seed of every random choice.",
)
threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), help="CPU threads.  [default: every usable core]"
)
device_option = click.option(
    "--device", metavar="NAME", default="cpu", show_default=True, help="cpu, cuda or cuda:N."
)


def _parse_settings(_: click.Context, __: click.Parameter, pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.")
    return {key: value.strip() for key, value in key_values("--set", pairs).items()}


def finite_seconds(_: click.Context, __: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and not math.isfinite(seconds):
        raise click.BadParameter("give a positive number of seconds.")
    return seconds


set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    callback=_parse_settings,
    metavar="KEY=VALUE",
    help="A setting of the model, the trainer or DPAO, such as recipe=paper.",
)
dataset_option = click.option(
    "--dataset", metavar="NAME", help="A built graph.  [default: the one built last]"
)
new_run_option = click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="RUN", help="The new run."
)
history_option = click.option(
    "--history",
    multiple=True,
    metavar="ID",
    help="A new user's item, or with --user one of the current visit. Repeat it, oldest first.",
)
own_backbone_option = click.option(
    "--backbone",
    metavar="MODULE:CLASS",
    expose_value=False,
    callback=lambda context, _, name: context.meta.update(backbone=name),
    help="For a run of your own backbone, its class. It is imported only if you name it.",
)


run_argument = click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
compute_options = stacked(seed_option, threads_option, device_option)


def _set_verbose(_: click.Context, __: click.Parameter, verbose: bool) -> bool:
    if verbose:
        logging.getLogger("kgrec_dpao").setLevel(logging.DEBUG)
    return verbose


verbose_option = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    callback=_set_verbose,
    help="Also say what was tried and chosen on the way, and show every score.",
)


def budget_option(text: str) -> Any:
    seconds = click.FloatRange(0, min_open=True)
    return click.option(
        "--time-budget", type=seconds, callback=finite_seconds, metavar="SECONDS", help=text
    )


def named_backbone() -> str | None:
    return click.get_current_context().meta.get("backbone")


def open_run(folder: Path, device: str = "cpu") -> "Run":
    from kgrec_dpao.graph.forgotten import note_place
    from kgrec_dpao.runs.run import load_run

    run, given = load_run(folder, device, named_backbone()), click.get_current_context().params
    for path in map(given.get, ("out", "lists", "tables")):
        if isinstance(path, Path):
            note_place(run.ckg.name, path)  # so that forget finds what this command writes
    return run


def print_json(content: Mapping[str, Any]) -> None:
    click.echo(json.dumps(content, allow_nan=False))
