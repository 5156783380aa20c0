"""Graphs for a GPU that DGL has no kernels for, as PyPI's DGL has none for any.

DGL keeps the structure in the host's memory, and samples from it there. A copy of the edges and all
data live on the device, where DGL's built-in message and reduce functions run on torch's kernels.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.caller import option
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.row_sums import RowSums

_OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": lambda left, right: (left * right).sum(-1, keepdim=True),
}


@cache
def dgl_runs_on(device: torch.device) -> bool:
    """Whether the installed DGL can hold a graph on ``device``."""
    try:
        return device.type in ("cpu", "cuda") and dgl.graph(([0], [0])).to(device) is not None
    except dgl.DGLError:
        return False


def graph_to(graph: dgl.DGLGraph, device: torch.device) -> dgl.DGLGraph:
    """``graph.to(device)``, which for a flat graph or its block works with any build of DGL."""
    if graph.device == device:
        return graph
    if len(graph.canonical_etypes) > 1:
        return graph.to(device)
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
    _edges: "_Edges"

    @classmethod
    def around(cls, graph: dgl.DGLGraph, device: torch.device) -> "HostGraph":
        names = (graph.srctypes, graph.dsttypes) if graph.is_unibipartite else graph.ntypes
        own = cls(graph._graph, names, graph.etypes)
        own.host = type(graph)(graph._graph, names, graph.etypes)
        own._device, own._edges = device, _Edges(own.host, device)
        return own

    @property
    def device(self) -> torch.device:
        return self._device

    def to(self, device: torch.device | str, **_: Any) -> dgl.DGLGraph:
        return graph_to(self, torch.empty(0, device=device).device)

    def all_edges(self) -> tuple[Tensor, ...]:
        """What ``edges()`` returns."""
        return self._edges.ends

    def in_degrees(self) -> Tensor:
        return self._edges.by_destination.sums.offsets.diff()

    def out_degrees(self) -> Tensor:
        return self._edges.by_source.sums.offsets.diff()

    def apply_edges(self, func: Any) -> None:
        messages = self._messages(_built_in(func))
        self.edata[func.out_field] = messages

    def update_all(self, message_func: Any, reduce_func: Any) -> None:
        message, reducer = _built_in(message_func), _built_in(reduce_func).name
        if reducer in ("max", "min"):
            result = self._extremes(self._messages(message), "a" + reducer)
        else:
            result = self._sums(message)
        if reducer == "mean":
            result = result / self.in_degrees().clamp(min=1).view(-1, *[1] * (result.dim() - 1))
        self.dstdata[reduce_func.out_field] = result

    def edge_softmax(self, logits: Tensor) -> Tensor:
        dst = self.edges()[1]
        weights = (logits - self._extremes(logits.detach(), "amax").index_select(0, dst)).exp()
        return weights / _MessageSum.apply(weights, self._edges).index_select(0, dst)

    def _extremes(self, messages: Tensor, reducer: str) -> Tensor:
        """Over each node's in-edges, with zeros where there are none."""
        rows = self.edges()[1].long().view(-1, *[1] * (messages.dim() - 1)).expand_as(messages)
        zeros = messages.new_zeros(self.num_dst_nodes(), *messages.shape[1:])
        return zeros.scatter_reduce(0, rows, messages, reducer, include_self=False)

    def _sums(self, message: Any) -> Tensor:
        """The usual sums of source rows need no message for each edge."""
        if message.name == "copy_u" and (x := self.srcdata[message.in_field]).dim() == 2:
            return _SourceSum.apply(x, None, self._edges)
        if message.name == "u_mul_e":
            x, weights = self.srcdata[message.lhs_field], self.edata[message.rhs_field]
            if x.dim() == 2 and weights.shape[1:] in ((), (1,)):
                return _SourceSum.apply(x, weights.flatten(), self._edges)
        return _MessageSum.apply(self._messages(message), self._edges)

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


class _Grouped(NamedTuple):
    """Edges in the ``order`` of one of their ends."""

    sums: RowSums  # over the other ends
    order: Tensor

    def sum(self, x: Tensor, weights: Tensor | None) -> Tensor:
        return self.sums(x, None if weights is None else weights.index_select(0, self.order))


class _Edges:
    """A graph's structure on the device. Each form is made when it is first needed."""

    def __init__(self, host: dgl.DGLGraph, device: torch.device) -> None:
        self._host, self._device = host, device

    @cached_property
    def ends(self) -> tuple[Tensor, ...]:
        with torch.inference_mode(False):  # a later gradient may need them
            return tuple(end.to(self._device) for end in self._host.edges())

    @cached_property
    def by_source(self) -> _Grouped:
        return self._grouped(self.ends[0], self.ends[1], self._host.num_src_nodes())

    @cached_property
    def by_destination(self) -> _Grouped:
        return self._grouped(self.ends[1], self.ends[0], self._host.num_dst_nodes())

    @cached_property
    def message_sums(self) -> RowSums:
        return RowSums(self.by_destination.sums.offsets, self.by_destination.order)

    @staticmethod
    def _grouped(own: Tensor, others: Tensor, n_nodes: int) -> _Grouped:
        ascending, order = own.sort(stable=True)
        nodes = torch.arange(n_nodes + 1, dtype=own.dtype, device=own.device)
        sums = RowSums(torch.searchsorted(ascending, nodes), others.index_select(0, order))
        return _Grouped(sums, order.to(own.dtype))


class _SourceSum(torch.autograd.Function):
    """``u_mul_e`` with ``sum``. Its gradient is the same sum along the reversed edges."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor | None, edges: _Edges) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weights)
        return edges.by_destination.sum(x, weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (x, weights), (src, dst) = ctx.saved_tensors, ctx.edges.ends
        dots = None if x is None else x.index_select(0, src).mul_(grad.index_select(0, dst)).sum(1)
        return ctx.edges.by_source.sum(grad, weights), dots, None


class _MessageSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, messages: Tensor, edges: _Edges) -> Tensor:
        ctx.dst, sums = edges.ends[1], edges.message_sums(messages[..., None].flatten(1))
        return sums.reshape(len(sums), *messages.shape[1:]).clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.index_select(0, ctx.dst), None


class _HostBlock(HostGraph):
    is_block = True


def _built_in(function: Any) -> Any:
    if not isinstance(function, dgl.function.BuiltinFunction):
        raise UsageError(
            "With PyPI's DGL, a GPU runs only the message and reduce functions of dgl.function; "
            f"use those, DGL's own CUDA build, or {option('device', 'cpu')}."
        )
    return function
