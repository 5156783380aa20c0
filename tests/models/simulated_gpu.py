"""Train models on a simulated GPU, for ``test_devices``. It is a process of its own, since torch
cannot forget a device.

The device computes on the CPU, and refuses what CUDA refuses: operands on two devices, and giving
its memory to NumPy or DGL. So it tests where each tensor is, but not CUDA's kernels.
"""

import json
import sys
import traceback

import numpy as np
import pandas as pd
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
GPU, CPU, aten = torch.device("simulated", 0), torch.device("cpu"), torch.ops.aten
COPIES = {aten._to_copy, aten.copy_, aten.to}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class OnGPU(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, memory):
        own = torch.Tensor._make_wrapper_subclass(
            cls,
            memory.shape,
            memory.stride(),
            memory.storage_offset(),
            dtype=memory.dtype,
            device=GPU,
        )
        own.memory = memory
        return own

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})

    def __repr__(self):
        return f"OnGPU({self.memory})"

    def __tensor_flatten__(self):  # with which Module.to swaps a parameter whole
        return ["memory"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnGPU(inner["memory"])

    @property
    def data(self):
        return OnGPU(self.memory)

    @data.setter
    def data(self, other):
        self.memory = other.memory

    def tolist(self):
        return self.memory.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert a GPU tensor to numpy")
        return self.memory.numpy().copy()


def run(op, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    target = torch.device(kwargs["device"]) if kwargs.get("device") else None
    on_gpu = {id(x.memory): x for x in tensors if isinstance(x, OnGPU)}
    if not on_gpu and (target is None or target.type != GPU.type):
        return op(*args, **kwargs)
    if on_gpu and op.overloadpacket not in COPIES:
        # CUDA takes numbers from the CPU, and indices into a GPU tensor.
        operands = [args[0], *args[2:3]] if op.overloadpacket in INDEXING else tensors
        on_cpu = [x for x in operands if not isinstance(x, OnGPU) and x.dim() and x.numel()]
        if on_cpu:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    plain = tree_map_only(OnGPU, lambda x: x.memory, (args, kwargs))
    result = op(*plain[0], **plain[1] | ({"device": CPU} if target else {}))
    if target == CPU or (op.overloadpacket is aten.copy_ and not isinstance(args[0], OnGPU)):
        return result

    def placed(x):
        if not isinstance(x, torch.Tensor):
            return x
        return on_gpu[id(x)] if id(x) in on_gpu and op._schema.is_mutable else OnGPU(x)

    return tree_map(placed, result)


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})


class FromPython(TorchFunctionMode):
    """These functions go round the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnGPU):
            return args[0].memory.new_tensor(*args[1:], **kwargs).to(GPU)
        is_new = function in (torch.tensor, torch.as_tensor) and not torch.is_tensor(args[0])
        if is_new and kwargs.get("device") == GPU:
            return function(*args, **kwargs | {"device": CPU}).to(GPU)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(x) if isinstance(x, list | np.ndarray) else x for x in index)
            args = args[0], index, *args[2:]
            if len(args) == 3 and isinstance(args[0], OnGPU) and not torch.is_tensor(args[2]):
                args = *args[:2], torch.tensor(args[2], dtype=args[0].dtype).to(GPU)
        return function(*args, **kwargs)


def largest_difference(name, settings):
    """Between the scores of a run on the CPU and of one on the GPU, from the same seed."""
    import kgrec_dpao as kg
    from kgrec_dpao.runs import train
    from kgrec_dpao.testing.graphs import two_tastes
    from tests.support import TRAINED, drifting_log

    ckg = two_tastes()
    if settings.get("sequential") or name == "sasrec":
        items = pd.DataFrame({"item": [f"item-{n}" for n in range(40)], "shelf": [*"abcd" * 10]})
        ckg = kg.build_ckg(drifting_log(20, per_user=12), items=items)
    users = np.arange(len(ckg.users))
    settings = ({"epochs": 1, "dim": 16} if name in TRAINED else {}) | settings
    train.find_device = lambda name: GPU if name == "cuda" else CPU
    expected = kg.train(ckg, name, **settings).scorer.score(users)
    with Factories(), FromPython(), torch.autograd.set_multithreading_enabled(False):
        found = kg.train(ckg, name, device="cuda", **settings).scorer.score(users)
    return float(np.abs(found - expected).max() / np.abs(expected).max())


if __name__ == "__main__":
    results = []
    for case in json.loads(sys.argv[1]):
        try:
            results.append(largest_difference(*case))
        except Exception:
            results.append(traceback.format_exc())
    print(json.dumps(results))
