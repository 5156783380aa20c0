"""Flags that give tables, and say how to read them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kgrec_dpao.commands.help import heading, stacked
from kgrec_dpao.commands.repeated import key_values


class _SourcesOption(click.Option):
    """Takes one table or several: ``--items a.csv b.csv``, or the flag again."""


def sources_option(
    flag: str, text: str, metavar: str = "SOURCE...", **settings: Any
) -> Callable[..., Any]:
    """A flag whose value is a list of tables, or ``None``."""
    return click.option(
        flag,
        cls=_SourcesOption,
        metavar=metavar,
        multiple=True,
        callback=lambda _, __, values: list(values) or None,
        help=text,
        **settings,
    )


def spread_sources(command: click.Command, arguments: list[str]) -> list[str]:
    """Rewrite ``--items a b`` as ``--items a --items b``, the one form that click parses."""
    flags = {flag for o in command.params if isinstance(o, _SourcesOption) for flag in o.opts}
    takes_runs = any(isinstance(parameter, click.Argument) for parameter in command.params)
    spread: list[str] = []
    flag = None
    for argument in arguments:
        if spread and spread[-1] in flags:
            pass  # the flag's first value
        elif argument.startswith("-") or (takes_runs and _is_run(argument)):
            name = argument.partition("=")[0]
            flag = name if name in flags else None
        elif flag:
            spread.append(flag)
        spread.append(argument)
    return spread


def _is_run(argument: str) -> bool:
    """Any other folder holds the parts of a table."""
    return os.path.isfile(Path(argument, "run.json"))  # noqa: PTH113


def _pairs(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    return key_values(option.opts[0], values) or None


join_options = stacked(
    sources_option(
        "--join", "Tables that share a key with the log or the items: orders, customers, aisles."
    ),
    click.option(
        "--join-on",
        metavar="COLUMN=KEY",
        multiple=True,
        callback=_pairs,
        help="A column, and the key of a joined table that it holds.  [default: the best match]",
    ),
)


def kinds_option(of: str, text: str) -> Callable[..., Any]:
    def parse(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
        if any("=" not in value for value in values):
            raise click.BadParameter("write it as COLUMN=KIND, such as price=bins.")
        return key_values(option.opts[0], values) or None

    return click.option(
        f"--{of}-attr",
        f"{of}_attrs",
        metavar="COLUMN=KIND",
        multiple=True,
        callback=parse,
        help=text,
    )


def _encodings(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    pairs = (value if "=" in value else f"={value}" for value in values)
    by_table = key_values(option.opts[0], pairs)
    return by_table if by_table.keys() - {""} else by_table.get("", "utf-8")


encoding_option = click.option(
    "--encoding",
    metavar="[TABLE=]NAME",
    multiple=True,
    callback=_encodings,
    help="Of the text tables, such as cp1252; or of one, as in items=cp1252.  [default: utf-8]",
)


_COLUMNS = {
    "user": "users",
    "item": "items",
    "rating": "ratings",
    "time": "dates or timestamps",
    "event": "event types, such as view",
    "weight": "quantities or counts",
    "basket": "orders, baskets or sessions",
    "value": "prices, or of each row's total",
}
column_options = stacked(
    *(
        click.option(f"--{role}-col", metavar="COLUMN", help=f"The column of {holds}.")
        for role, holds in _COLUMNS.items()
    )
)
date_order_option = click.option(
    "--date-order",
    type=click.Choice(["dmy", "mdy", "ymd"], case_sensitive=False),
    help="How to read 01/02/24.",
)
new_item_options = stacked(
    sources_option("--triples", "Triples about the items."),
    sources_option("--links", "New item ids, and their names among the triples."),
    click.option("--item-vectors", metavar="FILE", help="Their vectors, if the graph has such."),
    kinds_option("item", "Say which column of --items is the id or the label, or one to ignore."),
)
later_log_options = stacked(
    heading("Columns, if they differ from those of the graph's log"),
    column_options,
    heading("Reading the tables"),
    date_order_option,
    click.option("--guest-id", metavar="ID", help="The user id that stands for guests."),
    join_options,
    encoding_option,
    click.option("--skip-bad-rows", is_flag=True, help="Skip and count rows that cannot be read."),
    click.option("--spec", metavar="FILE", help="Read the tables as this YAML says."),
)
