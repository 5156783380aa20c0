"""``kgrec forget``"""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kgrec_dpao.commands.help import command, heading
from kgrec_dpao.commands.options import (
    json_option,
    named_backbone,
    open_run,
    own_backbone_option,
    print_json,
)
from kgrec_dpao.commands.printing import print_lines
from kgrec_dpao.commands.tables import sources_option
from kgrec_dpao.errors import DataError
from kgrec_dpao.printable import counted

if TYPE_CHECKING:
    from kgrec_dpao.erasure import Erasure

logger = logging.getLogger(__name__)


@command("kgrec forget runs/shop --user C019")
@click.argument("folder", metavar="[RUN]", required=False, type=click.Path(path_type=Path))
@click.option("--dataset", metavar="NAME", help="A built graph or its folder, in place of a run.")
@sources_option("--user", "The users to forget.", metavar="ID...", required=True)
@sources_option(
    "--search", "Look for copies here too, besides the data folder and runs.", metavar="FOLDER..."
)
@click.option(
    "--store",
    metavar="PATH_OR_URL",
    help="Also erase from this store, besides those that the runs were served with.",
)
@click.option("--lift", is_flag=True, help="Let them back in, from the next build or update on.")
@click.option("--out", metavar="PATH", help="Only write a copy without them: a run, or a graph.")
@heading("General")
@own_backbone_option
@click.option(
    "--force",
    is_flag=True,
    help="Replace what is at --out. Without --out, also keep out an id that nothing has.",
)
@json_option
def forget(
    folder: Path | None,
    dataset: str | None,
    user: list[str],
    search: list[str] | None,
    store: str | None,
    lift: bool,
    out: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Erase users, and keep them out.

    They leave the graph, and every run, store, study and report that was made from it.
    """
    from kgrec_dpao import erasure
    from kgrec_dpao.data.datasets.folder import dataset_name, is_dataset_name
    from kgrec_dpao.graph.ckg_format import CKG_FORMAT
    from kgrec_dpao.graph.store import graph_folder, load_ckg, stored_folder, stored_names
    from kgrec_dpao.live.places import stores_of
    from kgrec_dpao.runs.folders import RUN_FORMAT

    if (folder is None) == (dataset is None):
        raise click.UsageError("Give either a run or --dataset NAME.")
    is_name = folder and not folder.exists() and str(folder).lower() in stored_names()
    is_graph = folder is None or is_name or CKG_FORMAT.holds(folder)
    source = graph_folder(dataset or folder or "") if is_graph or not folder else folder
    target, name = Path(out or source), None
    if is_graph and out and is_dataset_name(out) and not CKG_FORMAT.holds(target):
        target, name = stored_folder(out), dataset_name(out)
    kind, stored = ("graph", CKG_FORMAT) if is_graph else ("run", RUN_FORMAT)

    if target.resolve() == source.resolve():
        if out:
            stored.check_writable(target, force)
        done = erasure.forget(
            source,
            user,
            search=search or (),
            store=store,
            lift=lift,
            force=force and not out,
            backbone=named_backbone(),
        )
    else:
        if lift or search:
            raise click.UsageError("--lift and --search work in place; leave out --out.")
        if is_graph and named_backbone():
            raise click.UsageError("A copy of a graph has no model; leave out --backbone.")
        with stored.claiming(target, force):
            if is_graph:
                ckg = load_ckg(source).forget(user)
                replace(ckg, name=name or ckg.name).save(target, force)
            else:
                (run := open_run(source).forget(user)).save(target, force)
                ckg = run.ckg
        done = erasure.Erasure([target], left=[source])
        stores = [*filter(None, [store]), *stores_of(source), *stores_of(target)]
        done.clear_stores(stores, ckg.forgotten)
        logger.info("This made a copy. Without --out, they leave all that was written.")
    _report(done, {kind: str(target)}, len(set(user)), lift, as_json)


def _report(done: "Erasure", start: dict[str, str], count: int, lift: bool, as_json: bool) -> None:
    def shown(place: Path | str) -> str:
        is_here = isinstance(place, Path) and place.is_relative_to(Path.cwd())
        return str(Path(place).relative_to(Path.cwd()) if is_here else place)

    changed, left = [*map(shown, done.changed)], [*map(shown, done.left)]
    failed = {shown(path): reason for path, reason in done.failed.items()}
    users = counted(count, "user")
    if as_json:
        total = {"lifted_users" if lift else "forgotten_users": count}
        print_json(start | total | {"changed": changed, "left": left, "failed": failed})
    elif lift:
        print_lines([f"The next build or update takes in the events of {users} again."])
    else:
        lines = [f"Forgot {users} in:", *(f"  {path}" for path in changed)]
        lines += ["Left as they are, and may name them:"] * bool(left)
        lines += [f"  {path}" for path in left]
        print_lines([*lines, "Your source data, and copies elsewhere, are yours to clear."])
    if failed:
        raise DataError(" ".join(f"Not changed: {path}. {why}" for path, why in failed.items()))
