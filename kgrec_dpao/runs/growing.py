"""A run with further items, which it ranks from their facts."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.new_items import NewItems, extended
from kgrec_dpao.inference.frozen import Frozen
from kgrec_dpao.models.blend import BlendScorer
from kgrec_dpao.models.scorers import EmbeddingScorer, Scorer
from kgrec_dpao.runs.advisor import Advisor
from kgrec_dpao.runs.restoring import restore_model, stored_plan


def with_new_items(
    old: Advisor, new: NewItems
) -> tuple[CKG, Scorer, dict[str, Any], dict[str, np.ndarray]]:
    """The parts of the new run. The users and the old items keep their vectors.

    A new item has no embedding of its own, so it is what the model's layers make of its facts.
    """
    assert old.vectors
    ckg, first = extended(old.ckg, new), old.data.item_nodes.stop
    places, arrays = [first] * len(new.ids), dict(old.arrays)
    commonest = np.bincount(arrays["depths"][old.data.n_users :]).argmax()
    arrays["depths"] = np.insert(arrays["depths"], places, commonest)
    arrays["backbone.embeddings"] = np.insert(arrays["backbone.embeddings"], places, 0, axis=0)

    data, device = ckg.training_graph(old.record["refit"]), old.vectors.items.device
    model: Any = restore_model(stored_plan(old.record), data, arrays, device)
    frozen = Frozen(model, torch.tensor(arrays["depths"]), old.frozen.by_cosine)
    added = frozen.vectors_of(torch.arange(first, first + len(new.ids), device=device))
    vectors = EmbeddingScorer(old.vectors.users, torch.cat([old.vectors.items, added]))
    scorer = replace(old.scorer, graph=vectors) if isinstance(old.scorer, BlendScorer) else vectors

    before = {part: dict(scores) for part, scores in old.record["metrics"].items()}
    count = old.record.get("added_items", 0) + len(new.ids)
    return ckg, scorer, {**old.record, "metrics": before, "added_items": count}, arrays
