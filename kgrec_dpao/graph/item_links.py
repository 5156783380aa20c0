"""The triples as walks from item to item take them."""

import numpy as np
from scipy import sparse

from kgrec_dpao.graph.training_graph import TrainingGraph


def item_links(data: TrainingGraph) -> sparse.csr_array:
    """Item × node: the other ends of each item's triples, and itself if one joins two items."""
    ends = data.triples[:, ::2] - data.n_users
    ends = ends[(ends >= 0).all(axis=1)]
    joined = np.unique(ends[(ends < data.n_items).all(axis=1)])
    ends = np.vstack([ends, ends[:, ::-1], np.column_stack([joined, joined])])
    rows, columns = ends[ends[:, 0] < data.n_items].T.astype(np.int32)
    shape = data.n_items, data.n_items + data.n_entities
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape).sign()
