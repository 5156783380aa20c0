"""Interactions and triples as a DGL heterograph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from kgrec_dpao.data.attributes.triples import NODE_TYPES
from kgrec_dpao.graph.events import Events
from kgrec_dpao.graph.schema import INTERACTED_BY, INTERACTS, Schema

if TYPE_CHECKING:
    from kgrec_dpao._dgl import dgl


class _Edges(NamedTuple):
    src_type: str
    names: tuple[str, str]  # of the edge type and its inverse
    dst_type: str
    src: np.ndarray
    dst: np.ndarray
    data: dict[str, np.ndarray]


def typed_triples(
    schema: Schema, triples: np.ndarray
) -> Iterator[tuple[str, int, str, np.ndarray, np.ndarray]]:
    """Group triples by head type, relation and tail type, with nodes counted within their type."""
    types, nodes = schema.typed(triples[:, ::2])
    keys = pd.DataFrame({"head": types[:, 0], "relation": triples[:, 1], "tail": types[:, 1]})
    for (head, relation, tail), rows in keys.groupby(list(keys)).indices.items():
        yield NODE_TYPES[head], int(relation), NODE_TYPES[tail], nodes[rows, 0], nodes[rows, 1]


def to_heterograph(
    schema: Schema,
    pairs: np.ndarray,
    triples: np.ndarray,
    events: Events | None = None,
    item_features: np.ndarray | None = None,
) -> dgl.DGLGraph:
    """An edge in each direction for every pair, every triple, and every pair of an event type."""
    import torch

    from kgrec_dpao._dgl import dgl

    groups = [*_interaction_edges(schema, pairs, events)]
    for head_type, relation, tail_type, heads, tails in typed_triples(schema, triples):
        names = schema.relation_edge_types[relation]
        groups.append(_Edges(head_type, names, tail_type, heads, tails, {}))

    edges, edge_data = {}, {}
    for src_type, (forward, inverse), dst_type, src, dst, data in groups:
        nodes = tuple(torch.from_numpy(end.astype(np.int64)) for end in (src, dst))
        there, back = (src_type, forward, dst_type), (dst_type, inverse, src_type)
        edges[there], edges[back] = nodes, nodes[::-1]
        if data:
            edge_data[there] = edge_data[back] = {k: torch.from_numpy(x) for k, x in data.items()}
    graph = dgl.heterograph(edges, schema.sizes)
    for etype, tensors in edge_data.items():
        graph.edges[etype].data.update(tensors)
    if item_features is not None:
        graph.nodes["item"].data["features"] = torch.tensor(item_features)
    return graph


def _interaction_edges(
    schema: Schema, pairs: np.ndarray, events: Events | None
) -> Iterator[_Edges]:
    names = INTERACTS, INTERACTED_BY
    if events is None:
        yield _Edges("user", names, "item", pairs[:, 0], pairs[:, 1], {})
        return
    targets = events.with_role("target")
    yield _aggregated(names, replace(targets, types=np.zeros_like(targets.types)))
    for number, names in enumerate(schema.event_edge_types):
        yield _aggregated(names, events.where(events.types == number))


def _aggregated(names: tuple[str, str], events: Events) -> _Edges:
    """One edge per pair. Dates become Unix seconds, since a tensor cannot hold dates."""
    edges = events.edges()
    data = {"count": edges.counts, "weight": edges.weights}
    if edges.times is not None and events.is_dated:
        data["time"] = (edges.times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif edges.times is not None:
        data["time"] = edges.times.astype(np.float64)
    return _Edges("user", names, "item", edges.users, edges.items, data)
