"""The ``build-ckg`` command."""

import logging
from typing import Any

import click

from kgrec_dpao.commands.info import print_report
from kgrec_dpao.commands.options import force_option, json_option, seed_option
from kgrec_dpao.commands.repeated import key_values
from kgrec_dpao.errors import UsageError, unknown_name

logger = logging.getLogger(__name__)


def column_kinds(
    _: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, str] | None:
    if any("=" not in value for value in values):
        raise click.BadParameter("write it as COLUMN=KIND, such as price=bins.")
    return key_values(option.opts[0], values) or None


def event_types_option(role: str, text: str) -> Any:
    return click.option(
        f"--{role}-event", f"{role}_events", metavar="TYPE", multiple=True, help=text
    )


@click.command("build-ckg")
@click.option(
    "--dataset",
    metavar="NAME",
    required=True,
    help="A name to store the graph under. Alone: demo, or a data set to download (see info).",
)
@click.option(
    "--source", metavar="PATH", help="A folder or archive: KGAT, RecBole, KGCN or MovieLens."
)
@click.option("--interactions", metavar="FILE", help="A table with a user and an item on each row.")
@click.option("--items", metavar="FILE", help="A table of items; its columns become relations.")
@click.option("--users", metavar="FILE", help="A table of users; its columns become relations.")
@click.option(
    "--triples", metavar="FILE", help="Head, relation, tail: a table, Turtle or N-Triples."
)
@click.option("--links", metavar="FILE", help="Item ids, and their names among the triples.")
@click.option("--test", metavar="FILE", help="Your own test interactions, in place of --split.")
@click.option("--valid", metavar="FILE", help="Your own validation interactions, with --test.")
@click.option("--user-col", metavar="COLUMN", help="The users' column: its name, or its position.")
@click.option("--item-col", metavar="COLUMN", help="The items' column.")
@click.option("--rating-col", metavar="COLUMN", help="The column for --min-rating.")
@click.option("--time-col", metavar="COLUMN", help="The column of dates or timestamps.")
@click.option("--event-col", metavar="COLUMN", help="The column of event types, such as view.")
@click.option("--weight-col", metavar="COLUMN", help="The column of quantities or counts.")
@click.option(
    "--date-order",
    type=click.Choice(["dmy", "mdy"], case_sensitive=False),
    help="How to read 01/02/2024.",
)
@click.option(
    "--encoding", metavar="NAME", help="Of the text tables, such as cp1252.  [default: utf-8]"
)
@click.option(
    "--item-attr",
    "item_attrs",
    metavar="COLUMN=KIND",
    multiple=True,
    callback=column_kinds,
    help="How to use a column of --items: id, label, category, list[:SEP], bins[:N] or ignore.",
)
@click.option(
    "--user-attr",
    "user_attrs",
    metavar="COLUMN=KIND",
    multiple=True,
    callback=column_kinds,
    help="The same for --users.",
)
@event_types_option("target", "An event type to predict, such as purchase.")
@event_types_option("evidence", "An event type to learn from but not predict, such as view.")
@event_types_option("negative", "An event type whose item is never recommended to that user.")
@event_types_option("ignored", "An event type to leave out, such as return.")
@click.option("--min-rating", type=float, help="A rating below this is a negative event.")
@click.option(
    "--core",
    metavar="K",
    type=click.IntRange(min=1),
    help="Keep users and items with at least K interactions.",
)
@click.option(
    "--split",
    metavar="METHOD",
    help="random (the default), temporal, user-temporal, leave-one-out, cold-item or none.",
)
@click.option("--valid-from", metavar="DATE", help="Validate on the events from this moment on.")
@click.option("--test-from", metavar="DATE", help="Test on the events from this moment on.")
@click.option(
    "--repeats",
    is_flag=True,
    help="Count a held-out purchase even if it is a repeat, and let lists hold past items.",
)
@click.option(
    "--export",
    type=(click.Choice(["kgat", "recbole"], case_sensitive=False), str),
    metavar="LAYOUT FOLDER",
    help="Also write the split and the facts for another tool: kgat or recbole, and a new folder.",
)
@seed_option
@force_option
@json_option
def build_ckg(
    dataset: str, export: tuple[str, str] | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Build a graph from your tables, a folder or a public data set."""
    from kgrec_dpao.data.catalogue import CATALOGUE, download
    from kgrec_dpao.data.folder import dataset_name
    from kgrec_dpao.graph import build, exchange
    from kgrec_dpao.graph.health import health_report
    from kgrec_dpao.graph.store import store_ckg

    name = dataset_name(dataset)
    options = {key: value for key, value in options.items() if value is not None}
    if "source" in options or "interactions" in options:
        ckg = build.build_ckg(name=name, **options)
    elif name == build.DEMO:
        ckg = build.demo_ckg(**options)
    elif name in CATALOGUE:
        ckg = build.build_ckg(name=name, source=download(name), **options)
    else:
        unknown = unknown_name("data set", dataset, [build.DEMO, *CATALOGUE])
        raise UsageError(f"{unknown} For your own data, add --interactions FILE or --source PATH.")
    logger.info("Stored in %s.", store_ckg(ckg, name, force))
    if export:
        layout, folder = export
        {"kgat": exchange.write_kgat, "recbole": exchange.write_recbole}[layout](ckg, folder)
        logger.info("Exported to %s.", folder)
    print_report(health_report(ckg), as_json, logged=ckg.provenance["warnings"])
