"""The memory that training will take, and the execution and batch that therefore fit."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import starmap

from kgrec_dpao import distributed
from kgrec_dpao.caller import option, setting, spelled
from kgrec_dpao.errors import TrainingError
from kgrec_dpao.graph.sampling import ALL_NEIGHBOURS
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.machine import available_memory
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import LARGE_GRAPH_EDGES, BackboneConfig, TrainedModel, is_sequential
from kgrec_dpao.training.config import SMALLEST_BATCH, BackboneTrainerConfig
from kgrec_dpao.training.steps import MOST_USERS_IN_MEMORY

logger = logging.getLogger(__name__)
# Fitted to the peaks that benchmarks/scaling.py measures.
_TABLES = 7  # weights, gradient, Adam's two, the EMA, the best weights and their vectors
_BYTES_PER_EDGE, _DPAO_BYTES_PER_EDGE, _BYTES_PER_PAIR = 50, 25, 150
_EDGEWISE_SHARE = 0.37  # of the bytes per edge, where KGIN sums a large graph edge by edge
_COPIES_PER_MESSAGE, _MOST_SCORES = 3, 1 << 27
_TRIPLES_AT_ONCE = 1 << 21  # the most whose messages ``RelationalConv`` holds
_RELATION_TABLES = 11  # as _TABLES, with an auxiliary task's optimiser and a split gradient
_BYTES_PER_HISTORY_EDGE = 150
_SLACK, _MOST_SLACK = 0.2, 1e9  # heap fragmentation: its share, and its limit in bytes
_MOST_FULL_PASSES = 128  # in an epoch; with more, blocks are the faster


@dataclass(frozen=True)
class Footprint:
    data: TrainingGraph
    model: type[LayeredBackbone]
    config: BackboneConfig
    dpao: bool

    def bytes_for(self, training: BackboneTrainerConfig) -> float:
        data, training = self.data, training.sized_for(self.data, is_sequential(self.config))
        assert training.batch_size
        reads_triples = self.model.needs_triples or self.model.uses_triples
        depth = self.config.depth
        nodes = data.n_nodes if reads_triples else data.n_users + data.n_items
        triples = 2 * reads_triples * len(data.triples)
        edges, row = 2 * len(data.pairs) + triples, 4 * self.config.dim
        tables = _TABLES - (training.optimiser == "row-adam")
        is_edgewise = edges >= LARGE_GRAPH_EDGES and not self.model._reads_all_users
        edge_bytes = edges * (_BYTES_PER_EDGE + self.dpao * _DPAO_BYTES_PER_EDGE)
        held = tables * nodes * row + edge_bytes * (_EDGEWISE_SHARE if is_edgewise else 1)
        held += _RELATION_TABLES * 4 * self.model.relation_weights(data, self.config)
        batch = min(training.batch_size, len(data.pairs))
        positives_per_user = min(
            training.positives_per_user, max(len(data.pairs) / data.n_users, 1)
        )
        users = min(batch / positives_per_user, data.n_users)
        negatives = min(training.negatives or 1, data.n_items) if training.loss == "softmax" else 1
        senders = nodes if self.model._reads_all_users else nodes - data.n_users
        reached: float = senders + (0 if self.model._reads_all_users else users)
        if training.execution == "sampled" and training.fanout != ALL_NEIGHBOURS:
            seeds = users + batch + negatives * (1 + users / 256)
            reached = int(min(seeds * training.fanout**depth / depth, reached))
        messages = 0 if is_edgewise else min(triples * min(reached / senders, 1), _TRIPLES_AT_ONCE)
        rows = reached * depth * self.model._copies_per_hop + messages * _COPIES_PER_MESSAGE
        step = rows * row + 4 * min(users * negatives, _MOST_SCORES)
        if is_sequential(self.config):  # a prefix per pair, with its own edges and negatives
            window = min(vars(self.config)["history_window"], len(data.pairs) / data.n_users)
            layers = row * (depth + 1) * 2 * _COPIES_PER_MESSAGE
            step += batch * (window * _BYTES_PER_HISTORY_EDGE + layers + negatives * 4)
        read = senders if data.n_users > MOST_USERS_IN_MEMORY else nodes
        reading = read * row * (depth + 2)  # every layer, once per epoch
        return _with_slack(held + max(step + batch * _BYTES_PER_PAIR, reading))

    def fitted(self, training: BackboneTrainerConfig, free: float) -> BackboneTrainerConfig:
        """The first of the options that fits in ``free`` bytes."""
        for rank, choice in enumerate(self._options(training)):
            if (needed := self.bytes_for(choice)) <= free:
                if rank or needed > free / 4:
                    plan = f"{choice.execution} execution and batches of {choice.batch_size:,}"
                    logger.info("Training needs about %.1f GB, with %s.", needed / 1e9, plan)
                return choice
        least = min(map(self.bytes_for, self._options(training)))
        raise TrainingError(
            f"Training needs about {least / 1e9:.1f} GB and {free / 1e9:.1f} GB is free; "
            f"{self._remedy(training, free)}."
        )

    def _options(self, training: BackboneTrainerConfig) -> Iterator[BackboneTrainerConfig]:
        """What the settings leave open, the fastest first: full passes, then blocks."""
        for execution in ("full", "sampled"):
            if training.execution not in ("auto", execution):
                continue
            is_last = execution == "sampled" or training.execution == "full"
            smallest = SMALLEST_BATCH if is_last else len(self.data.pairs) / _MOST_FULL_PASSES
            batch = (
                training.sized_for(self.data, is_sequential(self.config)).batch_size
                or SMALLEST_BATCH
            )
            while True:
                yield training.model_copy(update={"execution": execution, "batch_size": batch})
                if training.batch_size or (batch := batch // 2) < max(smallest, SMALLEST_BATCH):
                    break

    def _remedy(self, training: BackboneTrainerConfig, free: float) -> str:
        def fitting(footprint: Footprint) -> BackboneTrainerConfig | None:
            can_sample = not getattr(self.model, "why_not_sampled", None)
            freed = {"batch_size": None, "execution": "auto" if can_sample else "full"}
            options = footprint._options(training.model_copy(update=freed))
            return next((o for o in options if footprint.bytes_for(o) <= free), None)

        dim = self.config.dim
        while dim >= 8:
            if found := fitting(replace(self, config=self.config.model_copy(update={"dim": dim}))):
                changes = {"dim": dim} if dim < self.config.dim else {}
                changes |= found.model_dump(include={"execution"})
                changes["batch_size"] = found.batch_size or SMALLEST_BATCH
                between = spelled(python=", ", shell=" ")
                return f"it would fit with {between.join(starmap(setting, changes.items()))}"
            dim //= 2
        return f"{_keep_fewer()}, or use {option('backbone', 'itemknn')}"


def free_memory() -> float:
    """This process's share, in bytes. All processes agree on it."""
    return distributed.broadcast_value(available_memory()) / distributed.local_world_size()


def check_room(model: TrainedModel, free: float) -> None:
    """For a pairwise model, whose steps are small beside the copies of its weights."""
    table = model.embeddings.nbytes
    others = sum(weight.nbytes for weight in model.parameters()) - table
    pairs = len(model.data.pairs) * _BYTES_PER_EDGE
    needed = _with_slack(_TABLES * table + _RELATION_TABLES * others + pairs)
    if needed > free:
        raise TrainingError(
            f"Training needs about {needed / 1e9:.1f} GB and {free / 1e9:.1f} GB is free; lower "
            f"{setting('dim', 'N')}, or {_keep_fewer()}."
        )


def _keep_fewer() -> str:
    how = spelled(python="build_ckg(core=N)", shell="build-ckg --core")
    return f"keep fewer users and items with {how}"


def _with_slack(needed: float) -> float:
    return needed + min(_SLACK * needed, _MOST_SLACK)
