"""What the commands for lists share: the flags that control a list, and where it goes."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kgrec_dpao.commands.help import heading, stacked
from kgrec_dpao.commands.options import (
    compute_options,
    force_option,
    json_option,
    open_run,
    own_backbone_option,
    print_json,
)
from kgrec_dpao.commands.printing import print_frame

if TYPE_CHECKING:
    from kgrec_dpao.graph.ckg import CKG
    from kgrec_dpao.runs.run import Run

FILE = click.Path(path_type=Path)

_CONTROLS = stacked(
    heading("Which items may be listed"),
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
        "--placement",
        type=click.Choice(["for-you", "buy-again", "new-for-you"]),
        default="for-you",
        show_default=True,
        help="Any items, only those that the user has had, or only others.",
    ),
    click.option(
        "--rest-after",
        type=click.IntRange(1),
        metavar="N",
        help="Leave out what a user was shown N times and never took.",
    ),
    click.option(
        "--shown", type=FILE, metavar="FILE", help="A user and an item for each time it was shown."
    ),
    click.option(
        "--allow-unknown", is_flag=True, help="Give an unknown user popular items, not an error."
    ),
    heading("Their order"),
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
        metavar="0..1",
        help="How far to prefer items unlike those listed above them (MMR).",
    ),
    click.option(
        "--boost",
        multiple=True,
        metavar="RELATION=VALUE:FACTOR",
        help="Divide these items' ranks by the factor, as in brand=Acme:2.",
    ),
    click.option("--pin", multiple=True, metavar="ID@RANK", help="Put an item at that rank."),
    click.option(
        "--reserve",
        multiple=True,
        metavar="CONDITION@RANK",
        help="Give that rank to the best item that meets it, as in brand=Acme@3.",
    ),
    click.option("--rules", type=FILE, metavar="FILE", help="Standing rules, in TOML."),
)
page_options = stacked(
    heading("Output"),
    click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="List length."),
    click.option("--offset", type=click.IntRange(0), default=0, help="Ranks to skip, for paging."),
    click.option("--reasons", is_flag=True, help="Say why, in a sentence for each row."),
    click.option(
        "--out",
        metavar="FILE_OR_URL#TABLE",
        help="Write a .csv, .tsv or .parquet file, or a database's table.",
    ),
    heading("General"),
    click.option("--encoding", default="utf-8", metavar="NAME", help="The encoding of the files."),
    own_backbone_option,
    compute_options,
    force_option,
    json_option,
)
list_options = stacked(_CONTROLS, page_options)
_PASSED_ON = (
    *("where", "include_seen", "placement", "rest_after", "allow_unknown", "offset", "reasons"),
    *("max_per", "diversity", "boost", "pin", "reserve", "rules"),
)


def list_controls(ckg: "CKG", options: Mapping[str, Any]) -> dict[str, Any]:
    """The flags as the controls of ``Run.recommend``."""
    from kgrec_dpao.inference.given_tables import read_impressions

    controls = {name: options[name] for name in _PASSED_ON}
    if options["shown"] and not (options["rest_after"] or options["rules"]):
        raise click.UsageError(
            "--shown rests items only with --rest-after N, or a rule that has it."
        )
    if options["shown"]:
        controls["shown"] = read_impressions(options["shown"], options["encoding"])
    return controls | selections(ckg, "item", options)


def selections(ckg: "CKG", of: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """``only`` and ``never``, which are ``of`` "item" or "user"."""
    from kgrec_dpao.inference.given_tables import read_filter

    found: dict[str, Any] = {}
    for name in ("only", "never"):
        ids, path = [*options[name]], options[f"{name}_from"]
        if path is None:
            found[name] = ids or None
            continue
        listed = read_filter(path, getattr(ckg, f"{of}s"), name == "only", options["encoding"], of)
        found[name] = ids + listed if isinstance(listed, list) else {None: ids, **listed}
    return found


def give_lists(
    folder: Path, key: str, tables_of: Callable[["Run"], Iterable[Any]], options: Mapping[str, Any]
) -> None:
    """Print the tables, in JSON under ``key``, or write them as they come."""
    import pandas as pd

    from kgrec_dpao.data import notes
    from kgrec_dpao.graph.forgotten import note_place
    from kgrec_dpao.inference.export import write_tables
    from kgrec_dpao.machine import reusing_memory, using_threads

    out = options["out"]
    with using_threads(options["threads"]), reusing_memory(), notes.recording() as noted:
        run = open_run(folder, options["device"])
        tables = map(pd.DataFrame, tables_of(run))
        if out is None:
            table = pd.concat(tables, ignore_index=True)
        elif "://" in out:
            from kgrec_dpao.data.io.database import write_database

            out = write_database(tables, out, options["force"])
        else:
            note_place(run.ckg.name, Path(out))  # so that forget finds it
            write_tables(tables, Path(out), options["force"])
    if out is not None:
        click.echo(f"Wrote {out}", err=True)
    if options["as_json"]:
        content = {key: table.to_dict("records")} if out is None else {"out": out}
        print_json(content | {"warnings": noted.warnings})
    elif out is None:
        print_frame(table)
