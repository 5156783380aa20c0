"""The one place that imports DGL, whose releases are older than the torch beside them."""

import os
import sys
from importlib.metadata import version
from types import ModuleType

import torch

from kgrec_dpao.errors import KgrecError

__all__ = ["dgl", "fn"]

# Without this, DGL's first import prints a notice and writes to the home folder.
os.environ.setdefault("DGLBACKEND", "pytorch")

try:
    # GraphBolt, new in DGL 2 and unused here, loads only beside the torch it was compiled for.
    if version("dgl").startswith("2."):
        sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))
    import dgl
    import dgl.function as fn
except (ImportError, OSError, RuntimeError) as error:
    raise KgrecError(
        f"DGL does not load beside torch {torch.__version__} ({error}). These fit together: "
        "torch==2.13.0 with dgl==1.1.3 on Python 3.11, or with dgl==2.1.0 on Python 3.12."
    ) from error
