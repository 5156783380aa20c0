"""``kgrec recommend``"""

from pathlib import Path

import click

from kgrec_dpao.commands.options import compute_options, force_option, json_option, print_json
from kgrec_dpao.commands.printing import print_table


@click.command()
@click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
@click.option("--user", "users", multiple=True, metavar="ID", help="A user; may be repeated.")
@click.option("--all", "everyone", is_flag=True, help="Every user.")
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="Items per user.")
@click.option("--out", type=click.Path(path_type=Path), help="Write a .csv, .tsv or .parquet file.")
@compute_options
@force_option
@json_option
def recommend(
    folder: Path,
    users: list[str],
    everyone: bool,
    k: int,
    out: Path | None,
    seed: int,
    threads: int | None,
    device: str,
    force: bool,
    as_json: bool,
) -> None:
    """List the best items that a user has not had yet."""
    if bool(users) == everyone:
        raise click.UsageError("Give either --user ID or --all.")
    from kgrec_dpao.inference.export import write_tables
    from kgrec_dpao.machine import reusing_memory, using_threads
    from kgrec_dpao.runs.run import load_run

    with using_threads(threads), reusing_memory():
        run = load_run(folder, device)
        if out:
            write_tables(run.iter_recommendations(users or None, k), out, force)
            click.echo(f"Wrote {out}", err=True)
            if as_json:
                print_json({"out": str(out)})
            return
        table = run.recommend(users or None, k)
    if as_json:
        print_json({"recommendations": table.to_dict("records")})
    else:
        rows = table.assign(score=table["score"].map("{:.4f}".format)).itertuples(index=False)
        print_table([list(table.columns), *rows])
