"""``kgrec serve``"""

import gc
import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from kgrec_dpao.commands.help import command, heading
from kgrec_dpao.commands.options import (
    device_option,
    finite_seconds,
    named_backbone,
    own_backbone_option,
    run_argument,
    seed_option,
)
from kgrec_dpao.errors import UsageError

_PACKAGES = ("fastapi", "fastapi_offline", "prometheus_client", "uvicorn")


@command("kgrec serve runs/shop --port 8000")
@run_argument
@heading("Who can ask")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. One that other machines reach needs --api-key-file.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The port to listen on; 0 takes a free one.",
)
@click.option(
    "--api-key-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Answer only requests that send a key in this file, as 'Authorization: Bearer KEY'.",
)
@click.option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="Also answer requests for this name, as a proxy passes them on. Can be repeated.",
)
@click.option(
    "--console/--no-console",
    default=None,
    help="Serve the console, which lists users and their histories. "
    "[default: only on a loopback address without --allow-host]",
)
@click.option(
    "--name-users", is_flag=True, help="Let callers ask for other users' ids in explanations."
)
@heading("What is served")
@click.option(
    "--store",
    metavar="PATH_OR_URL",
    help="The database of live events, changes to items and what was shown: a file, or "
    "postgresql://USER@HOST/NAME for several hosts.  [default: RUN.store.sqlite]",
)
@click.option(
    "--rules",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Standing bans, boosts and pins for every list. A change holds within a second.",
)
@click.option(
    "--arm",
    multiple=True,
    metavar="NAME=RUN:SHARE",
    help="Answer this share of the users from another run, for kgrec experiment. Can be repeated.",
)
@click.option(
    "--check-every",
    type=click.FloatRange(0, 86400),
    callback=finite_seconds,
    default=1,
    show_default=True,
    metavar="SECONDS",
    help="How often to look for a new run at RUN; 0 for never.",
)
@heading("Speed")
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="Processes that answer. They share the run's memory.",
)
@click.option(
    "--approximate",
    is_flag=True,
    help="Take unfiltered lists from an approximate index, for a very large catalogue.",
)
@click.option(
    "--threads", type=click.IntRange(1, 1024), default=1, help="CPU threads for one request."
)
@heading("General")
@own_backbone_option
@seed_option
@device_option
def serve(folder: Path, seed: int, **options: Any) -> None:
    """Answer over HTTP, with a console for a browser.

    The console is at /, and the API's docs are at /docs. When RUN is saved over, or is a link that
    is pointed at another run, the server takes the new run without dropping a request.
    """
    if missing := [name for name in _PACKAGES if not find_spec(name)]:
        raise UsageError(f"serve needs {missing[0]}: pip install '.[serve]' in the checkout.")
    if options["workers"] > 1:  # Prometheus's client picks its mode as it is imported
        counts = click.get_current_context().with_resource(TemporaryDirectory(prefix="kgrec-"))
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counts
    gc.disable()  # collections take a fifth of these imports' time, and find nothing
    try:
        from kgrec_dpao.serving.server import serve_path
    finally:
        gc.enable()

    with suppress(KeyboardInterrupt):  # which is how a server is meant to end
        serve_path(folder, backbone=named_backbone(), **options)
