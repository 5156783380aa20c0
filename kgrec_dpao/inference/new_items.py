"""Item cold start: embeddings for items that were added after training, from their triples."""

from dataclasses import replace

import numpy as np
import torch

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.stored_model import StoredModel
from kgrec_dpao.scoring.base import Arrays, Scorer
from kgrec_dpao.scoring.embeddings import HasEmbeddings


def with_new_items(
    scorer: Scorer, stored: StoredModel, data: TrainingGraph
) -> tuple[Scorer, Arrays]:
    """The scorer and the weights for ``data``, which has further items after the stored model's.

    A new item's own embedding is zero, so its vector is what the layers aggregate from its
    triples and its features, at the most common depth. Other nodes keep their vectors.
    """
    assert isinstance(scorer, HasEmbeddings)
    nodes = range(stored.data.item_nodes.stop, data.item_nodes.stop)
    places, arrays = [nodes.start] * len(nodes), dict(stored.arrays)
    usual_depth = np.bincount(arrays["depths"][data.n_users :]).argmax()
    arrays["depths"] = np.insert(arrays["depths"], places, usual_depth)
    arrays["backbone.embeddings"] = np.insert(arrays["backbone.embeddings"], places, 0, axis=0)

    encoder = replace(stored, arrays=arrays, data=data).encoder
    rows = torch.tensor(nodes, device=encoder.device)
    vectors = encoder.vectors_of(rows).numpy(force=True)
    layers = [layer[rows].numpy(force=True) for layer in encoder.layers]
    return scorer.with_embeddings(scorer.embeddings().with_items(vectors, layers)), arrays
