"""The choice between DGL's kernels and the fused forms of the same sums."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, get_args

from torch import Tensor

Kernels = Literal["dgl", "fused"]

_chosen: ContextVar[Kernels] = ContextVar("kernels", default="dgl")


@contextmanager
def use_kernels(kernels: Kernels) -> Iterator[None]:
    """Choose how layers sum their messages inside a ``with`` block. Both ways give one result.

    ``dgl``, the default, runs the layers' message functions on DGL's kernels. ``fused`` computes a
    weighted sum over edges as one sparse product in torch. On a CPU that is much faster for layers
    with a weight per edge, such as ``KGATConv``. Training follows its ``kernels`` setting.

    >>> import torch
    >>> from kgrec_dpao.nn import LightConv
    >>> import dgl
    >>> with use_kernels("fused"):
    ...     LightConv()(dgl.graph(([0], [1])), torch.ones(2, 1))
    tensor([[0.],
            [1.]])
    """
    if kernels not in get_args(Kernels):
        raise ValueError(f"kernels must be dgl or fused, got {kernels!r}")
    token = _chosen.set(kernels)
    try:
        yield
    finally:
        _chosen.reset(token)


def is_fused(feat: Tensor) -> bool:
    """Whether a sum over ``feat`` takes the fused form. DGL's GPU kernels need none."""
    return _chosen.get() == "fused" and feat.device.type == "cpu"
