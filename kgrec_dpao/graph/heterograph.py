"""A training graph as typed edges, and those as a DGL heterograph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from kgrec_dpao.data.facts import NODE_TYPES

if TYPE_CHECKING:
    from kgrec_dpao._dgl import dgl

INTERACTS, INTERACTED_BY = "interacts", "interacted_by"


def edge_type_names(relations: Iterable[str]) -> list[tuple[str, str]]:
    """The edge types of each relation and of its inverse. A name that is taken gains a ``_``."""
    relations = list(relations)
    taken = {INTERACTS, INTERACTED_BY, *relations}

    def free(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    forward = [free(name) if name in (INTERACTS, INTERACTED_BY) else name for name in relations]
    return [(name, free(f"{name}_inverse")) for name in forward]


def typed_triples(
    triples: np.ndarray, sizes: Sequence[int]
) -> Iterator[tuple[str, int, str, np.ndarray, np.ndarray]]:
    """Group triples by head type, relation and tail type, with nodes counted within their type."""
    starts = np.cumsum([0, *sizes])
    types = np.searchsorted(starts, triples[:, ::2], side="right") - 1
    nodes = triples[:, ::2] - starts[types]
    keys = pd.DataFrame({"head": types[:, 0], "relation": triples[:, 1], "tail": types[:, 1]})
    for (head, relation, tail), rows in keys.groupby(list(keys)).indices.items():
        yield NODE_TYPES[head], int(relation), NODE_TYPES[tail], nodes[rows, 0], nodes[rows, 1]


def to_heterograph(
    pairs: np.ndarray, triples: np.ndarray, sizes: Sequence[int], relations: Iterable[str]
) -> dgl.DGLGraph:
    import torch

    from kgrec_dpao._dgl import dgl

    names = edge_type_names(relations)
    groups = [("user", (INTERACTS, INTERACTED_BY), "item", pairs[:, 0], pairs[:, 1])]
    for head_type, relation, tail_type, heads, tails in typed_triples(triples, sizes):
        groups.append((head_type, names[relation], tail_type, heads, tails))
    edges = {}
    for head_type, (forward, inverse), tail_type, *ends in groups:
        nodes = tuple(torch.from_numpy(end.astype(np.int64)) for end in ends)
        edges[head_type, forward, tail_type] = nodes
        edges[tail_type, inverse, head_type] = nodes[::-1]
    return dgl.heterograph(edges, dict(zip(NODE_TYPES, sizes, strict=True)))
