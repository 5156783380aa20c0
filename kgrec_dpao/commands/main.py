"""The ``kgrec`` program: its commands, its log and how it fails.

Command modules import the library inside their functions, which keeps ``--help`` quick.
"""

import logging
import re
import sys
import traceback
from itertools import chain
from typing import Any, NoReturn

import click

from kgrec_dpao.caller import called_from
from kgrec_dpao.commands.build_ckg import build_ckg
from kgrec_dpao.commands.evaluate import evaluate
from kgrec_dpao.commands.experiment import experiment
from kgrec_dpao.commands.explain import explain
from kgrec_dpao.commands.forget import forget
from kgrec_dpao.commands.help import Command
from kgrec_dpao.commands.info import info
from kgrec_dpao.commands.items import add_items, export, search
from kgrec_dpao.commands.models import models
from kgrec_dpao.commands.recommend import audience, recommend, similar, together
from kgrec_dpao.commands.repeated import check_repeated_flags
from kgrec_dpao.commands.report import report
from kgrec_dpao.commands.score import score
from kgrec_dpao.commands.serve import serve
from kgrec_dpao.commands.studies import compare, depth_study, kg_test, tune
from kgrec_dpao.commands.tables import spread_sources
from kgrec_dpao.commands.train import train
from kgrec_dpao.commands.update import update
from kgrec_dpao.errors import KgrecError, hide_passwords, needing_packages
from kgrec_dpao.machine import spinning_briefly
from kgrec_dpao.printable import printable
from kgrec_dpao.version import __version__

INTERRUPTED = 130
GROUPS: dict[str, list[Command]] = {
    "Build and train": [build_ckg, info, models, train, evaluate, report],
    "Recommend": [recommend, similar, together, audience, explain, score, search],
    "Run in production": [serve, update, add_items, forget, experiment, export],
    "Compare and study": [compare, tune, kg_test, depth_study],
}
_OUT_OF_MEMORY = re.compile("CUDA out of memory|can't allocate memory")  # torch's words


class _StderrLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        message = printable(record.getMessage(), keep="\n")
        tqdm.write(prefix + message, file=sys.stderr)  # keeps a progress bar intact


def _set_debug(context: click.Context, _: click.Parameter, debug: bool) -> None:
    if debug:
        context.meta["debug"] = True


def _debug_option() -> click.Option:
    return click.Option(
        ["--debug"],
        is_flag=True,
        expose_value=False,
        callback=_set_debug,
        help="Show the traceback of an error.",
    )


def _fail(message: str, exit_code: int) -> NoReturn:
    click.echo(f"Error: {printable(hide_passwords(' '.join(message.splitlines())))}", err=True)
    sys.exit(exit_code)


class _Program(click.Group):
    """Turns every failure into one line on stderr and an exit status."""

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.params.append(_debug_option())
        super().add_command(cmd, name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{x.name:{width}}", x.summary) for x in commands])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            arguments = spread_sources(command, arguments)
            check_repeated_flags(command, arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        logger, handler = logging.getLogger("kgrec_dpao"), _StderrLog()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            with called_from("shell"), needing_packages("This command"), spinning_briefly():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            _fail("Interrupted.", INTERRUPTED)
        except click.UsageError as error:
            command = (error.ctx or ctx).command_path
            _fail(f"{error.format_message()} See '{command} --help'.", error.exit_code)
        except (click.exceptions.Exit, BrokenPipeError):
            raise  # click ends both quietly
        except Exception as error:
            if ctx.meta.get("debug"):
                click.echo(hide_passwords(traceback.format_exc()), err=True, nl=False)
            if isinstance(error, KgrecError):
                _fail(str(error), error.exit_code)
            if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
                _fail(
                    "Out of memory; lower --set batch_size or --set dim, or use a smaller model.", 1
                )
            if isinstance(error, OSError):
                _fail(f"{error}. Check the path, its permissions and the free disk space.", 1)
            _fail(f"{type(error).__name__}: {error}. Pass --debug to see the traceback.", 1)
        finally:
            logger.removeHandler(handler)


@click.group(
    cls=_Program,
    params=[_debug_option()],
    epilog="Start with build-ckg, then train. Each command's --help has examples.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def main() -> None:
    """Recommend with knowledge graphs: build a graph, train a model, get recommendations."""


for command in chain(*GROUPS.values()):
    main.add_command(command)
