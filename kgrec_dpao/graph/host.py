"""Graphs for a GPU that DGL has no kernels for, as PyPI's DGL has none for any.

The structure stays in the host's memory, where DGL samples from it. Node and edge data live on the
device, and DGL's built-in message and reduce functions run there on torch's kernels.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.caller import option
from kgrec_dpao.errors import UsageError

_OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": lambda left, right: (left * right).sum(-1, keepdim=True),
}
_REDUCERS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}


@cache
def dgl_runs_on(device: torch.device) -> bool:
    """Whether the installed DGL can hold a graph on ``device``."""
    try:
        return device.type in ("cpu", "cuda") and dgl.graph(([0], [0])).to(device) is not None
    except dgl.DGLError:
        return False


def graph_to(graph: dgl.DGLGraph, device: torch.device) -> dgl.DGLGraph:
    """``graph.to(device)`` for a flat graph or its block, with any build of DGL."""
    if graph.device == device:
        return graph
    host = graph.host if isinstance(graph, HostGraph) else graph
    if dgl_runs_on(device):
        moved = host.to(device).local_var()
    else:
        moved = (_HostBlock if graph.is_block else HostGraph).around(host, device)
    for view in ("srcdata", "dstdata", "edata"):
        getattr(moved, view).update({k: x.to(device) for k, x in getattr(graph, view).items()})
    return moved


class HostGraph(dgl.DGLGraph):
    """A flat graph whose structure is on the CPU, and whose data and results are on ``device``."""

    host: dgl.DGLGraph  # the structure, without data
    _device: torch.device
    _copies: dict[str, tuple[Tensor, ...]]  # of the structure, on the device

    @classmethod
    def around(cls, graph: dgl.DGLGraph, device: torch.device) -> "HostGraph":
        names = (graph.srctypes, graph.dsttypes) if graph.is_unibipartite else graph.ntypes
        own = cls(graph._graph, names, graph.etypes)
        own.host = type(graph)(graph._graph, names, graph.etypes)
        own._device, own._copies = device, {}
        return own

    @property
    def device(self) -> torch.device:
        return self._device

    def to(self, device: torch.device | str, **_: Any) -> dgl.DGLGraph:
        return graph_to(self, torch.empty(0, device=device).device)

    def all_edges(self) -> tuple[Tensor, ...]:
        """What ``edges()`` returns."""
        return self._on_device("edges", self.host.edges)

    def in_degrees(self) -> Tensor:
        return self._on_device("in_degrees", lambda: [self.host.in_degrees()])[0]

    def out_degrees(self) -> Tensor:
        return self._on_device("out_degrees", lambda: [self.host.out_degrees()])[0]

    def apply_edges(self, func: Any) -> None:
        messages = self._messages(_built_in(func))
        self.edata[func.out_field] = messages

    def update_all(self, message_func: Any, reduce_func: Any) -> None:
        message, reducer = _built_in(message_func), _REDUCERS[_built_in(reduce_func).name]
        result = self._bag_sums(message) if reducer in ("sum", "mean") else None
        if result is None:
            result = self.reduce(self._messages(message), reducer)
        elif reducer == "mean":
            result = result / self.in_degrees().clamp(min=1)[:, None]
        self.dstdata[reduce_func.out_field] = result

    def reduce(self, messages: Tensor, reducer: str) -> Tensor:
        """Over each node's in-edges, with zeros where there are none."""
        rows = self.edges()[1].long().view(-1, *[1] * (messages.dim() - 1)).expand_as(messages)
        zeros = messages.new_zeros(self.num_dst_nodes(), *messages.shape[1:])
        return zeros.scatter_reduce(0, rows, messages, reducer, include_self=False)

    def edge_softmax(self, logits: Tensor) -> Tensor:
        dst = self.edges()[1]
        weights = (logits - self.reduce(logits.detach(), "amax").index_select(0, dst)).exp()
        return weights / self.reduce(weights, "sum").index_select(0, dst)

    def _bag_sums(self, message: Any) -> Tensor | None:
        """The usual sums of source rows, without a message for each edge. None for the others."""
        if message.name == "copy_u":
            x, weights = self.srcdata[message.in_field], None
        elif message.name == "u_mul_e":
            x, weights = self.srcdata[message.lhs_field], self.edata[message.rhs_field]
        else:
            return None
        if x.dim() != 2 or not self.num_edges():
            return None
        offsets, sources, edges = self._on_device("csc", lambda: self.host.adj_tensors("csc"))
        if weights is not None:
            if weights.numel() != self.num_edges():
                return None
            # DGL leaves the edge ids out when they are already in order.
            weights = weights.flatten().index_select(0, edges) if len(edges) else weights.flatten()
        return F.embedding_bag(
            sources, x, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    def _messages(self, message: Any) -> Tensor:
        first, second, *third = message.name.split("_")  # copy_u, or u_mul_e
        if first == "copy":
            return self._per_edge(second, message.in_field)
        left = self._per_edge(first, message.lhs_field)
        right = self._per_edge(third[0], message.rhs_field)
        while left.dim() != right.dim():  # DGL broadcasts from the axis after the edges'
            left, right = (
                (left[:, None], right) if left.dim() < right.dim() else (left, right[:, None])
            )
        return _OPERATORS[second](left, right)

    def _per_edge(self, owner: str, field: str) -> Tensor:
        if owner == "e":
            return self.edata[field]
        data, end = (self.srcdata, 0) if owner == "u" else (self.dstdata, 1)
        return data[field].index_select(0, self.edges()[end])

    def _on_device(self, name: str, compute: Any) -> tuple[Tensor, ...]:
        if name not in self._copies:
            self._copies[name] = tuple(tensor.to(self._device) for tensor in compute())
        return self._copies[name]


class _HostBlock(HostGraph):
    is_block = True


def _built_in(function: Any) -> Any:
    if not isinstance(function, dgl.function.BuiltinFunction):
        raise UsageError(
            "With PyPI's DGL, a GPU runs only the message and reduce functions of dgl.function; "
            f"use those, DGL's own CUDA build, or {option('device', 'cpu')}."
        )
    return function
