"""The flags that log a command to an experiment tracker."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kgrec_dpao.commands.options import Command

if TYPE_CHECKING:
    from kgrec_dpao.callbacks import Callback


def tracker_options(command: Command) -> Command:
    """Add ``--tensorboard`` and ``--mlflow``."""
    folder = click.Path(file_okay=False, path_type=Path)
    tensorboard = click.option(
        "--tensorboard", type=folder, metavar="DIR", help="Write TensorBoard's logs there."
    )
    mlflow = click.option(
        "--mlflow", metavar="URI", help="Log to that MLflow store, such as sqlite:///mlflow.db."
    )
    return tensorboard(mlflow(command))


def trackers(tensorboard: Path | None, mlflow: str | None) -> list["Callback"]:
    from kgrec_dpao.callbacks import MLflow, TensorBoard

    wanted = TensorBoard(tensorboard) if tensorboard else None, MLflow(mlflow) if mlflow else None
    return [tracker for tracker in wanted if tracker]
