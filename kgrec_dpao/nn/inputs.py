"""The forms of graph and features that the layers accept, brought to one."""

from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.schema import CanonicalEdgeType
from kgrec_dpao.graph.views import bipartite, flat_edges, starts_of
from kgrec_dpao.ops.cache import per_graph

Features = Tensor | tuple[Tensor, Tensor]  # of the source nodes, or of sources and destinations
TypedFeatures = Mapping[str, Tensor]  # by node type
EdgeTypes = Iterable[str | CanonicalEdgeType]


def is_typed(feat: object) -> bool:
    """Whether the features are given by node type."""
    return isinstance(feat[0] if isinstance(feat, tuple) else feat, Mapping)


def as_pair(graph: dgl.DGLGraph, feat: Features) -> tuple[Tensor, Tensor]:
    """The sources' and the destinations' features. A block's destinations lead its sources."""
    if isinstance(feat, tuple):
        return feat
    return feat, feat[: graph.num_dst_nodes()] if graph.is_block else feat


def edge_types_of(graph: dgl.DGLGraph, etypes: Tensor | None, num_etypes: int) -> Tensor:
    """``etypes`` if given, else those on the graph, else the layer's only type."""
    if etypes is not None:
        return etypes
    if dgl.ETYPE in graph.edata:
        return graph.edata[dgl.ETYPE]
    if num_etypes > 1:
        raise ValueError(
            f"This layer has {num_etypes} edge types; pass etypes, with a number for each edge."
        )
    return torch.zeros(graph.num_edges(), dtype=torch.long, device=graph.device)


def edge_type_names(etypes: EdgeTypes) -> list[str]:
    """The distinct names in order. One relation may join several pairs of node types."""
    return list(dict.fromkeys(etype if isinstance(etype, str) else etype[1] for etype in etypes))


def on_heterograph(
    layer: Callable[[dgl.DGLGraph, Features], Tensor],
    graph: dgl.DGLGraph,
    feat: TypedFeatures | tuple[TypedFeatures, TypedFeatures],
    numbers: Mapping[str, int | None],
) -> dict[str, Tensor]:
    """Apply a layer to the flat view of a heterograph or of its block.

    ``numbers`` gives each edge type's number in the view, or None to leave its edges out.
    """
    sources = feat[0] if isinstance(feat, tuple) else feat
    src_sizes = {ntype: graph.num_src_nodes(ntype) for ntype in graph.srctypes}
    dst_sizes = {ntype: graph.num_dst_nodes(ntype) for ntype in graph.dsttypes}
    x = _stacked(sources, src_sizes)
    if isinstance(feat, tuple):
        own = _stacked(feat[1], dst_sizes)
    elif graph.is_block:
        own = _stacked({t: h[: dst_sizes.get(t, 0)] for t, h in sources.items()}, dst_sizes)
    else:
        own = x if src_sizes == dst_sizes else _stacked(sources, dst_sizes)

    if unknown := sorted(set(graph.etypes) - set(numbers)):
        raise ValueError(f"The layer was not built for the edge type {unknown[0]!r}.")
    used = {e: numbers[e[1]] for e in graph.canonical_etypes if numbers[e[1]] is not None}
    out = layer(_flat_view(graph, used, src_sizes, dst_sizes), (x, own))
    return dict(zip(dst_sizes, out.split([*dst_sizes.values()]), strict=True))


def _stacked(feat: TypedFeatures, sizes: Mapping[str, int]) -> Tensor:
    for ntype, size in sizes.items():
        if (given := len(feat.get(ntype, ()))) != size:
            raise ValueError(f"Expected features for {size} nodes of type {ntype!r}, got {given}.")
    return torch.cat([feat[ntype] for ntype in sizes if ntype in feat])


@per_graph
def _flat_view(
    graph: dgl.DGLGraph,
    numbers: Mapping[CanonicalEdgeType, int],
    *sizes: Mapping[str, int],  # of the sources, and of the destinations
) -> dgl.DGLGraph:
    offsets = (dict(zip(side, starts_of([*side.values()]), strict=True)) for side in sizes)
    src, dst, etypes = flat_edges(graph, numbers, *offsets)
    view = bipartite(src, dst, *(sum(side.values()) for side in sizes))
    view.edata[dgl.ETYPE] = etypes
    return view
