"""Blocks in which every seed has its own depth."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl

ALL_NEIGHBOURS = -1
_BLOCK_SIZE = 1 << 21  # edges and destinations


class DepthSampler(dgl.dataloading.NeighborSampler):
    """DGL's multi-layer neighbour sampler, expanding each seed only as far as its depth.

    ``depths`` has an entry for every node that can be a seed, at most ``len(fanouts)``. A fanout
    of -1 takes every neighbour, as ``MultiLayerFullNeighborSampler`` does.

    A seed of depth a is a destination of blocks 0 to a - 1. Its depth limits only its own
    read-out: where a deeper seed needs it, it is expanded like any other node.

    Each block's sources lead the destinations of the block before; the seeds that stop at that
    earlier block follow. So a node has one row number in every layer, its place among the input
    nodes, and a layer takes ``h[:block.num_src_nodes()]`` as its input.
    """

    def __init__(self, depths: Tensor, fanouts: list[int]) -> None:
        super().__init__(fanouts)
        self.depths = depths

    def sample_blocks(
        self, g: dgl.DGLGraph, seed_nodes: Tensor, exclude_eids: Any = None
    ) -> tuple[Tensor, Tensor, list[dgl.DGLGraph]]:
        seeds, seed_depths = seed_nodes.to(g.idtype), self.depths[seed_nodes]
        nodes, blocks = seeds[:0], []
        for depth in range(len(self.fanouts), 0, -1):
            nodes = _extended(nodes, seeds[seed_depths == depth])
            if len(nodes) == 0:
                continue  # no seed goes this deep
            frontier = g.sample_neighbors(
                nodes, self.fanouts[depth - 1], exclude_edges=exclude_eids
            )
            block = _to_block(frontier, nodes)
            blocks.append(block)
            nodes = block.srcdata[dgl.NID]
        return nodes, seed_nodes, blocks[::-1]


def blocks_over(graph: dgl.DGLGraph) -> Iterator[dgl.DGLGraph]:
    """Blocks of bounded size that together give every node, in order, all its in-edges."""
    sizes = (graph.in_degrees().long() + 1).cumsum(0)
    _, counts = (sizes // _BLOCK_SIZE).unique_consecutive(return_counts=True)
    for nodes in graph.nodes().split(counts.tolist()):
        yield _to_block(dgl.in_subgraph(graph, nodes, store_ids=False), nodes)


def _extended(nodes: Tensor, others: Tensor) -> Tensor:
    """``nodes`` in their places, then those of ``others`` that are new."""
    return torch.cat([nodes, others[~torch.isin(others, nodes)]])


def _to_block(frontier: dgl.DGLGraph, nodes: Tensor) -> dgl.DGLGraph:
    """``dgl.to_block``, whose own order of sources depends on how its threads happen to run."""
    src, dst = frontier.edges()
    sources = _extended(nodes, src.unique())
    ascending, places = sources.sort()
    src, dst = (places[torch.searchsorted(ascending, end)].to(nodes.dtype) for end in (src, dst))
    block = dgl.create_block((src, dst), num_src_nodes=len(sources), num_dst_nodes=len(nodes))
    block.edata.update(frontier.edata)
    for side, ids in ((block.srcdata, sources), (block.dstdata, nodes)):
        side.update({name: values[ids] for name, values in frontier.ndata.items()} | {dgl.NID: ids})
    return block
