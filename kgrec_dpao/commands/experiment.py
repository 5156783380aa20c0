"""``kgrec experiment``"""

from pathlib import Path

import click

from kgrec_dpao.commands.help import command
from kgrec_dpao.commands.options import force_option, json_option, print_json
from kgrec_dpao.commands.printing import print_lines, print_table


@command("kgrec experiment runs/shop --out experiment.html")
@click.argument("store")
@click.option("--name", help="One of the store's experiments.  [default: the one started last]")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="FILE.html", help="Also write a page there."
)
@force_option
@json_option
def experiment(store: str, name: str | None, out: Path | None, force: bool, as_json: bool) -> None:
    """Say which arm of a live A/B test does better.

    It compares clicks, purchases and revenue per user. STORE is the server's store, as a file or a
    URL, or the run that it serves. The verdict holds however often you look.
    """
    from kgrec_dpao.studies.experiment import experiment

    result = experiment(store, name)
    if out:
        result.report(out, force)
        click.echo(f"Wrote {out}", err=True)
    if as_json:
        print_json(result.record())
        return
    for table in filter(
        None, [result.means(), result.findings() if result.is_split_as_set else []]
    ):
        print_table(table)
        click.echo()
    print_lines(result.verdict.lines)
