"""The ``build-ckg`` command."""

import logging
from typing import TYPE_CHECKING, Any

import click

from kgrec_dpao.commands.help import command, heading
from kgrec_dpao.commands.info import print_report
from kgrec_dpao.commands.options import device_option, force_option, json_option, seed_option
from kgrec_dpao.commands.tables import (
    column_options,
    date_order_option,
    encoding_option,
    join_options,
    kinds_option,
    sources_option,
)
from kgrec_dpao.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from kgrec_dpao.graph.ckg import CKG

logger = logging.getLogger(__name__)

_RELATIONS_SHOWN = 100


def event_types_option(role: str, text: str) -> Any:
    return click.option(
        f"--{role}-event", f"{role}_events", metavar="TYPE", multiple=True, help=text
    )


@command(
    "kgrec build-ckg --dataset demo",
    "kgrec build-ckg --dataset shop --interactions orders.csv --items products.csv",
    name="build-ckg",
)
@heading("Data")
@click.option(
    "--dataset",
    metavar="NAME",
    required=True,
    help="A name to store the graph under. Alone: demo, or a data set to download (see info).",
)
@click.option(
    "--source", metavar="PATH", help="A folder or archive: KGAT, RecBole, KGCN or MovieLens."
)
@sources_option(
    "--interactions",
    "Tables with a user and an item on each row: files, folders, or a database as URL#TABLE.",
)
@sources_option("--items", "Tables of items; their columns become relations.")
@sources_option("--users", "Tables of users; their columns become relations.")
@join_options
@sources_option("--triples", "Head, relation, tail: tables, Turtle or N-Triples.")
@sources_option("--links", "Item ids, and their names among the triples.")
@heading("Columns, by name or position (guessed unless given)")
@column_options
@heading("Reading the tables")
@click.option("--guest-id", metavar="ID", help="The user id that stands for guests, or none.")
@click.option(
    "--item-sep", metavar="SEP", help="The separator in a cell that lists several items, or none."
)
@date_order_option
@encoding_option
@click.option(
    "--skip-bad-rows",
    is_flag=True,
    help="Skip and count rows without a user or an item, and others that cannot be read.",
)
@click.option(
    "--save-spec", metavar="FILE", help="Write how the tables were read, as YAML to edit."
)
@click.option("--spec", metavar="FILE", help="Read the tables as this YAML says; guess nothing.")
@heading("Facts about items and users")
@kinds_option(
    "item",
    "How to use a column of --items: id, label, text, category, list[:SEP], bins[:N], flag, "
    "items[:SEP], property, value or ignore.",
)
@kinds_option("user", "The same for --users.")
@click.option(
    "--text-encoder",
    metavar="NAME",
    help="tfidf, sentence-transformers, or such a model's name or folder.  [default: tfidf]",
)
@click.option(
    "--titles-as-text/--no-titles-as-text",
    default=None,
    help="Whether the titles count as text.  [default: if that helps on validation]",
)
@click.option(
    "--item-vectors", metavar="FILE", help="Your own vectors for items: a table, .npz or .npy."
)
@heading("Which events count")
@event_types_option("target", "An event type to predict, such as purchase.")
@event_types_option("evidence", "An event type to learn from but not predict, such as view.")
@event_types_option("negative", "An event type whose item is never recommended to that user.")
@event_types_option("ignored", "An event type to leave out, such as return.")
@click.option(
    "--repeats",
    is_flag=True,
    help="Count a held-out purchase even if it is a repeat, and let lists hold past items.",
)
@click.option(
    "--min-rating",
    type=float,
    help="A rating below this is a dislike; 0 keeps all.  [default: the middle of the scale]",
)
@click.option(
    "--core",
    metavar="K",
    type=click.IntRange(min=1),
    help="Keep users and items with at least K interactions.",
)
@heading("What is held out to score models on")
@click.option(
    "--split",
    metavar="METHOD",
    help="temporal, user-temporal, leave-one-out, session, random, cold-item or none.  [default: "
    "by time if the log has times, by session if it has no users, else random]",
)
@click.option("--valid-from", metavar="DATE", help="Validate on the events from this moment on.")
@click.option("--test-from", metavar="DATE", help="Test on the events from this moment on.")
@sources_option("--test", "Your own test interactions, in place of --split.")
@sources_option("--valid", "Your own validation interactions, with --test.")
@heading("General")
@click.option(
    "--export",
    type=(click.Choice(["kgat", "recbole"], case_sensitive=False), str),
    metavar="LAYOUT FOLDER",
    help="Also write the split and the triples for another tool: kgat or recbole, and a folder.",
)
@seed_option
@device_option
@force_option
@json_option
def build_ckg(
    dataset: str, export: tuple[str, str] | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Build a graph from your tables or a public data set.

    Most logs need only --dataset, --interactions and --items. The command says how it read each
    table, and which option changes that.
    """
    from kgrec_dpao.data.datasets.catalogue import CATALOGUE, download
    from kgrec_dpao.data.datasets.demo import SYNTHETIC
    from kgrec_dpao.data.datasets.folder import dataset_name
    from kgrec_dpao.graph import build, exchange
    from kgrec_dpao.graph.health import health_report
    from kgrec_dpao.graph.store import store_ckg

    name = dataset_name(dataset)
    options = {key: value for key, value in options.items() if value is not None}
    options["force"] = force
    is_own = "spec" in options and name not in (*SYNTHETIC, *CATALOGUE)
    if is_own or "source" in options or "interactions" in options:
        ckg = build.build_ckg(name=name, **options)
    elif name in SYNTHETIC:
        if not options["repeats"]:  # the shop has them unasked
            del options["repeats"]
        ckg = build.demo_ckg(name, **options)
    elif name in CATALOGUE:
        ckg = build.build_ckg(name=name, source=download(name), **options)
    else:
        unknown = unknown_name("data set", dataset, [*SYNTHETIC, *CATALOGUE])
        raise UsageError(f"{unknown} For your own data, add --interactions FILE or --source PATH.")
    _log_relations(ckg)
    logger.info("Stored in %s.", store_ckg(ckg, name, force))
    if export:
        layout, folder = export
        {"kgat": exchange.write_kgat, "recbole": exchange.write_recbole}[layout](ckg, folder)
        logger.info("Exported to %s.", folder)
    print_report(health_report(ckg), as_json, logged=ckg.provenance["warnings"])


def _log_relations(ckg: "CKG") -> None:
    """A few values of each relation, by which a user can tell that a column was read rightly."""
    from kgrec_dpao.graph.health import relation_examples

    for relation, (n_triples, tails) in relation_examples(ckg, _RELATIONS_SHOWN).items():
        examples = ", ".join(repr(tail[:60]) for tail in tails)
        logger.info("Relation %r has %s triples, to %s.", relation, f"{n_triples:,}", examples)
    if len(ckg.relations) > _RELATIONS_SHOWN:
        logger.info("%d smaller relations are not shown.", len(ckg.relations) - _RELATIONS_SHOWN)
