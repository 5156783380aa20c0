"""Blocks in which every seed has its own depth."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.host import HostGraph, graph_to

ALL_NEIGHBOURS = -1

ByType = dict[str, Tensor]


class DepthSampler(dgl.dataloading.NeighborSampler):
    """DGL's multi-layer neighbour sampler, expanding each seed node only as far as its depth.

    The blocks follow DGL's convention: the seeds lead the destinations of every block. A seed of
    depth a has its in-edges in the first a blocks, so its rows of layers 0 to a are valid, and
    ``sum_pool`` or its like drops the rest. There are as many blocks as the deepest seed needs.

    Args:
        depths: For each node type that can be a seed, a depth for every node of that type, or one
            for all of them. For a graph with one node type, that type's entry alone.
        fanouts: For each layer, how many in-edges of each type a node keeps; -1 keeps all. An entry
            may be a dictionary by edge type. By default every edge is kept.

    >>> import dgl, kgrec_dpao as kg
    >>> graph = kg.load_ckg("demo").graph
    >>> depths = {"user": torch.randint(1, 3, (graph.num_nodes("user"),)), "item": 2}
    >>> seeds = {"user": torch.arange(8), "item": torch.arange(8)}
    >>> loader = dgl.dataloading.DataLoader(graph, seeds, DepthSampler(depths), batch_size=16)
    >>> input_nodes, output_nodes, blocks = next(iter(loader))
    >>> len(blocks), blocks[-1].num_dst_nodes("user")
    (2, 8)
    """

    def __init__(
        self,
        depths: Mapping[str, Tensor | int] | Tensor | int,
        fanouts: Sequence[Any] | None = None,
        **options: Any,  # those of NeighborSampler, such as prob and output_device
    ) -> None:
        by_type = depths.values() if isinstance(depths, Mapping) else [depths]
        tables = (torch.as_tensor(table) for table in by_type)
        deepest = max((int(table.max()) for table in tables if table.numel()), default=1)
        super().__init__([ALL_NEIGHBOURS] * deepest if fanouts is None else fanouts, **options)
        if self.edge_dir != "in":
            raise ValueError("A depth counts hops of in-edges; leave edge_dir at 'in'.")
        self.depths = depths

    def sample_blocks(
        self, g: dgl.DGLGraph, seed_nodes: Any, exclude_eids: Any = None
    ) -> tuple[Any, Any, list[dgl.DGLGraph]]:
        """The input nodes, the seeds, and the blocks from the first layer to the last."""
        if isinstance(g, HostGraph):
            blocks = [_with_data_of(g, b) for b in self._blocks(g.host, seed_nodes, exclude_eids)]
        else:
            blocks = self._blocks(g, seed_nodes, exclude_eids)
        if self.output_device is not None:
            device = torch.empty(0, device=self.output_device).device
            blocks = [graph_to(block, device) for block in blocks]
        return blocks[0].srcdata[dgl.NID], seed_nodes, blocks

    def _blocks(self, g: dgl.DGLGraph, seed_nodes: Any, exclude_eids: Any) -> list[dgl.DGLGraph]:
        given = seed_nodes if isinstance(seed_nodes, Mapping) else {_only_type(g): seed_nodes}
        nodes = {
            t: torch.as_tensor(given.get(t, []), device=g.device).to(g.idtype) for t in g.ntypes
        }
        depths = {ntype: self._depths_of(ntype, seeds) for ntype, seeds in nodes.items()}
        n_hops = max([1, *(int(own.max()) for own in depths.values() if len(own))])
        if n_hops > len(self.fanouts):
            raise ValueError(
                f"A seed has depth {n_hops}, but there are {len(self.fanouts)} fanouts."
            )

        blocks: list[dgl.DGLGraph] = []
        # A hop's layer is needed for the seeds that go this deep, and for what later hops read.
        needed = {ntype: torch.zeros_like(ids, dtype=torch.bool) for ntype, ids in nodes.items()}
        for hop in range(n_hops, 0, -1):
            for ntype, own in depths.items():
                needed[ntype][: len(own)] |= own >= hop
            frontier = g.sample_neighbors(
                {ntype: ids[needed[ntype]] for ntype, ids in nodes.items()},
                self.fanouts[hop - 1],
                prob=self.prob,
                replace=self.replace,
                exclude_edges=exclude_eids,
            )
            if self.fanouts[hop - 1] == ALL_NEIGHBOURS:
                frontier = _in_edge_order(frontier)
            block, nodes, is_read = _to_block(frontier, nodes)
            needed = {
                ntype: marks | F.pad(needed[ntype], (0, len(marks) - len(needed[ntype])))
                for ntype, marks in is_read.items()
            }
            blocks.insert(0, block)
        return blocks

    def _depths_of(self, ntype: str, seeds: Tensor) -> Tensor:
        if len(seeds) == 0:
            return seeds
        if len(seeds.unique()) < len(seeds):
            raise ValueError(f"The seeds of type {ntype!r} must be distinct.")
        table = self.depths.get(ntype) if isinstance(self.depths, Mapping) else self.depths
        if table is None:
            raise ValueError(f"There are seeds of type {ntype!r}, but no depths for that type.")
        table = torch.as_tensor(table, device=seeds.device)
        return table[seeds] if table.dim() else table.expand(len(seeds))


def _only_type(graph: dgl.DGLGraph) -> str:
    if len(graph.ntypes) > 1:
        raise ValueError("The graph has several node types; give the seeds by node type.")
    return graph.ntypes[0]


def _with_data_of(graph: HostGraph, block: dgl.DGLGraph) -> dgl.DGLGraph:
    """A block of ``graph.host``, on the graph's device and with its nodes' and edges' data."""
    block = graph_to(block, graph.device)
    sides = (block.srcdata, graph.ndata), (block.dstdata, graph.ndata), (block.edata, graph.edata)
    for own, whole in sides:
        own.update({name: values[own[dgl.NID]] for name, values in whole.items()})  # EID is NID
    return block


