"""Memoisation of what layers derive from a graph's structure, such as its edges by relation."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl

Result = TypeVar("Result")


def per_graph(derive: Callable[..., Result]) -> Callable[..., Result]:
    """Keep the last ``derive(graph, *arguments)`` of each graph for as long as the graph lives.

    The result is reused only if the edges are the same and the arguments are equal. Tensors are
    compared by content with a private copy, so no way of changing one can leave it stale.
    ``derive`` must read no node or edge data, and its result must not refer to the graph.
    """
    kept: dict[int, tuple[list[Any], Result]] = {}

    @wraps(derive)
    def lookup(graph: dgl.DGLGraph, *arguments: Any) -> Result:
        structure = graph._graph  # immutable: DGL replaces it when edges are added or removed
        # Tensors made in inference mode cannot take part in a later gradient.
        key, inputs = id(structure), [torch.is_inference_mode_enabled(), graph.device, *arguments]
        entry = kept.get(key)
        if entry is None or not all(map(_equal, entry[0], inputs)):
            result = derive(graph, *arguments)
            if entry is None:
                weakref.finalize(structure, kept.pop, key, None)
            copies = [x.detach().clone() if isinstance(x, Tensor) else x for x in inputs]
            entry = kept[key] = copies, result
        return entry[1]

    return lookup


def _equal(kept: object, given: object) -> bool:
    if isinstance(kept, Tensor) and isinstance(given, Tensor):
        return (kept.dtype, kept.device) == (given.dtype, given.device) and kept.equal(given)
    return type(kept) is type(given) and kept == given
