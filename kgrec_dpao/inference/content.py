"""Items as vectors of their attributes and their text, which ``auto``'s second stage compares."""

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.signals import ItemContent


def item_content(data: TrainingGraph) -> ItemContent:
    """An item's attributes are its neighbours in the triples, weighted by their rarity (IDF)."""
    ends = np.vstack([data.triples[:, ::2], data.triples[:, 2::-2]]) - data.n_users
    ends = ends[(ends >= 0).all(1) & (ends[:, 0] < data.n_items)]
    # An item that is another's neighbour is also its own, so that the two have it in common.
    linked = np.unique(ends[ends[:, 1] < data.n_items, 1])
    items, nodes = np.vstack([ends, np.column_stack([linked, linked])]).astype(np.int32).T
    shape = data.n_items, data.n_items + data.n_entities
    marks = sparse.csr_array((np.ones(len(items), np.float32), (items, nodes)), shape).sign()
    weighted = marks * np.log((1 + data.n_items) / (1 + marks.sum(axis=0)))
    norms = np.sqrt(weighted.power(2).sum(axis=1)).clip(min=1e-9)

    features = data.item_features
    if features is None:
        features = np.zeros((data.n_items, 0), dtype=np.float32)
    lengths = np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-9)
    return ItemContent((weighted / norms[:, None]).tocsr(), features / lengths)
