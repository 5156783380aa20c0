"""The flags that log a command to an experiment tracker."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kgrec_dpao.commands.help import heading, stacked

if TYPE_CHECKING:
    from kgrec_dpao.callbacks import Callback


tracker_options = stacked(
    heading("Experiment trackers"),
    click.option(
        "--tensorboard",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Write TensorBoard's logs there.",
    ),
    click.option(
        "--mlflow", metavar="URI", help="Log to that MLflow store, such as sqlite:///mlflow.db."
    ),
)


def trackers(tensorboard: Path | None, mlflow: str | None) -> list["Callback"]:
    from kgrec_dpao.callbacks import MLflow, TensorBoard

    wanted = TensorBoard(tensorboard) if tensorboard else None, MLflow(mlflow) if mlflow else None
    return [tracker for tracker in wanted if tracker]
