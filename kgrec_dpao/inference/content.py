"""Items as vectors of their attributes and their text, which ``auto``'s second stage compares."""

import numpy as np

from kgrec_dpao.graph.item_links import item_links
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.scoring.signals import ItemContent


def item_content(data: TrainingGraph) -> ItemContent:
    """An item's attributes are its neighbours in the triples, weighted by their rarity (IDF)."""
    marks = item_links(data)
    weighted = marks * np.log((1 + data.n_items) / (1 + marks.sum(axis=0)))
    norms = np.sqrt(weighted.power(2).sum(axis=1)).clip(min=1e-9)

    features = data.item_features
    if features is None:
        features = np.zeros((data.n_items, 0), dtype=np.float32)
    lengths = np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-9)
    return ItemContent((weighted / norms[:, None]).tocsr(), features / lengths)
