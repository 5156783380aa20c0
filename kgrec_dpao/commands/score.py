"""``kgrec score``"""

from pathlib import Path
from typing import Any

import click

from kgrec_dpao.commands.help import command, heading
from kgrec_dpao.commands.list_options import FILE
from kgrec_dpao.commands.options import (
    compute_options,
    force_option,
    json_option,
    open_run,
    own_backbone_option,
    print_json,
    run_argument,
)
from kgrec_dpao.commands.printing import print_frame


@command("kgrec score runs/shop --pairs pairs.csv --out scores.csv")
@run_argument
@click.option(
    "--pairs", required=True, type=FILE, metavar="FILE", help="A table of users and items."
)
@click.option("--user-col", metavar="COLUMN", help="Its column of users.  [default: guessed]")
@click.option("--item-col", metavar="COLUMN", help="Its column of items.  [default: guessed]")
@click.option("--encoding", default="utf-8", metavar="NAME", help="Its encoding.")
@click.option("--out", type=FILE, help="Write a .csv, .tsv or .parquet file.")
@heading("General")
@own_backbone_option
@compute_options
@force_option
@json_option
def score(folder: Path, pairs: Path, out: Path | None, **options: Any) -> None:
    """Score given pairs of a user and an item.

    The result has a row for each pair, in the same order.
    """
    from kgrec_dpao.data import notes
    from kgrec_dpao.inference.export import write_tables
    from kgrec_dpao.machine import using_threads

    reading = {name: options[name] for name in ("user_col", "item_col", "encoding")}
    with using_threads(options["threads"]), notes.recording() as noted:
        table = open_run(folder, options["device"]).score(pairs, **reading)
    if out:
        write_tables([table], out, options["force"])
        click.echo(f"Wrote {out}", err=True)
        if options["as_json"]:
            print_json({"out": str(out), "rows": len(table), "warnings": noted.warnings})
    elif options["as_json"]:
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        print_json({"scores": rows, "warnings": noted.warnings})
    else:
        print_frame(table)
