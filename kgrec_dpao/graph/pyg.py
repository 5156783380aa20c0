"""The heterograph as PyTorch Geometric's ``HeteroData``."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import chain, count
from typing import TYPE_CHECKING

import torch

from kgrec_dpao.errors import UsageError

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

    from kgrec_dpao._dgl import dgl


def to_hetero_data(graph: dgl.DGLGraph) -> HeteroData:
    """A copy with the same types and numbers. Node ``features`` become PyG's ``x``."""
    try:
        from torch_geometric.data import HeteroData
    except ImportError as error:
        raise UsageError(
            "to_pyg needs PyTorch Geometric: pip install '.[pyg]' in the checkout."
        ) from error
    data = HeteroData()
    for node_type in filter(graph.num_nodes, graph.ntypes):
        data[node_type].num_nodes = graph.num_nodes(node_type)
        if "features" in graph.nodes[node_type].data:
            data[node_type].x = graph.nodes[node_type].data["features"].clone()
    names = _pyg_names(graph.etypes)
    for edge_type in graph.canonical_etypes:
        source, relation, destination = edge_type
        edges = data[source, names[relation], destination]
        edges.edge_index = torch.stack(graph.edges(etype=edge_type)).long()
        for name, values in graph.edges[edge_type].data.items():
            edges[name] = values.clone()
    return data


def _pyg_names(names: Iterable[str]) -> dict[str, str]:
    """Distinct names of letters, digits and single inner underscores. Those that are so stay.

    PyG joins a type's three names with underscores, and silently skips a type that it then
    cannot split again.
    """
    tidy = {name: re.sub(r"[\W_]+", "_", name).strip("_") or "relation" for name in names}
    chosen = {name: name for name in tidy if tidy[name] == name}
    for name in (name for name in tidy if name not in chosen):
        choices = chain([tidy[name]], (f"{tidy[name]}_{number}" for number in count(2)))
        chosen[name] = next(choice for choice in choices if choice not in chosen.values())
    return chosen
