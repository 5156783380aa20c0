"""Blocks of a flat view: those that a whole-graph pass needs, and those sampled by depth."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.sampling import ALL_NEIGHBOURS, DepthSampler
from kgrec_dpao.graph.schema import Schema
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.graph.views import HETEROGRAPH_EDGE, bipartite, edge_offsets

_BLOCK_SIZE = 1 << 21  # edges and destinations
_EDGES_WORTH_A_COPY = 10_000_000
_EDGES_CUT_FOR_FREE = 20_000


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A block, and where its nodes and edges are in the flat graph that it was cut from."""

    block: dgl.DGLGraph
    sources: Tensor  # the destinations come first
    edges: Tensor | slice

    @classmethod
    def of(cls, graph: dgl.DGLGraph, edges: Tensor | slice, sources: Tensor, n_dst: int) -> Self:
        """``sources`` are distinct, and include both ends of every edge."""
        rows = torch.empty(graph.num_nodes(), dtype=torch.int32, device=graph.device)
        rows[sources] = torch.arange(len(sources), dtype=torch.int32, device=graph.device)
        src, dst = (rows.index_select(0, end[edges]) for end in graph.edges())
        return cls(bipartite(src, dst, len(sources), n_dst), sources, edges)

    def with_data(self, graph: dgl.DGLGraph) -> dgl.DGLGraph:
        """The block, with the data that the graph's nodes and edges have now."""
        block = self.block.local_var()
        for name, values in {**graph.ndata, dgl.NID: None}.items():
            block.srcdata[name] = own = self.sources if values is None else values[self.sources]
            block.dstdata[name] = own[: block.num_dst_nodes()]
        for name in graph.edata.keys() - {HETEROGRAPH_EDGE}:
            block.edata[name] = graph.edata[name][self.edges]
        return block


class BlockPlan:
    """The parts of a ``message_graph`` that a whole-graph pass has to compute.

    Only users and items are ever scored. So nobody reads the last layer of the entities, or of the
    users outside a batch. Where users send no messages, as in KGIN, none of their layers is read.
    """

    def __init__(self, graph: dgl.DGLGraph, schema: Schema) -> None:
        # DGL's own degrees would keep two more copies of the edges.
        self._senders, receivers = graph.edges()
        self._offsets = F.pad(receivers.bincount(minlength=graph.num_nodes()).cumsum(0), (1, 0))
        nodes, items = graph.nodes().long(), schema.nodes("item")
        self._item_edges = int(self._offsets[items.stop] - self._offsets[items.start])
        self.users_send = bool((self._senders < items.start).any())
        self.first_sender = 0 if self.users_send else items.start
        # The hops before the last. None stands for the whole graph.
        self.among_senders: Subgraph | None = None
        if not self.users_send:
            others = range(items.start, len(nodes))
            self.among_senders = self._into(graph, others, nodes[items.start :])
        # The last hop. Its sources are the items and the entities, then any users who send.
        # On a large graph it runs like the others, which costs less than holding its edges again.
        self.into_items: Subgraph | None = None
        if graph.num_edges() <= _EDGES_WORTH_A_COPY:
            sources = torch.cat([nodes[items.start :], nodes[self.first_sender : items.start]])
            self.into_items = self._into(graph, items, sources)

    def saves_work(self, users: Tensor) -> bool:
        """For a batch of these users. Their block is cut anew, which costs more than a hop."""
        cut = int((self._offsets[users + 1] - self._offsets[users]).sum())
        skipped = int(self._offsets[-1]) - self._item_edges - cut
        return not self.users_send or cut < max(skipped // 2, _EDGES_CUT_FOR_FREE)

    def into_users(self, graph: dgl.DGLGraph, users: Tensor) -> Subgraph:
        """The edges into some users, from those users followed by their neighbours."""
        starts, sizes = self._offsets[users], self._offsets[users + 1] - self._offsets[users]
        dst = torch.repeat_interleave(sizes)
        edges = torch.arange(len(dst), device=dst.device) + (starts - sizes.cumsum(0) + sizes)[dst]
        neighbours, src = distinct(self._senders[edges].long(), graph.num_nodes())
        block = bipartite(len(users) + src, dst, len(users) + len(neighbours), len(users))
        return Subgraph(block, torch.cat([users, neighbours]), edges)

    def _into(self, graph: dgl.DGLGraph, nodes: range, sources: Tensor) -> Subgraph:
        edges = slice(*self._offsets[[nodes.start, nodes.stop]].tolist())  # sorted by destination
        return Subgraph.of(graph, edges, sources, len(nodes))


def sample_from_heterograph(
    data: TrainingGraph, graph: dgl.DGLGraph, depths: Tensor
) -> list[Subgraph]:
    """``DepthSampler``'s blocks for all users and items, as blocks of the flat view ``graph``.

    The sampler runs on the heterograph, and takes every edge of the types that the view has.
    """
    heterograph, schema, first_edges = data.graph, data.schema, edge_offsets(data.graph)
    flat_edge = torch.empty(heterograph.num_edges(), dtype=torch.long)
    flat_edge[graph.edata[HETEROGRAPH_EDGE].cpu()] = torch.arange(graph.num_edges())
    in_view = {schema.edge_types[number] for number in graph.edata[dgl.ETYPE].unique().tolist()}
    fanout = {e: ALL_NEIGHBOURS if e[1] in in_view else 0 for e in heterograph.canonical_etypes}

    by_type = dict(zip(("user", "item"), depths.cpu().tensor_split([data.n_users]), strict=True))
    seeds = {ntype: heterograph.nodes(ntype) for ntype in by_type}
    sampler = DepthSampler(by_type, [fanout] * int(depths.max()))
    typed_blocks = sampler.sample_blocks(heterograph, seeds)[2]

    blocks: list[Subgraph] = []
    nodes = torch.arange(len(depths))
    while typed_blocks:
        typed, n_dst = typed_blocks.pop(), len(nodes)
        reached = torch.cat(
            [first + typed.srcnodes[t].data[dgl.NID] for t, first in schema.offsets.items()]
        )
        nodes = torch.cat([nodes, reached[~torch.isin(reached, nodes)]])
        last = blocks[0].block if blocks else None
        if last and (last.num_dst_nodes(), last.num_edges()) == (len(nodes), typed.num_edges()):
            blocks.insert(0, blocks[0])  # nothing new is in reach, so the hops are the same
            continue
        edges = [first + typed.edges[e].data[dgl.EID] for e, first in first_edges.items()]
        in_order = flat_edge[torch.cat(edges)].sort().values.int().to(graph.device)
        blocks.insert(0, Subgraph.of(graph, in_order, nodes.to(graph.device), n_dst))
    return blocks


def blocks_over(graph: dgl.DGLGraph) -> Iterator[dgl.DGLGraph]:
    """One-hop blocks of bounded size that together give every node, in order, all its in-edges."""
    sizes = (graph.in_degrees().long() + 1).cumsum(0)
    _, counts = (sizes // _BLOCK_SIZE).unique_consecutive(return_counts=True)
    for nodes in graph.nodes().split(counts.tolist()):
        yield DepthSampler(1).sample_blocks(graph, nodes)[2][0]


def distinct(nodes: Tensor, n_nodes: int) -> tuple[Tensor, Tensor]:
    """``nodes.unique(return_inverse=True)`` without a sort."""
    present = torch.zeros(n_nodes, dtype=torch.bool, device=nodes.device)
    present.index_fill_(0, nodes, True)
    return present.nonzero().squeeze(1), (present.cumsum(0) - 1)[nodes]
