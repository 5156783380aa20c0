"""The ``build-ckg`` command."""

from pathlib import Path

import click

from kgrec_dpao.commands.options import force_option


@click.command("build-ckg")
@click.option("--dataset", required=True)
@click.option("--source", type=Path)
@force_option
def build_ckg(dataset: str, source: Path | None, force: bool) -> None:
    """Build a graph and store it in the data folder."""
    from kgrec_dpao.graph import builders, store

    ckg = builders.from_source(source, dataset) if source else builders.demo_ckg()
    store.store_ckg(ckg, dataset, force)
    click.echo(ckg)
