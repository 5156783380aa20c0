"""What the loops of an unfinished run have reached, kept so that it can go on exactly.

A resumed run starts again from its seed. Each loop then finds its own state here and picks up
there, or ends at once if it had ended.
"""

import json
import math
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao import distributed
from kgrec_dpao.errors import DataError
from kgrec_dpao.storage import FileList, json_array, read_arrays, staged, write_arrays
from kgrec_dpao.storage.renames import current_settings, current_weights
from kgrec_dpao.training import clock

State = dict[str, Any]  # JSON values and tensors, in dictionaries and lists
_FORMAT = 2  # the first had no number
_WORK_PER_WRITE = 20  # so that writing takes at most a twentieth of the time


class Checkpoints:
    """A file per loop in ``folder``; without a folder, nothing is kept.

    Each file is entered in ``files`` before it is written. Without that list, they are only read.
    """

    def __init__(self, folder: Path | None = None, files: FileList | None = None) -> None:
        self._folder, self._files = folder, files
        self._next_write = -math.inf

    def within(self, name: str) -> "Checkpoints":
        """Those of one part of a run, whose loops may have the names of another part's."""
        return Checkpoints(self._folder and self._folder / name, self._files)

    def load(self, loop: str) -> State | None:
        """The loop's state, if it has one. The random state becomes what it was then."""
        if self._folder is None:
            return None
        path = self._folder / f"{loop}.npz"
        if not distributed.broadcast_value(path.exists()):
            return None
        try:
            state = _unpack(read_arrays(path))
            torch.set_rng_state(state["random"])
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise DataError(
                f"The checkpoint {path} is damaged ({error}); delete it to redo that phase."
            ) from error
        if state["cuda_random"]:
            torch.cuda.set_rng_state_all(state["cuda_random"])
        return state

    def save(self, loop: str, state: Callable[[], State], ended: bool) -> None:
        """Keep the state of a loop that has ``ended``, and else only now and then."""
        started = clock.now()
        if not (self._folder and self._files) or (started < self._next_write and not ended):
            return
        on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        whole = state() | {"ended": ended, "random": torch.get_rng_state(), "cuda_random": on_gpus}
        with staged(self._files.claim(self._folder / f"{loop}.npz")) as draft:
            write_arrays(draft, _pack(whole))
        self._next_write = clock.now() + _WORK_PER_WRITE * (clock.now() - started)


def _pack(state: State) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Tensor | np.generic) -> object:
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := str(len(arrays))] = value.numpy(force=True)
        return {"$tensor": name}

    return {"json": json_array(state | {"format": _FORMAT}, set_aside)} | arrays


def _unpack(arrays: Mapping[str, np.ndarray]) -> State:
    def restored(value: dict[str, Any]) -> Any:
        return torch.from_numpy(arrays[value["$tensor"]]) if "$tensor" in value else value

    state = json.loads(arrays["json"].tobytes(), object_hook=restored)
    return state if "format" in state else _migrated(state)


def _migrated(state: State) -> State:
    nested = {key: _migrated(x) for key, x in state.items() if isinstance(x, dict)}
    if "training" in nested:
        nested["training"] = current_settings(nested["training"])
    return current_weights(state | nested)


def optimiser_state(optimiser: torch.optim.Optimizer) -> list[Any]:
    """As pairs, because JSON would turn the parameters' numbers into text."""
    return list(optimiser.state_dict()["state"].items())


def restore_optimiser(optimiser: torch.optim.Optimizer, state: list[Any]) -> None:
    optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})
