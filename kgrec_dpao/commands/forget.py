"""``kgrec forget``"""

from dataclasses import replace
from pathlib import Path

import click

from kgrec_dpao.commands.options import (
    force_option,
    json_option,
    named_backbone,
    open_run,
    own_backbone_option,
    print_json,
)
from kgrec_dpao.commands.tables import sources_option


@click.command()
@click.argument("folder", metavar="[RUN]", required=False, type=click.Path(path_type=Path))
@click.option("--dataset", metavar="NAME", help="A built graph or its folder, in place of a run.")
@sources_option("--user", "The users to forget.", metavar="ID...", required=True)
@click.option(
    "--out",
    required=True,
    metavar="PATH",
    help="The new run, or the new graph's name or folder. With --force, it may be the old one.",
)
@own_backbone_option
@force_option
@json_option
def forget(
    folder: Path | None, dataset: str | None, user: list[str], out: str, force: bool, as_json: bool
) -> None:
    """Remove users' ids, events and vectors from a run or from a graph."""
    from kgrec_dpao.graph.ckg_format import CKG_FORMAT
    from kgrec_dpao.graph.store import stored_names

    if (folder is None) == (dataset is None):
        raise click.UsageError("Give either a run or --dataset NAME.")
    is_name = folder and not folder.exists() and str(folder).lower() in stored_names()
    if folder is None or is_name or CKG_FORMAT.holds(folder):
        if named_backbone():
            raise click.UsageError("A graph has no model; leave out --backbone.")
        kind, target = "graph", _forget_in_graph(dataset or folder or "", user, out, force)
    else:
        kind, target = "run", _forget_in_run(folder, user, Path(out), force)
    count = len(set(user))
    if as_json:
        print_json({kind: str(target), "forgotten_users": count})
    else:
        click.echo(f"Forgot {count:,} user{'s' * (count != 1)}, and saved the {kind} in {target}")


def _forget_in_run(folder: Path, users: list[str], out: Path, force: bool) -> Path:
    from kgrec_dpao.runs.folders import RUN_FORMAT

    with RUN_FORMAT.claiming(out, force):
        open_run(folder).forget(users).save(out, force)
    return out


def _forget_in_graph(source: str | Path, users: list[str], out: str, force: bool) -> Path:
    """``out`` is a folder or a name, as ``load_ckg`` would take it."""
    from kgrec_dpao.data.datasets.folder import dataset_name, is_dataset_name
    from kgrec_dpao.graph.ckg_format import CKG_FORMAT
    from kgrec_dpao.graph.store import load_ckg, stored_folder

    ckg, target = load_ckg(source).forget(users), Path(out)
    if is_dataset_name(out) and not CKG_FORMAT.holds(target):
        ckg, target = replace(ckg, name=dataset_name(out)), stored_folder(out)
    ckg.save(target, force)
    return target
