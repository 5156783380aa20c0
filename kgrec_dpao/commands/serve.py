"""``kgrec serve``"""

from importlib.util import find_spec
from pathlib import Path

import click

from kgrec_dpao.commands.options import device_option, run_argument, seed_option
from kgrec_dpao.errors import UsageError


@click.command()
@run_argument
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. The server has no login of its own.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@seed_option
@click.option("--threads", type=click.IntRange(1, 1024), default=1, help="For one request.")
@device_option
def serve(folder: Path, host: str, port: int, seed: int, threads: int, device: str) -> None:
    """Answer over HTTP, with a page at / and the API's docs at /docs."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise UsageError("serve needs FastAPI: pip install '.[serve]' in the checkout.")
    from kgrec_dpao.machine import using_threads
    from kgrec_dpao.runs.run import load_run
    from kgrec_dpao.serving.server import serve_run

    with using_threads(threads):
        serve_run(load_run(folder, device), host, port)
