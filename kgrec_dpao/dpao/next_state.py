"""NextState (Algorithm 1): where a walk goes after choosing a depth."""

import numpy as np
from scipy import sparse

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.schema import Schema

_PROPOSALS = 3
_BALL_ENTRIES = 1 << 24  # bounds the memory of the balls that are listed at one time


def reach_matrix(graph: dgl.DGLGraph) -> sparse.csr_array:
    """Which nodes are at most one hop apart, whatever the edge's direction."""
    src, dst = (end.numpy(force=True) for end in graph.edges())
    size = graph.num_nodes()
    edges = sparse.csr_array((np.ones(len(src), dtype=bool), (src, dst)), shape=(size, size))
    return edges + edges.T + sparse.eye_array(size, dtype=bool, format="csr")


class NextState:
    """Draws uniformly among the other nodes of one type within 2·⌈depth/2⌉ hops.

    The radius is rounded up because no node of the same type is an odd number of hops away in a
    bipartite graph. A node with no such neighbour restarts anywhere in its type.

    Next to a hub a ball holds most of the graph and is costly to list, but then a uniform
    proposal is likely to fall inside it. So a ball is listed only after some proposals have
    missed. Either way the draw is uniform over the ball, and nothing is cached.
    """

    def __init__(
        self, reach: sparse.csr_array, schema: Schema, node_type: str, rng: np.random.Generator
    ) -> None:
        self._reach, self._nodes, self._rng = reach, schema.nodes(node_type), rng

    def __call__(self, nodes: np.ndarray, depths: np.ndarray) -> np.ndarray:
        half_radii = (depths + 1) // 2
        chosen = np.empty_like(nodes)
        chunk = max(1, _BALL_ENTRIES // self._reach.shape[0])
        for half_radius in np.unique(half_radii):
            walks = np.flatnonzero(half_radii == half_radius)
            for part in np.split(walks, range(chunk, len(walks), chunk)):
                chosen[part] = self._draw(nodes[part], half_radius)
        return chosen

    def _draw(self, nodes: np.ndarray, half_radius: int) -> np.ndarray:
        chosen, pending = np.empty_like(nodes), np.arange(len(nodes))
        for _ in range(_PROPOSALS):
            chosen[pending] = self._anywhere(len(pending))
            hit = self._within(nodes[pending], chosen[pending], half_radius)
            pending = pending[~hit | (chosen[pending] == nodes[pending])]
            if not len(pending):
                return chosen
        chosen[pending] = self._from_listed_ball(nodes[pending], 2 * half_radius)
        return chosen

    def _within(self, nodes: np.ndarray, others: np.ndarray, half_radius: int) -> np.ndarray:
        """Whether the two half-balls meet. Only pairs that are still apart grow theirs."""
        near, apart = np.zeros(len(nodes), dtype=bool), np.arange(len(nodes))
        for hops in range(1, half_radius + 1):
            shared = self._ball(nodes[apart], hops) * self._ball(others[apart], hops)
            near[apart] = np.diff(shared.indptr) > 0
            apart = apart[~near[apart]]
            if not len(apart):
                break
        return near

    def _from_listed_ball(self, nodes: np.ndarray, radius: int) -> np.ndarray:
        ball = self._ball(nodes, radius)[:, self._nodes.start : self._nodes.stop]
        ball.data = ball.indices + self._nodes.start != nodes.repeat(np.diff(ball.indptr))
        ball.eliminate_zeros()
        sizes, chosen = np.diff(ball.indptr), self._anywhere(len(nodes))
        found = np.flatnonzero(sizes)
        entries = ball.indptr[found] + self._rng.integers(sizes[found])
        chosen[found] = ball.indices[entries] + self._nodes.start
        return chosen

    def _ball(self, nodes: np.ndarray, radius: int) -> sparse.csr_array:
        ball = self._reach[nodes]
        for _ in range(radius - 1):
            ball = ball @ self._reach
        return ball

    def _anywhere(self, count: int) -> np.ndarray:
        return self._rng.integers(self._nodes.start, self._nodes.stop, count)
