"""Options and output that the commands share."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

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
    "--threads", type=click.IntRange(1, 1024), help="CPU threads.  [default: every core]"
)
device_option = click.option(
    "--device", default="cpu", show_default=True, help="cpu, cuda or cuda:N."
)


def compute_options(command: Command) -> Command:
    """Add ``--seed``, ``--threads`` and ``--device``."""
    return seed_option(threads_option(device_option(command)))


def print_json(content: Mapping[str, Any]) -> None:
    click.echo(json.dumps(content, allow_nan=False))
