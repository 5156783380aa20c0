"""The commands about a run's items: ``search``, ``export`` and ``add-items``."""

import logging
from pathlib import Path
from typing import Any

import click

from kgrec_dpao.commands.help import command, heading
from kgrec_dpao.commands.options import (
    force_option,
    json_option,
    new_run_option,
    open_run,
    own_backbone_option,
    print_json,
    run_argument,
)
from kgrec_dpao.commands.printing import print_table
from kgrec_dpao.commands.tables import (
    encoding_option,
    new_item_options,
    sources_option,
)
from kgrec_dpao.printable import counted

logger = logging.getLogger(__name__)


@command("kgrec search runs/shop 'sleeping bag'")
@run_argument
@click.argument("text")
@click.option("--users", "of_users", is_flag=True, help="Find users, by a part of their id.")
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="Matches to list.")
@own_backbone_option
@json_option
def search(folder: Path, text: str, of_users: bool, k: int, as_json: bool) -> None:
    """Find the ids of items from words of their titles."""
    from kgrec_dpao.inference.ids import item_name

    run = open_run(folder)
    ckg, index = run.ckg, run.state.recommender.search
    if of_users:
        kind, rows = "users", [{"user": ckg.users[user]} for user in index.users(text, k)]
    else:
        found = index.items(text, k)
        kind, rows = "items", [{"item": ckg.items[i], "label": item_name(ckg, i)} for i in found]
    if as_json:
        print_json({kind: rows})
    elif rows:
        print_table([[*rows[0]], *([*row.values()] for row in rows)])
    else:
        click.echo(f"No {kind} match {text!r}.", err=True)


@command("kgrec export runs/shop --out vectors.parquet")
@run_argument
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="A .parquet, .csv or .tsv file."
)
@click.option(
    "--of", type=click.Choice(["items", "users"]), help="Export only these.  [default: both]"
)
@own_backbone_option
@force_option
@json_option
def export(folder: Path, out: Path, of: str | None, force: bool, as_json: bool) -> None:
    """Write the embeddings for a vector database.

    Each vector comes with its id. Search them by inner product.
    """
    from kgrec_dpao.inference.export import write_tables

    run = open_run(folder)
    table = run.embeddings()
    table = table[table["type"] + "s" == of] if of else table
    if "parts" in run.record:
        logger.warning(
            "These vectors cover only the graph model, so their ranking differs from this run's."
        )
    write_tables([table], out, force)
    click.echo(f"Wrote {out}", err=True)
    if as_json:
        print_json({"out": str(out), "rows": len(table), "dim": len(table["vector"].iloc[0])})


@command("kgrec add-items runs/shop --items new-products.csv --out runs/more", name="add-items")
@run_argument
@sources_option("--items", "Further rows of the items table.")
@new_item_options
@encoding_option
@new_run_option
@heading("General")
@own_backbone_option
@force_option
@json_option
def add_items(folder: Path, out: Path, force: bool, as_json: bool, **tables: Any) -> None:
    """Add items that nobody has had yet, from their attributes."""
    from kgrec_dpao.runs.folders import RUN_FORMAT

    with RUN_FORMAT.claiming(out, force):
        run = open_run(folder)
        grown = run.with_items(**tables)
        grown.save(out, force)
    count = grown.record["added_items"] - run.record.get("added_items", 0)
    if as_json:
        print_json({"run": str(out), "added_items": count})
    else:
        click.echo(f"Added {counted(count, 'item')}, and saved the run in {out}")