def _in_edge_order(frontier: dgl.DGLGraph) -> dgl.DGLGraph:
    """DGL shuffles a node's edges even when it keeps all, so sums over them would vary by call."""
    order = {
        etype: frontier.edges[etype].data[dgl.EID].argsort().to(frontier.idtype)
        for etype in frontier.canonical_etypes
    }
    return dgl.edge_subgraph(frontier, order, relabel_nodes=False, store_ids=False)


def _to_block(frontier: dgl.DGLGraph, destinations: ByType) -> tuple[dgl.DGLGraph, ByType, ByType]:
    """``dgl.to_block``, whose own order of source nodes depends on how its threads happen to run.

    Also returns the source nodes, and which of them send a message.
    """
    edges = {etype: frontier.edges(etype=etype) for etype in frontier.canonical_etypes}
    sources, rows, sends = {}, {}, {}
    for ntype, own in destinations.items():
        # Marks in a table of all nodes are faster than the sorts of unique and isin.
        is_sender = own.new_zeros(frontier.num_nodes(ntype), dtype=torch.bool)
        for senders in (src for e, (src, _) in edges.items() if e[0] == ntype):
            is_sender.index_fill_(0, senders.long(), True)
        others = is_sender.index_fill(0, own.long(), False).nonzero().squeeze(1)
        sources[ntype] = ids = torch.cat([own, others.to(own.dtype)])
        rows[ntype] = own.new_empty(len(is_sender))
        rows[ntype][ids] = torch.arange(len(ids), dtype=ids.dtype, device=ids.device)
        sends[ntype] = is_sender.index_select(0, ids)

    block = dgl.create_block(
        {e: (rows[e[0]][src], rows[e[2]][dst]) for e, (src, dst) in edges.items()},
        num_src_nodes={ntype: len(ids) for ntype, ids in sources.items()},
        num_dst_nodes={ntype: len(ids) for ntype, ids in destinations.items()},
    )
    for etype in edges:
        block.edges[etype].data.update(frontier.edges[etype].data)
    for side, nodes in ((block.srcnodes, sources), (block.dstnodes, destinations)):
        for ntype, ids in nodes.items():
            data = {name: values[ids] for name, values in frontier.nodes[ntype].data.items()}
            side[ntype].data.update(data | {dgl.NID: ids})
    return block, sources, sends
