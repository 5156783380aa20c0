"""How the training loops tell callbacks about each epoch, round and trial."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import torch

Kind = Literal["epoch", "round", "trial"]


@dataclass(frozen=True)
class Step:
    """A finished epoch, round of DPAO or trial, as a callback receives it.

    Attributes:
        phase: The part of the training, such as ``fit`` or ``refit``. Under ``auto`` it names the
            model and the trial, as in ``kgin-0``.
        number: Counts from 1 within the phase.
        metrics: The losses and rewards by name, and the validation score as ``valid``.
        settings: For a trial, the values that it tried.
        model: For an epoch or a round, the module that is being trained.

    >>> Step("fit", 1, {"valid": 0.25}).metrics["valid"]
    0.25
    """

    phase: str
    number: int
    metrics: Mapping[str, float]
    settings: Mapping[str, Any] = field(default_factory=dict)
    model: torch.nn.Module | None = None


@dataclass(frozen=True)
class Reporter:
    """Passes the steps of one phase to ``listener``. Without one, it does nothing."""

    listener: Callable[[Kind, Step], None] | None = None
    phases: tuple[str, ...] = ()
    _trials: Counter[tuple[str, ...]] = field(default_factory=Counter)

    def within(self, phase: str) -> Self:
        return replace(self, phases=(*self.phases, phase))

    def row(self, kind: Kind, row: Mapping[str, float], model: torch.nn.Module) -> None:
        """Report a row of a loop's history, which has its number under the key ``kind``."""
        metrics = {name: value for name, value in row.items() if name != kind}
        self._send(kind, Step(self._phase, int(row[kind]), metrics, model=model))

    def trial(self, settings: Mapping[str, Any], score: float) -> None:
        """Report the validation score of some settings."""
        self._trials[self.phases] += 1
        step = Step(self._phase, self._trials[self.phases], {"valid": score}, dict(settings))
        self._send("trial", step)

    @property
    def _phase(self) -> str:
        return "/".join(self.phases) or "fit"

    def _send(self, kind: Kind, step: Step) -> None:
        if self.listener:
            with torch.random.fork_rng([]):  # a callback's draws must not change the training
                self.listener(kind, step)
