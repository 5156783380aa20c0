"""Flat views of the heterograph, and the small blocks that layers run on.

DGL runs a kernel per edge type, which makes message passing over a knowledge graph about 100 times
as slow as on one flat graph whose edges carry their type in ``edata[dgl.ETYPE]``. ``Schema`` says
how a flat view numbers its nodes and edge types.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.host import dgl_runs_on, graph_to
from kgrec_dpao.graph.schema import INTERACTED_BY, INTERACTS, CanonicalEdgeType
from kgrec_dpao.graph.training_graph import TrainingGraph

# Edge data of a flat view: the edge's number in the heterograph, counted through the edge types.
HETEROGRAPH_EDGE = "heterograph_edge"


def message_graph(
    data: TrainingGraph, *, triples: bool = True, users_to_items: bool = True
) -> dgl.DGLGraph:
    """The flat view of the training heterograph, on which a backbone passes its messages.

    Nodes are numbered users first, then items, then entities. ``edata[dgl.ETYPE]`` holds each
    edge's place in ``data.schema.edge_types``, and the edges are sorted by destination.

    Args:
        data: What a backbone's ``__init__`` is given.
        triples: False leaves out the knowledge graph and its entities.
        users_to_items: False lets users receive messages from items, but send none back.

    >>> import kgrec_dpao as kg
    >>> data = kg.load_ckg("demo").training_graph()
    >>> message_graph(data, triples=False).num_edges() == 2 * len(data.pairs)
    True
    """
    schema, heterograph = data.schema, data.structure()
    names = [INTERACTED_BY, *[INTERACTS] * users_to_items, *schema.triple_edge_types * triples]
    order = {name: place for place, name in enumerate(names)}
    etypes = sorted(
        (etype for etype in heterograph.canonical_etypes if etype[1] in order),
        key=lambda etype: order[etype[1]],
    )
    src, dst, types = flat_edges(
        heterograph, {e: schema.edge_type_ids[e[1]] for e in etypes}, schema.offsets, schema.offsets
    )
    first_edges = edge_offsets(heterograph)
    edges = torch.cat(
        [first_edges[e] + torch.arange(heterograph.num_edges(e), dtype=torch.int32) for e in etypes]
    )
    del heterograph
    # In this order, a sum over each node's in-edges reads memory from start to end.
    by_dst = torch.from_numpy(np.argsort((dst * data.n_nodes).add_(src).numpy(), kind="stable"))
    n_nodes = data.n_nodes if triples else data.n_users + data.n_items
    graph = dgl.graph((src.int()[by_dst], dst.int()[by_dst]), num_nodes=n_nodes)
    graph.edata[dgl.ETYPE], graph.edata[HETEROGRAPH_EDGE] = types[by_dst], edges[by_dst]
    return graph


def flat_edges(
    graph: dgl.DGLGraph,
    numbers: Mapping[CanonicalEdgeType, int],
    src_offsets: Mapping[str, int],
    dst_offsets: Mapping[str, int],
) -> tuple[Tensor, Tensor, Tensor]:
    """The source, destination and type number of each edge of the types in ``numbers``."""
    nothing = torch.zeros(0, dtype=torch.long, device=graph.device)
    sources, destinations, types = [nothing], [nothing], [nothing]
    for etype, number in numbers.items():
        src, dst = graph.edges(etype=etype)
        sources.append(src + src_offsets[etype[0]])
        destinations.append(dst + dst_offsets[etype[2]])
        types.append(nothing.new_full((len(src),), number))
    return torch.cat(sources), torch.cat(destinations), torch.cat(types)


def edge_offsets(heterograph: dgl.DGLGraph) -> dict[CanonicalEdgeType, int]:
    """The number of each type's first edge, where edges are counted through the types."""
    etypes = heterograph.canonical_etypes
    return dict(zip(etypes, starts_of([*map(heterograph.num_edges, etypes)]), strict=True))


def starts_of(sizes: Sequence[int]) -> list[int]:
    return [*accumulate(sizes, initial=0)][:-1]


def bipartite(src: Tensor, dst: Tensor, n_src: int, n_dst: int) -> dgl.DGLGraph:
    """A block with the given edges."""
    place = src.device if dgl_runs_on(src.device) else "cpu"
    edges = src.to(place, torch.int32), dst.to(place, torch.int32)
    return graph_to(dgl.create_block(edges, num_src_nodes=n_src, num_dst_nodes=n_dst), src.device)


def fan_in(sources: Tensor, n_src: int) -> dgl.DGLGraph:
    """A block with a destination for each row of ``sources``, and an edge from each entry."""
    rows = torch.arange(len(sources), device=sources.device).repeat_interleave(sources.shape[1])
    return bipartite(sources.flatten(), rows, n_src, len(sources))


def keep_edges(graph: dgl.DGLGraph, keep: Tensor) -> dgl.DGLGraph:
    """A block with all of ``graph``'s nodes, and the edges that ``keep`` marks with their data."""
    src, dst = graph.edges()
    block = bipartite(src[keep], dst[keep], graph.num_src_nodes(), graph.num_dst_nodes())
    block.edata.update({name: values[keep] for name, values in graph.edata.items()})
    return block
