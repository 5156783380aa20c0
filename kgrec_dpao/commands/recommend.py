"""The commands for lists: ``recommend``, ``similar``, ``together`` and ``audience``."""

from pathlib import Path
from typing import Any

import click

from kgrec_dpao.commands.help import Command, command, heading, stacked
from kgrec_dpao.commands.list_options import (
    FILE,
    give_lists,
    list_controls,
    list_options,
    page_options,
    selections,
)
from kgrec_dpao.commands.options import history_option, run_argument
from kgrec_dpao.commands.tables import sources_option


@command(
    "kgrec recommend runs/shop --user C027 --reasons",
    "kgrec recommend runs/shop --history SKU-101 --where category=Camping",
    "kgrec recommend runs/shop --all --out lists.csv",
)
@run_argument
@heading("For whom")
@click.option("--user", "users", multiple=True, metavar="ID", help="A user; may be repeated.")
@history_option
@click.option(
    "--histories", type=FILE, metavar="FILE", help="A table of new users and their items."
)
@click.option("--all", "everyone", is_flag=True, help="Every user.")
@sources_option("--cart", "A cart to complete; without a user, a guest's.", "ID...")
@list_options
def recommend(
    folder: Path,
    users: list[str],
    history: list[str],
    histories: Path | None,
    everyone: bool,
    cart: list[str] | None,
    k: int,
    **options: Any,
) -> None:
    """Recommend items to a user, a new visitor or a cart."""
    if sum(map(bool, (users or history, histories, everyone))) not in (1, int(not cart)):
        raise click.UsageError(
            "Give one of --user ID or --all, or for new users --history ID, --histories FILE or "
            "--cart ID."
        )
    if history and len(users) > 1:
        raise click.UsageError("--history adds to one user; for several, give --histories FILE.")

    def tables(run: Any) -> Any:
        new = _read_log(histories, options["encoding"]) if histories else history or None
        who = run.ckg.users if everyone and cart else users or None
        controls = list_controls(run.ckg, options)
        return run.iter_recommendations(who, k, history=new, cart=cart, **controls)

    give_lists(folder, "recommendations", tables, options)


_item_options = stacked(
    run_argument,
    click.option("--item", metavar="ID", help="The item that the list is for."),
    click.option("--all", "every_item", is_flag=True, help="A list for every item."),
)


def _check_one_or_all(item: str | None, every_item: bool) -> None:
    if (item is not None) == every_item:
        raise click.UsageError("Give either --item ID or --all.")


def _related(placement: str, summary: str) -> Command:
    @command(f"kgrec {placement} runs/shop --item SKU-101", name=placement, help=summary)
    @_item_options
    @click.option("--user", metavar="ID", help="Who sees the list; their own items are left out.")
    @list_options
    def related(
        folder: Path, item: str | None, every_item: bool, k: int, user: str | None, **options: Any
    ) -> None:
        _check_one_or_all(item, every_item)
        from kgrec_dpao.inference.controls import ListControls

        def tables(run: Any) -> Any:
            controls = ListControls(**list_controls(run.ckg, options))
            return run.state.recommender.related(placement, item, k, controls, user)

        give_lists(folder, placement, tables, options)

    return related


similar = _related("similar", "List the substitutes for an item.")
together = _related("together", "List what is often bought with an item.")


@command("kgrec audience runs/shop --item SKU-101 -k 100 --out audience.csv")
@_item_options
@heading("Which users may be listed")
@click.option(
    "--include-buyers/--exclude-buyers",
    "include_seen",
    default=None,
    help="Whether users who have had the item count.  [default: only if built with --repeats]",
)
@click.option("--only", multiple=True, metavar="ID", help="List only these users.")
@click.option("--only-from", type=FILE, metavar="FILE", help="The same, from a table.")
@click.option("--never", multiple=True, metavar="ID", help="Never list these users.")
@click.option("--never-from", type=FILE, metavar="FILE", help="The same, from a table.")
@page_options
def audience(folder: Path, item: str | None, every_item: bool, k: int, **options: Any) -> None:
    """List the users who are most likely to want an item."""
    _check_one_or_all(item, every_item)
    from kgrec_dpao.inference.controls import ListControls

    def tables(run: Any) -> Any:
        asked = {name: options[name] for name in ("include_seen", "offset", "reasons")}
        controls = ListControls(**asked, **selections(run.ckg, "user", options))
        return run.state.recommender.audience(item, k, controls)

    give_lists(folder, "users", tables, options)


def _read_log(path: Path, encoding: str) -> Any:
    from kgrec_dpao.data.readers import read_interactions

    return read_interactions(
        path, encoding=encoding, with_time=None, with_event=None, with_weight=None, with_rating=None
    )
