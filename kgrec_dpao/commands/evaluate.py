"""``kgrec evaluate``"""

import logging
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from kgrec_dpao.commands.help import command, heading
from kgrec_dpao.commands.options import (
    compute_options,
    force_option,
    json_option,
    open_run,
    own_backbone_option,
    print_json,
)
from kgrec_dpao.commands.printing import print_lines, print_metrics, print_table
from kgrec_dpao.commands.tables import later_log_options, sources_option
from kgrec_dpao.printable import counted

logger = logging.getLogger(__name__)
REFUSED = 3  # the exit status where a run is worse than the first


@command(
    "kgrec evaluate runs/shop -k 10", "kgrec evaluate runs/shop runs/new --interactions today.csv"
)
@click.argument(
    "folder", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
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
@click.option(
    "--lists",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the lists that were scored on the test part, at the largest k.",
)
@click.option(
    "--placements", is_flag=True, help="Also score each placement against its simple rule."
)
@heading("On later events")
@sources_option("--interactions", "Later events to score on: files, or a database as URL#TABLE.")
@click.option("--metric", metavar="NAME@K", help="To compare by.  [default: ndcg at the largest k]")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="How much of the first run's score another may lose.  [default: 0.02]",
)
@later_log_options
@heading("General")
@own_backbone_option
@compute_options
@force_option
@json_option
def evaluate(
    folder: list[Path],
    cutoffs: list[int],
    max_users: int | None,
    lists: Path | None,
    placements: bool,
    force: bool,
    seed: int,
    threads: int | None,
    device: str,
    as_json: bool,
    **later: Any,
) -> None:
    """Score a run on held-out events, or on later ones.

    With --interactions, each further run is tested against the first, and the exit status is 3 if
    one is significantly worse.
    """
    _check_flags(len(folder), later)
    if lists and later["interactions"]:
        raise click.UsageError("--lists is about the test part; leave out --interactions.")
    from kgrec_dpao.inference.export import write_tables
    from kgrec_dpao.machine import reusing_memory, using_threads
    from kgrec_dpao.runs.placement_scores import CASES

    with using_threads(threads), reusing_memory():
        runs = {str(path): open_run(path, device) for path in folder}
        if later["interactions"]:
            later["placements"] = placements
            return _on_later_events([*map(str, folder)], runs, cutoffs, max_users, as_json, later)
        run = runs[str(folder[0])]
        results = run.evaluate(cutoffs, max_users)
        if placements:
            table = run.evaluate_placements(cutoffs, max_users or CASES)
            results["placements"] = table.to_dict("records")
        if lists:
            write_tables([run.scored_lists(max(cutoffs), max_users)], lists, force)
            click.echo(f"Wrote {lists}", err=True)
    if max_users and results.get("estimated"):
        logger.warning("This run keeps its scores as estimates, so --max-users has no effect.")
    if as_json:
        print_json({"run": str(folder[0])} | results)
    else:
        print_metrics(results)
        _print_placements(results, "Placements")


def _check_flags(n_runs: int, later: dict[str, Any]) -> None:
    context = click.get_current_context()
    given = [n for n in later if context.get_parameter_source(n) == ParameterSource.COMMANDLINE]
    if not later["interactions"] and (given or n_runs > 1):
        what = f"--{given[0].replace('_', '-')}" if given else "Comparing runs"
        raise click.UsageError(f"{what} needs later events; add --interactions SOURCE.")
    if n_runs == 1 and (idle := [name for name in ("metric", "tolerance") if name in given]):
        raise click.UsageError(f"--{idle[0]} compares runs; give a second one.")


def _on_later_events(
    names: list[str],
    runs: dict[str, Any],
    cutoffs: list[int],
    max_users: int | None,
    as_json: bool,
    later: dict[str, Any],
) -> None:
    from kgrec_dpao.runs.later import evaluate

    options = {name: value for name, value in later.items() if value is not None}
    results = evaluate([runs[name] for name in names], k=cutoffs, max_users=max_users, **options)
    for name, result in zip(names, results["runs"], strict=True):
        result["run"] = name
    if as_json:
        print_json((results["runs"][0] if len(names) == 1 else {}) | results)
    else:
        _print_comparison(results)
        for result in results["runs"]:
            _print_placements(result, f"Placements of {result['run']}")
    if results["refused"]:
        raise click.exceptions.Exit(REFUSED)


def _print_placements(result: dict[str, Any], title: str) -> None:
    if rows := result.get("placements"):
        print_lines(["", title])
        cells = ([f"{x:.4f}" if isinstance(x, float) else x for x in row.values()] for row in rows)
        print_table([[*rows[0]], *cells])


def _print_comparison(results: dict[str, Any]) -> None:
    first, *others = runs = results["runs"]
    rows = ([name, *(f"{run['test'][name]:.4f}" for run in runs)] for name in first["test"])
    print_table([["", *(run["run"] for run in runs)], *rows])
    counts = results["counts"]
    pairs, users = counted(counts["pairs"], "new pair"), counted(counts["evaluated_users"], "user")
    lines = ["", f"Scored {pairs} of {users}."]
    if skipped := counts["skipped_users_without_history"]:
        lines[-1] += f" Skipped {counted(skipped, 'user')} of whom no run has a history."
    for run in others:
        gap = run["difference"]
        margin = "" if gap["margin"] is None else f" ± {gap['margin']:.4f}"
        lines.append(
            f"{run['run']} against {first['run']}: {results['metric']} {gap['mean']:+.4f}{margin}, "
            f"{gap['outcome']}. {'Refused' if run['refused'] else 'Not refused'}."
        )
    print_lines(lines)
