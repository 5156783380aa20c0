"""The flags that control a list, which ``recommend`` and ``similar`` share."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kgrec_dpao.commands.options import Command

if TYPE_CHECKING:
    from kgrec_dpao.graph.ckg import CKG

FILE = click.Path(path_type=Path)

_OPTIONS = (
    click.option("--only", multiple=True, metavar="ID", help="List only these items."),
    click.option(
        "--only-from",
        type=FILE,
        metavar="FILE",
        help="The same, from a table. With a column of users, these are each user's candidates.",
    ),
    click.option("--never", multiple=True, metavar="ID", help="Never list these items."),
    click.option(
        "--never-from",
        type=FILE,
        metavar="FILE",
        help="The same, from a table. With a column of users, these are each user's exclusions.",
    ),
    click.option(
        "--where",
        multiple=True,
        metavar="CONDITION",
        help="List only items that meet it: genre=Comedy, 'genre!=Horror' or 'price<20'. Several "
        "values after = for one relation mean any of them.",
    ),
    click.option(
        "--include-seen/--exclude-seen",
        default=None,
        help="Whether a user's own items may be listed.  [default: only if built with --repeats]",
    ),
    click.option(
        "--max-per",
        multiple=True,
        metavar="RELATION=COUNT",
        help="At most this many items with one value, such as brand=2.",
    ),
    click.option(
        "--diversity",
        type=click.FloatRange(0, 1),
        default=0.0,
        show_default=True,
        help="How far to prefer items unlike those listed above them (MMR).",
    ),
    click.option("--encoding", default="utf-8", metavar="NAME", help="The encoding of the files."),
)


def list_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def list_controls(ckg: "CKG", options: Mapping[str, Any]) -> dict[str, Any]:
    """The flags as keyword arguments of ``Run.recommend`` and ``Run.similar``."""
    controls = {name: options[name] for name in ("where", "include_seen", "max_per", "diversity")}
    for name in ("only", "never"):
        ids, path = [*options[name]], options[f"{name}_from"]
        if path is None:
            controls[name] = ids or None
            continue
        from kgrec_dpao.inference.given_tables import read_filter

        listed = read_filter(path, ckg.items, name == "only", options["encoding"])
        controls[name] = ids + listed if isinstance(listed, list) else {None: ids, **listed}
    return controls
