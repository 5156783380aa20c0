"""Small BPR steps on a GPU, which would mostly wait for Python to launch their kernels.

A step over the whole graph has the same shapes for every batch. So its kernels are recorded once,
as a CUDA graph, and replayed.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import Layers
from kgrec_dpao.training.config import BackboneTrainerConfig
from kgrec_dpao.training.steps import BackboneTrainer
from kgrec_dpao.training.trainer import Terms

_MOST_EDGES = 10_000_000  # with more, the kernels take far longer than launching them
Gradients = tuple[list[str], Tensor, list[Tensor | None]]  # terms' names and values; by weight


def suits_replay(model: LayeredBackbone, config: BackboneTrainerConfig) -> bool:
    # A subclass does not inherit the promise, since it may do anything in Python.
    return (
        vars(type(model)).get("is_replayable", False)
        and model.embeddings.is_cuda
        and (config.loss, config.execution) == ("bpr", "full")
        and model.graph.num_edges() <= _MOST_EDGES
        and distributed.world_size() == 1
    )


class ReplayingTrainer(BackboneTrainer):
    """Takes the steps of ``BackboneTrainer``, without ever waiting for the device."""

    def __init__(self, model: LayeredBackbone, config: BackboneTrainerConfig) -> None:
        super().__init__(model, config)
        self._depths, self._hops = torch.empty(0), 0
        self._edge_weights: list[Tensor] = []
        self._recordings: dict[tuple[int, int], Callable[[Tensor, Tensor], Gradients]] = {}

    def step(self, batch: Tensor, depths: Tensor) -> Terms:
        if depths is not self._depths:
            self._depths, self._hops = depths, int(depths.max())
        edge_weights = list(self.model.edge_weights().values())
        if [*map(id, edge_weights)] != [*map(id, self._edge_weights)]:  # a refresh replaced them
            self._edge_weights, self._recordings = edge_weights, {}
        if (shapes := (len(batch), self._hops)) not in self._recordings:
            self._recordings[shapes] = _recorded(self._gradients, batch.to(depths), depths)
        names, values, gradients = self._recordings[shapes](batch, depths)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient
        self._update_weights()
        return dict(zip(names, values.clone(), strict=True))

    def _gradients(self, batch: Tensor, depths: Tensor) -> Gradients:
        terms = self.losses(batch, depths) | self.model.penalties()
        values = torch.stack([*terms.values()])
        found = torch.autograd.grad(values.sum(), self._weights, allow_unused=True)
        return list(terms), values.detach(), [x if x is None else x.contiguous() for x in found]

    def _read(self, nodes: Tensor, depths: Tensor) -> tuple[Layers, Tensor, Tensor]:
        model = self.model.train()
        graph, layers = model.graph_for_step(model.graph), [model.layer_zero()]
        for hop in range(self._hops):
            layers.append(model.propagate(hop, graph, layers[-1]))
        return [layer[: len(depths)] for layer in layers], depths, nodes


def _recorded(function: Callable[..., Gradients], *examples: Tensor) -> Callable[..., Gradients]:
    """``function``, for tensors like ``examples``. Each call overwrites the last one's results."""
    device, inputs = examples[0].device, [example.clone() for example in examples]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.random.fork_rng([device]), torch.cuda.stream(stream):
        function(*inputs)  # what is built on first use cannot be recorded
    with torch.cuda.graph(graph, stream=stream):
        results = function(*inputs)

    def replay(*values: Tensor) -> Gradients:
        for own, value in zip(inputs, values, strict=True):
            own.copy_(value)
        graph.replay()
        return results

    return replay
