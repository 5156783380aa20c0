"""A trained model, built again from what its run stores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import seeded
from kgrec_dpao.models.base import TrainedModel
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.models.scorers import Arrays
from kgrec_dpao.pipeline.plan import Plan, make_plan


def trained_part(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """The backbone and settings of the model whose weights the run holds."""
    return record.get("graph_part", record)


def stored_plan(record: Mapping[str, Any]) -> Plan:
    part = trained_part(record)
    if part["backbone"] not in MODELS:
        raise UsageError(
            f"This needs the code of {part['backbone']}, which is not one of the package's "
            "models. The run still evaluates, and recommends to the users that it was trained on."
        )
    # In format 1 the agents saw the embedding, and no setting said so.
    unsaid = {"state": "embedding"} if part["dpao"] else {}
    return make_plan(part["backbone"], part["dpao"], unsaid | part["settings"])


def restore_model(
    plan: Plan, data: TrainingGraph, arrays: Arrays, device: torch.device
) -> TrainedModel:
    """The model with its stored weights, frozen."""
    with seeded(0, device):  # building draws weights, which should not move the caller's state
        model = plan.build(data, device)
        try:
            model.load_state_dict(tensors_under("backbone.", arrays))
        except RuntimeError as error:
            raise DataError(f"The run's weights do not fit its model: {error}") from error
        model.refresh()
    return model.eval().requires_grad_(False)


def tensors_under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    named = ((name, array) for name, array in arrays.items() if name.startswith(prefix))
    return {name.removeprefix(prefix): torch.from_numpy(array) for name, array in named}
