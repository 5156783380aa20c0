"""Samples of a fixed size from each node's triples."""

from typing import Self

import numpy as np

from kgrec_dpao.graph.training_graph import TrainingGraph


def spread_sample(sizes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """For each size, ``count`` places below it, evenly spaced from a random start.

    All places are equally likely, and one repeats only where there are too few.
    """
    turns = np.arange(count) + rng.random((len(sizes), 1))
    return (turns * sizes[:, None] / count).astype(np.int64)


class Adjacency:
    """Rows ``(head, relation, tail)``, grouped by head."""

    def __init__(self, triples: np.ndarray, n_nodes: int) -> None:
        self.triples = triples[triples[:, 0].argsort(kind="stable")]
        self.degrees = np.bincount(triples[:, 0], minlength=n_nodes)
        self._starts = self.degrees.cumsum() - self.degrees

    @classmethod
    def undirected(cls, data: TrainingGraph, with_pairs: bool = False) -> Self:
        """Triples both ways under one relation. An isolated node points to itself."""
        parts = [data.triples]
        if with_pairs:
            users, items = data.pairs.T
            parts.append(np.column_stack([users, np.zeros_like(users), items + data.n_users]))
        triples = np.concatenate([*parts, *(part[:, ::-1] for part in parts)])
        alone = np.flatnonzero(np.bincount(triples[:, 0], minlength=data.n_nodes) == 0)
        loops = np.column_stack([alone, np.zeros_like(alone), alone])
        return cls(np.concatenate([triples, loops]), data.n_nodes)

    def sample(self, nodes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """(nodes, count) rows of ``triples``. Each node must head one."""
        return self._starts[nodes, None] + spread_sample(self.degrees[nodes], count, rng)

    def sample_for_sets(
        self, heads: np.ndarray, offsets: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same for the sets ``heads[offsets[i]:offsets[i + 1]]``, and which sets head any."""
        ends = np.concatenate([[0], self.degrees[heads].cumsum()])
        sizes = np.diff(ends[offsets])
        found, rows = sizes > 0, np.zeros((len(sizes), count), dtype=np.int64)
        places = ends[offsets[:-1]][found, None] + spread_sample(sizes[found], count, rng)
        owners = np.searchsorted(ends, places, side="right") - 1
        rows[found] = self._starts[heads[owners]] + places - ends[owners]
        return rows, found
