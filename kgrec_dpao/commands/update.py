"""``kgrec update``"""

from pathlib import Path
from typing import Any

import click

from kgrec_dpao.commands.help import command, heading
from kgrec_dpao.commands.options import (
    budget_option,
    compute_options,
    force_option,
    json_option,
    new_run_option,
    open_run,
    own_backbone_option,
    print_json,
    run_argument,
)
from kgrec_dpao.commands.tables import (
    later_log_options,
    new_item_options,
    sources_option,
)
from kgrec_dpao.printable import counted


@command("kgrec update runs/shop --interactions today.csv --out runs/today")
@run_argument
@heading("What is new")
@sources_option("--interactions", "New events: files, or a database as URL#TABLE.")
@sources_option("--items", "Tables of items: new ones, and the latest values for filters.")
@new_item_options
@click.option(
    "--store",
    metavar="PATH_OR_URL",
    help="A server's live events and items, or none.  [default: the store of --out, or of RUN]",
)
@heading("The new run")
@budget_option("Also train on from the old weights, for at most this long.")
@new_run_option
@later_log_options
@heading("General")
@own_backbone_option
@compute_options
@force_option
@json_option
def update(folder: Path, out: Path, force: bool, as_json: bool, **options: Any) -> None:
    """Add new events, users and items to a run, without training."""
    from kgrec_dpao.data import notes
    from kgrec_dpao.live.places import latest_store
    from kgrec_dpao.runs.folders import RUN_FORMAT

    options["store"] = options["store"] or latest_store(out, folder)
    with RUN_FORMAT.claiming(out, force), notes.recording() as noted:
        run = open_run(folder, options["device"]).update(**options)
        run.save(out, force)
    added = run.record["updates"][-1]
    if as_json:
        print_json({"run": str(out), **added, "warnings": noted.warnings})
        return
    events, users = counted(added["events"], "event"), counted(added["users"], "user")
    click.echo(f"Added {events}, {users} and {counted(added['items'], 'item')}.")
    if added["trained"]:
        click.echo(
            f"Trained on for {counted(added['epochs'], 'epoch')}."
            if added["epochs"]
            else "Solved the model again."
        )
    click.echo(f"Saved the run in {out}")
