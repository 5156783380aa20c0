"""Callbacks that log to TensorBoard and to MLflow."""

import logging
import os
import re
import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kgrec_dpao.callbacks.base import Callback, Summary
from kgrec_dpao.errors import UsageError, hide_passwords
from kgrec_dpao.storage import PathLike
from kgrec_dpao.training.reporter import Step

logger = logging.getLogger(__name__)
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",  # it is read on import
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # stdout is for results
    # With MLflow's own limits, a server that is down would hold a training up for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


class _Tracker(Callback):
    """Logs each figure as ``PHASE/NAME``, ``PHASE/rounds/NAME`` or ``PHASE/trials/NAME``."""

    def on_epoch(self, step: Step) -> None:
        self._log(step.phase, step.metrics, step.number)

    def on_round(self, step: Step) -> None:
        self._log(f"{step.phase}/rounds", step.metrics, step.number)

    def on_trial(self, step: Step) -> None:
        tried = {key: x for key, x in step.settings.items() if isinstance(x, int | float)}
        self._log(f"{step.phase}/trials", tried | dict(step.metrics), step.number)

    def _log(self, prefix: str, values: Mapping[str, float], number: int) -> None:
        raise NotImplementedError


class TensorBoard(_Tracker):
    """Write a training's curves, hyperparameters and validation scores to ``folder``.

    Give each training a folder of its own, and ``tensorboard --logdir`` their parent.

    >>> import kgrec_dpao as kg
    >>> run = kg.train("demo", "bpr", epochs=1, callbacks=[TensorBoard("logs/bpr")])
    """

    def __init__(self, folder: PathLike) -> None:
        _require("tensorboard")
        self.folder = Path(folder)

    def on_start(self, summary: Summary) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(self.folder))

    def on_end(self, summary: Summary) -> None:
        settings = {
            key: value if isinstance(value, int | float) else str(value)
            for key, value in summary.settings.items()
        }
        scores = {f"valid/{name}": score for name, score in summary.metrics.items()}
        self._writer.add_hparams(settings, scores, run_name=".")
        self._writer.close()

    def on_error(self, error: BaseException) -> None:
        self._writer.close()

    def _log(self, prefix: str, values: Mapping[str, float], number: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(f"{prefix}/{name}", value, number)
        self._writer.flush()


class MLflow(_Tracker):
    """Log each training as a run of an MLflow experiment. ``run_id`` is that of the latest.

    If the store fails after the start, the training goes on, and the rest is sent at its end.

    Args:
        tracking_uri: A server or a database. By default MLflow's own, which follows
            ``MLFLOW_TRACKING_URI``.
        experiment: It is created if it does not exist.
        run_name: By default, the model's name.

    >>> tracker = MLflow("sqlite:///mlflow.db", experiment="shop")
    >>> tracker.run_id is None
    True
    """

    def __init__(
        self,
        tracking_uri: str | None = None,
        experiment: str = "kgrec",
        run_name: str | None = None,
    ) -> None:
        _require("mlflow")
        self.tracking_uri, self.experiment, self.run_name = tracking_uri, experiment, run_name
        self.run_id: str | None = None

    def on_start(self, summary: Summary) -> None:
        for name, value in _MLFLOW_DEFAULTS.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        try:
            self._client: Any = MlflowClient(self.tracking_uri)
            found = self._client.get_experiment_by_name(self.experiment)
            id_ = found.experiment_id if found else self._client.create_experiment(self.experiment)
            run = self._client.create_run(id_, run_name=self.run_name or summary.name)
        except Exception as error:  # of the store's own library, whose text may quote the URI
            raise UsageError(hide_passwords(f"MLflow cannot start a run: {error}")) from None
        self.run_id, self._given, self._has_failed = run.info.run_id, summary.settings, False
        self._unsent: dict[str, list[Any]] = {"params": [], "metrics": []}
        self._log_settings({key: x for key, x in self._given.items() if x is not None})

    def on_end(self, summary: Summary) -> None:
        # MLflow lets no parameter change, so what was settled later has a name of its own.
        settled = summary.settings.items()
        self._log_settings({f"chosen/{k}": x for k, x in settled if x != self._given.get(k)})
        self._log("valid", summary.metrics, 0)
        self._send("FINISHED")

    def on_error(self, error: BaseException) -> None:
        self._send("FAILED" if isinstance(error, Exception) else "KILLED")

    def _log_settings(self, settings: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        self._unsent["params"] += [Param(_mlflow_key(key), str(x)) for key, x in settings.items()]
        self._send()

    def _log(self, prefix: str, values: Mapping[str, float], number: int) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self._unsent["metrics"] += [
            Metric(_mlflow_key(f"{prefix}/{name}"), float(value), now, number)
            for name, value in values.items()
        ]
        self._send()

    def _send(self, last_status: str | None = None) -> None:
        if self._has_failed and not last_status:
            return
        try:
            self._client.log_batch(self.run_id, **self._unsent)
            self._unsent = {"params": [], "metrics": []}
            if last_status:
                self._client.set_terminated(self.run_id, last_status)
        except Exception as error:
            self._has_failed = True
            what = "its run is incomplete" if last_status else "the rest is sent at the end"
            logger.warning("MLflow failed, so %s. %s", what, hide_passwords(str(error)))


def _mlflow_key(name: str) -> str:
    """MLflow refuses most punctuation, so ndcg@20 becomes ndcg_at_20."""
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))


def _require(extra: str) -> None:
    if find_spec(extra) is None:
        raise UsageError(f"This callback needs {extra}: pip install '.[{extra}]' in the checkout.")
