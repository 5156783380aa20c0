"""``kgrec report``"""

from pathlib import Path

import click

from kgrec_dpao.commands.help import command, heading
from kgrec_dpao.commands.options import (
    compute_options,
    force_option,
    json_option,
    named_backbone,
    open_run,
    own_backbone_option,
    print_json,
)


@command("kgrec report runs/shop --out shop.html")
@click.argument("folder", metavar="RUN_OR_STUDY", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE.html",
    help="The page.  [default: report.html in that folder]",
)
@click.option(
    "--tables",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Also write each table there as CSV, Markdown and LaTeX.",
)
@heading("General")
@own_backbone_option
@compute_options
@force_option
@json_option
def report(
    folder: Path,
    out: Path | None,
    tables: Path | None,
    seed: int,
    threads: int | None,
    device: str,
    force: bool,
    as_json: bool,
) -> None:
    """Write an HTML page about a run or a study."""
    from kgrec_dpao.graph.forgotten import note_place
    from kgrec_dpao.machine import reusing_memory, using_threads
    from kgrec_dpao.reports.page import is_report
    from kgrec_dpao.runs.page import run_page
    from kgrec_dpao.studies.pages import study_page
    from kgrec_dpao.studies.study import STUDY_FORMAT, read_results

    if STUDY_FORMAT.holds(folder):
        if named_backbone():
            raise click.UsageError("A study's report needs no code; leave out --backbone.")
        with STUDY_FORMAT.reading(folder):
            page = study_page(results := read_results(folder))
        for place in filter(None, [out, tables]):
            note_place(results["dataset"], place)
    else:
        with using_threads(threads), reusing_memory():
            page = run_page(open_run(folder, device).state)
    path = out or folder / "report.html"
    page.write_html(path, force or (out is None and is_report(path)))
    if tables:
        page.write_tables(tables, force)
    click.echo(f"Wrote {path}", err=True)
    if as_json:
        print_json({"out": str(path), "verdict": page.verdict})
