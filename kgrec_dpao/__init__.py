"""Recommendation with knowledge graphs.

Names load on first use, so that ``kgrec --help`` waits for neither pandas nor torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kgrec_dpao.version import __version__ as __version__

__all__ = [
    "CKG",
    "KgrecError",
    "Run",
    "StudyResult",
    "build_ckg",
    "compare",
    "depth_study",
    "evaluate",
    "experiment",
    "forget",
    "kg_test",
    "load_ckg",
    "load_run",
    "locked",
    "train",
    "tune",
]

if TYPE_CHECKING:
    from kgrec_dpao.erasure import forget
    from kgrec_dpao.errors import KgrecError
    from kgrec_dpao.graph.builders import build_ckg
    from kgrec_dpao.graph.ckg import CKG
    from kgrec_dpao.graph.store import load_ckg
    from kgrec_dpao.runs.later import evaluate
    from kgrec_dpao.runs.run import Run, load_run
    from kgrec_dpao.runs.train import train
    from kgrec_dpao.storage.locks import locked
    from kgrec_dpao.studies.api import compare, depth_study, kg_test, tune
    from kgrec_dpao.studies.experiment import experiment
    from kgrec_dpao.studies.result import StudyResult

_HOMES = {
    "CKG": "graph.ckg",
    "KgrecError": "errors",
    "Run": "runs.run",
    "StudyResult": "studies.result",
    "build_ckg": "graph.builders",
    "compare": "studies.api",
    "depth_study": "studies.api",
    "evaluate": "runs.later",
    "experiment": "studies.experiment",
    "forget": "erasure",
    "kg_test": "studies.api",
    "load_ckg": "graph.store",
    "load_run": "runs.run",
    "locked": "storage.locks",
    "train": "runs.train",
    "tune": "studies.api",
}


def __getattr__(name: str) -> Any:
    if name in ("callbacks", "models", "nn"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
