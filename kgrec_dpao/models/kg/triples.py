"""Batches of triples, for the models that embed them."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from kgrec_dpao.graph.training_graph import TrainingGraph


class TripleBatch(NamedTuple):
    """Sorted by relation."""

    heads: Tensor
    relations: Tensor
    tails: Tensor
    corrupt_tails: Tensor  # uniform over the items and entities


def draw_triples(data: TrainingGraph, count: int, device: torch.device) -> TripleBatch:
    return _batch_at(data, torch.randint(len(data.triples), (count,)), device)


def epoch_of_triples(
    data: TrainingGraph, steps: int, device: torch.device
) -> Iterator[TripleBatch]:
    """Every triple once, in at most ``steps`` batches."""
    for rows in torch.randperm(len(data.triples)).chunk(steps) if len(data.triples) else ():
        yield _batch_at(data, rows, device)


def by_relation(vectors: Tensor, relations: Tensor, matrices: Tensor) -> Tensor:
    """Each of ``vectors`` times its relation's matrix, without a copy of a matrix for each."""
    relations, order = relations.sort(stable=True)
    counts = relations.bincount(minlength=len(matrices)).tolist()
    parts = vectors.index_select(0, order).split(counts)
    products = torch.cat([part @ matrix for part, matrix in zip(parts, matrices, strict=True)])
    return products.index_select(0, order.argsort())


def relation_matrices(n_relations: int, height: int, width: int) -> torch.nn.Parameter:
    matrices = torch.empty(max(n_relations, 1), height, width)
    for matrix in matrices:
        torch.nn.init.xavier_uniform_(matrix)
    return torch.nn.Parameter(matrices)


def _batch_at(data: TrainingGraph, rows: Tensor, device: torch.device) -> TripleBatch:
    triples = torch.from_numpy(data.triples)[rows]
    columns = triples[triples[:, 1].argsort(stable=True)].T.contiguous()
    corrupt = torch.randint(data.n_users, data.n_nodes, (len(rows),))
    return TripleBatch(*(column.to(device) for column in (*columns, corrupt)))
