"""The protocol of Ananyeva, Lashinin and Kuznetsova (2022), as ``compare --preset paper``."""

from typing import Any

from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.studies.tuning import Tuning

PAPER_METRIC = "ndcg@10"
PAPER_MODELS = (
    "pop,itemknn,ease,lightgcn,ngcf,dgcf,sgl,cke,cfkg,ripplenet,kgcn,kgnnls,mkr,ktup,kgat,kgin"
)
_TRAINING = {"recipe": "paper", "batch_size": 2048, "epochs": 300, "patience": 10}
_RATES = [0.01, 0.005, 0.001, 0.0005, 0.0001]
_GRIDS: dict[str, dict[str, list[Any]]] = {
    "ease": {"l2": [1, 10, 100, 250, 500, 1000]},
    "itemknn": {
        "neighbours": [10, 50, 100, 200, 250, 300, 400, 500, 1000, 1500, 2000, 2500],
        "shrink": [0, 1],
    },
    "lightgcn": {"learning_rate": _RATES, "depth": [1, 2, 3, 4], "l2": [1e-5, 1e-4, 1e-3, 1e-2]},
    "kgat": {
        "learning_rate": _RATES,
        "min_width": [16, 64],
        "l2": [1e-4, 5e-5, 1e-5, 5e-6, 1e-6],
        "message_dropout": [0.1, 0.2, 0.3, 0.4, 0.5],
    },
    "kgin": {
        "learning_rate": [1e-4, 1e-3, 5e-3],
        "depth": [2, 3],
        "intents": [4, 8],
        "edge_dropout": [0.1, 0.3, 0.5],
        "message_dropout": [0.0, 0.1],
    },
}
_OTHER_GRID = {"learning_rate": _RATES, "l2": [1e-5, 1e-4, 1e-3, 1e-2]}


def paper_tuning(plan: Plan, metric: str, seed: int) -> Tuning:
    """Each model's own loss and recipe, and a grid searched at random without repeats."""
    is_trained = plan.training is not None
    grid = _GRIDS.get(plan.backbone, _OTHER_GRID if is_trained else None)
    return Tuning(plan.given(_TRAINING if is_trained else {"recipe": "paper"}), metric, seed, grid)
