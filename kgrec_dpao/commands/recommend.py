"""``kgrec recommend``"""

from pathlib import Path
from typing import Any

import click

from kgrec_dpao.commands.list_options import FILE, list_controls, list_options
from kgrec_dpao.commands.options import (
    compute_options,
    force_option,
    json_option,
    open_run,
    print_json,
    run_argument,
)
from kgrec_dpao.commands.printing import print_frame


@click.command()
@run_argument
@click.option("--user", "users", multiple=True, metavar="ID", help="A user; may be repeated.")
@click.option(
    "--history",
    multiple=True,
    metavar="ID",
    help="A new user's item, or with --user one of the current visit. Repeat it, oldest first.",
)
@click.option(
    "--histories", type=FILE, metavar="FILE", help="A table of new users and their items."
)
@click.option("--all", "everyone", is_flag=True, help="Every user.")
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="Items per user.")
@list_options
@click.option("--out", type=FILE, help="Write a .csv, .tsv or .parquet file.")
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
    if sum(map(bool, (users or history, histories, everyone))) != 1:
        raise click.UsageError(
            "Give one of --user ID or --all, or for new users --history ID or --histories FILE."
        )
    if history and len(users) > 1:
        raise click.UsageError("--history adds to one user; for several, give --histories FILE.")
    from kgrec_dpao.data import notes
    from kgrec_dpao.inference.export import write_tables
    from kgrec_dpao.machine import reusing_memory, using_threads

    with using_threads(options["threads"]), reusing_memory(), notes.recording() as noted:
        run = open_run(folder, options["device"])
        new = _read_log(histories, options["encoding"]) if histories else history or None
        asked: dict[str, Any] = {"users": users or None, "k": k, "history": new}
        asked |= list_controls(run.ckg, options)
        if out:
            write_tables(run.iter_recommendations(**asked), out, options["force"])
            click.echo(f"Wrote {out}", err=True)
        else:
            table = run.recommend(**asked)
    if out:
        if options["as_json"]:
            print_json({"out": str(out), "warnings": noted.warnings})
    elif options["as_json"]:
        print_json({"recommendations": table.to_dict("records"), "warnings": noted.warnings})
    else:
        print_frame(table)


def _read_log(path: Path, encoding: str) -> Any:
    from kgrec_dpao.data.readers import read_interactions

    return read_interactions(
        path, encoding=encoding, with_time=None, with_event=None, with_weight=None, with_rating=None
    )
