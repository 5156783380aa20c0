"""``kgrec evaluate``"""

import logging
from pathlib import Path

import click

from kgrec_dpao.commands.options import compute_options, json_option, print_json, run_argument
from kgrec_dpao.commands.printing import print_metrics

logger = logging.getLogger(__name__)


@click.command()
@run_argument
@click.option(
    "-k",
    "cutoffs",
    type=click.IntRange(1, 10**9),
    multiple=True,
    default=(10, 20),
    metavar="K",
    help="List length; may be repeated.  [default: 10, 20]",
)
@click.option("--max-users", type=click.IntRange(1), help="Score a fixed sample of the users.")
@compute_options
@json_option
def evaluate(
    folder: Path,
    cutoffs: list[int],
    max_users: int | None,
    seed: int,
    threads: int | None,
    device: str,
    as_json: bool,
) -> None:
    """Score a run on the validation and test parts, ranking all items."""
    from kgrec_dpao.machine import reusing_memory, using_threads
    from kgrec_dpao.runs.run import load_run

    with using_threads(threads), reusing_memory():
        results = load_run(folder, device).evaluate(cutoffs, max_users)
    if max_users and results.get("estimated"):
        logger.warning("This run keeps its scores as estimates, so --max-users has no effect.")
    if as_json:
        print_json({"run": str(folder)} | results)
    else:
        print_metrics(results)
