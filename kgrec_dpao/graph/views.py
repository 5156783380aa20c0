"""What is derived from a graph once, and used at every step."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from torch import Tensor

from kgrec_dpao._dgl import dgl

View = TypeVar("View")


def derived_once(derive: Callable[..., View]) -> Callable[..., View]:
    """Keep ``derive(graph, *arguments)`` while the graph lives and neither it nor they change."""
    views: WeakKeyDictionary[dgl.DGLGraph, tuple[list[_Input], View]] = WeakKeyDictionary()

    @wraps(derive)
    def lookup(graph: dgl.DGLGraph, *arguments: Any) -> View:
        inputs = graph._graph, *arguments  # DGL replaces this index when the edges change
        if graph not in views or not all(map(_Input.matches, views[graph][0], inputs)):
            views[graph] = [*map(_Input, inputs)], derive(graph, *arguments)
        return views[graph][1]

    return lookup


class _Input:
    """An argument as it was when a view was derived from it."""

    def __init__(self, value: object) -> None:
        self._value, self._changes = value, _changes(value)

    def matches(self, other: object) -> bool:
        value = self._value
        if self._changes is None or self._changes != _changes(value):
            return False
        if value is other or not (isinstance(value, Tensor) and isinstance(other, Tensor)):
            return value is other
        return (value.dtype, value.device) == (other.dtype, other.device) and value.equal(other)


def _changes(value: object) -> int | None:
    """How often a tensor was changed in place; None in inference mode, where nobody counts."""
    if not isinstance(value, Tensor):
        return 0
    return None if value.is_inference() else value._version
