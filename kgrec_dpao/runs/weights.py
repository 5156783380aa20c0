"""A trained model's weights, moved to a graph whose users, items or events have changed."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from kgrec_dpao.data.attributes.triples import NODE_TYPES
from kgrec_dpao.graph.renumbering import NEW, Renumbering
from kgrec_dpao.scoring.base import Arrays
from kgrec_dpao.scoring.fold_in import EmbeddingRegression

_LAYOUTS = (NODE_TYPES, ("user", "item"), ("item",))  # the node types that a table has rows for
_BY_EVENT_TYPE = ("recency.type_logits", "history_attention.types")


def moved_weights(
    old: Arrays, fresh: Arrays, moves: Renumbering, unchanged: np.ndarray
) -> dict[str, np.ndarray]:
    """The ``old`` weights in the shapes of ``fresh``, those of a new model on the later graph.

    A table with a row per node gets zeros for the new nodes. ``unchanged`` is as in ``Updatable``.
    """
    weights = _samples(old, fresh, moves, unchanged)
    layouts = [NODE_TYPES[1:]] if "ripples" in old else _LAYOUTS  # RippleNet has no rows for users
    for name in old.keys() - weights.keys():
        table, shape = old[name], fresh[name].shape
        if table.shape == shape:
            weights[name] = table
        elif name in _BY_EVENT_TYPE:
            weights[name] = np.concatenate([table, np.full(shape, table.mean(0))])[: shape[0]]
        else:
            kinds = next(
                kinds for kinds in layouts if moves.sizes(*kinds) == (len(table), shape[0])
            )
            weights[name] = moves.moved(table, *kinds)
    return weights


def _samples(
    old: Arrays, fresh: Arrays, moves: Renumbering, unchanged: np.ndarray
) -> dict[str, np.ndarray]:
    """The neighbours that a model drew once and was trained on, kept wherever they still hold."""
    numbers = moves.destinations(*NODE_TYPES)
    if "neighbours" in old:  # KGCN and CGKR: nodes and relations, with a row for each node
        origins = moves.moved(1 + np.arange(len(numbers)), *NODE_TYPES) - 1
        kept = {
            "neighbours": numbers[old["neighbours"]],
            "neighbour_relations": old["neighbour_relations"],
        }
        is_isolated = (old["neighbours"] == np.arange(len(numbers))[:, None]).all(axis=1)
        holds = (kept["neighbours"] != NEW).all(axis=1) & ~is_isolated
        return _chosen(kept, fresh, np.where(holds[origins], origins, NEW))
    if "ripples" in old:  # RippleNet: triples, with a row for each user
        ripples = old["ripples"].copy()
        ripples[..., ::2] = numbers[ripples[..., ::2]]
        return _chosen({"ripples": ripples, "has_ripples": old["has_ripples"]}, fresh, unchanged)
    return {}


def _chosen(
    kept: Mapping[str, np.ndarray], fresh: Arrays, origins: np.ndarray
) -> dict[str, np.ndarray]:
    tables = {name: fresh[name].copy() for name in kept}
    for name, table in tables.items():
        table[origins != NEW] = kept[name][origins[origins != NEW]]
    return tables


def folded_in(
    embeddings: np.ndarray,
    before: sparse.csr_array,
    after: sparse.csr_array,
    vectors: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """The embeddings, each moved by what its node's new pairs predict (fold-in).

    A ridge regression predicts a user's embedding from their items, and another an item's from its
    users. A node moves by the change in its prediction, so a new one gets the prediction itself.
    ``before`` and ``after`` are user × item matrices, and ``vectors`` both sides' pooled ones.
    """
    result = embeddings.copy()
    users, items, _ = np.split(result, np.cumsum(after.shape))
    sides = (
        (users, items, vectors[1], before, after),
        (items, users, vectors[0], before.T.tocsr(), after.T.tocsr()),
    )
    for own, others, pooled, earlier, later in sides:
        changed = np.flatnonzero(abs(later - earlier).sum(axis=1))
        if len(changed):
            predict = EmbeddingRegression.fitted(earlier, own, others, pooled)
            own[changed] += predict(later[changed]) - predict(earlier[changed])
    return result
