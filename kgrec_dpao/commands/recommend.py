"""``kgrec recommend``"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kgrec_dpao.commands.options import (
    compute_options,
    force_option,
    json_option,
    print_json,
    run_argument,
)
from kgrec_dpao.commands.printing import print_frame

if TYPE_CHECKING:
    from kgrec_dpao.runs.run import Run

_FILE = click.Path(path_type=Path)


@click.command()
@run_argument
@click.option("--user", "users", multiple=True, metavar="ID", help="A user; may be repeated.")
@click.option("--history", multiple=True, metavar="ID", help="A new user's item; may be repeated.")
@click.option(
    "--histories", type=_FILE, metavar="FILE", help="A table of new users and their items."
)
@click.option("--all", "everyone", is_flag=True, help="Every user.")
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="Items per user.")
@click.option("--only", multiple=True, metavar="ID", help="List only these items.")
@click.option("--only-from", type=_FILE, metavar="FILE", help="The same, from a table of items.")
@click.option("--never", multiple=True, metavar="ID", help="Never list these items.")
@click.option("--never-from", type=_FILE, metavar="FILE", help="The same, from a table of items.")
@click.option(
    "--where",
    multiple=True,
    metavar="RELATION=VALUE",
    help="List only items with this attribute. Several values of one relation mean any of them.",
)
@click.option("--encoding", default="utf-8", metavar="NAME", help="The encoding of those files.")
@click.option("--out", type=_FILE, help="Write a .csv, .tsv or .parquet file.")
@compute_options
@force_option
@json_option
def recommend(
    folder: Path,
    users: list[str],
    history: list[str],
    histories: Path | None,
    everyone: bool,
    k: int,
    out: Path | None,
    **options: Any,
) -> None:
    """Recommend items to known users, or to new users from their history."""
    if sum(map(bool, (users, history, histories, everyone))) != 1:
        raise click.UsageError(
            "Give one of --user ID or --all, or for new users --history ID or --histories FILE."
        )
    from kgrec_dpao.data import notes
    from kgrec_dpao.data.readers import read_interactions
    from kgrec_dpao.inference.export import write_tables
    from kgrec_dpao.machine import reusing_memory, using_threads
    from kgrec_dpao.runs.run import load_run

    with using_threads(options["threads"]), reusing_memory(), notes.recording() as noted:
        run = load_run(folder, options["device"])
        if run.held_out_notice:
            click.echo(run.held_out_notice, err=True)
        new = (
            read_interactions(histories, encoding=options["encoding"])
            if histories
            else history or None
        )
        asked: dict[str, Any] = {"users": users or None, "k": k, "history": new} | _filters(
            run, options
        )
        if out:
            write_tables(run.iter_recommendations(**asked), out, options["force"])
            click.echo(f"Wrote {out}", err=True)
            if options["as_json"]:
                print_json({"out": str(out)})
            return
        table = run.recommend(**asked)
    if options["as_json"]:
        print_json({"recommendations": table.to_dict("records"), "warnings": noted.warnings})
    else:
        print_frame(table)


def _filters(run: "Run", options: dict[str, Any]) -> dict[str, Any]:
    from kgrec_dpao.inference.filter_tables import read_filter
    from kgrec_dpao.inference.filters import parse_where

    filters: dict[str, Any] = {"where": parse_where(options["where"])}
    for name in ("only", "never"):
        ids, path = [*options[name]], options[f"{name}_from"]
        listed = read_filter(path, run.ckg, options["encoding"]) if path else []
        if isinstance(listed, list):
            filters[name] = ids + listed if ids or path else None
        elif name == "never":
            filters[name] = {None: ids, **listed}
        else:
            filters[name] = {user: ids + items for user, items in listed.items()}
    return filters
