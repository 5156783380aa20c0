"""What ``auto`` can afford in its time, judged beforehand by rough speeds.

A closed-form fit cannot be interrupted, and a graph model is worth starting only if it gets a few
epochs. The speeds are those of one core of a server from about 2020.
"""

from typing import NamedTuple, Self

import numpy as np
import torch

from kgrec_dpao import distributed
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import available_memory
from kgrec_dpao.models.linear import ease
from kgrec_dpao.training.job import Job

# Per second. The first three are for each thread.
_DENSE_FLOPS, _SPARSE_FLOPS, _EDGES = 5e10, 3e9, 1.8e5
_WALKS, _REGRESSIONS, _SCORES = 2e7, 800, 2e8
_LONGEST_FIT = 600  # seconds, even without a time budget
_CHEBYCF_WIDTH, _CHEBYCF_PASSES = 800, 16  # of its subspace, and over the pairs for each user
_CHEBYCF_PAIRS_PER_NODE = 8  # in one pass, a node costs as much as this many pairs
_SEQUENTIAL_COST, _SHORTEST_EPOCH = 6, 0.05
# How many epochs the whole budget must be worth, for each part.
_GRAPH_EPOCHS, _SECOND_STAGE_EPOCHS, _DPAO_EPOCHS = 4, 12, 30
_VALIDATION_SHARE, _FEWEST_USERS, _MOST_USERS = 0.02, 500, 10_000


class Effort(NamedTuple):
    """The parts that fit. Without a time budget, all do."""

    graph_model: bool
    second_stage: bool
    dpao: bool
    epoch_seconds: float
    validation_users: int  # for each score that a choice is made by

    @classmethod
    def of(cls, data: TrainingGraph, job: Job) -> Self:
        if state := job.checkpoints.load("effort"):
            return cls(*state["effort"])
        edges = len(data.pairs) * (1 if data.histories.times is None else _SEQUENTIAL_COST)
        epoch = max((edges + len(data.triples)) / _EDGES / torch.get_num_threads(), _SHORTEST_EPOCH)
        seconds = job.deadline.remaining
        needs = _GRAPH_EPOCHS, _SECOND_STAGE_EPOCHS, _DPAO_EPOCHS
        graph_model, second_stage, dpao = (seconds >= count * epoch for count in needs)
        users = _VALIDATION_SHARE * seconds * _SCORES / data.n_items
        users = _MOST_USERS if dpao else np.clip(users, _FEWEST_USERS, _MOST_USERS)
        effort = cls(graph_model, second_stage, dpao, epoch, int(users))
        job.checkpoints.save("effort", lambda: {"effort": [*effort]}, ended=True)
        return effort


def affordable_closed_form(data: TrainingGraph, job: Job) -> str:
    """The first of EASE, ChebyCF, sparse EASE and RP3beta that fits in memory and in ``job``."""
    if state := job.checkpoints.load("closed-form"):
        return state["name"]
    seconds = min(job.deadline.remaining, _LONGEST_FIT)
    work, free = seconds * torch.get_num_threads(), distributed.broadcast_value(available_memory())
    width = min(_CHEBYCF_WIDTH, data.n_users, data.n_items)
    # ChebyCF is quick to fit. What limits it is scoring all users, which evaluation has to do.
    one_pass = len(data.pairs) + _CHEBYCF_PAIRS_PER_NODE * (data.n_users + data.n_items)
    scoring = data.n_users * _CHEBYCF_PASSES * one_pass / _SPARSE_FLOPS
    chebycf = scoring + 30 * data.n_items * width**2 / _DENSE_FLOPS
    sparse_ease = data.n_items / _REGRESSIONS + data.n_items**2 / _SCORES + 10 * walk_seconds(data)
    if ease.matrix_size(data) ** 3 / _DENSE_FLOPS <= work and 2.5 * ease.bytes_needed(data) < free:
        name = "ease"
    elif chebycf <= work and 4 * width * (data.n_users + 5 * data.n_items) < free:
        name = "chebycf"
    else:
        name = "sparse-ease" if sparse_ease <= seconds else "rp3beta"
    job.checkpoints.save("closed-form", lambda: {"name": name}, ended=True)
    return name


def can_walk(data: TrainingGraph, seconds: float) -> bool:
    """Whether RP3beta fits in that time."""
    return walk_seconds(data) <= min(seconds, _LONGEST_FIT)


def walk_seconds(data: TrainingGraph) -> float:
    return float(np.square(np.diff(data.interactions.indptr), dtype=float).sum()) / _WALKS
