"""The circumstances of a training, as against its settings."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch

from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.training.checkpoints import Checkpoints, State
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.reporter import Reporter


@dataclass(frozen=True)
class Job:
    device: torch.device
    deadline: Deadline = field(default_factory=lambda: Deadline.after(None))
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    watch: Callable[[int, float], None] | None = None  # is told each epoch's validation score
    reporter: Reporter = field(default_factory=Reporter)
    # Is handed each model that could be shipped before the end, with its ``Fitted``.
    offer: Callable[[Scorer, Any], None] = lambda scorer, fitted: None

    def share(self, share: float) -> Self:
        """The job with ``share`` of the time left."""
        return replace(self, deadline=self.deadline.share(share))

    def part(self, name: str, share: float = 1.0) -> Self:
        """The same, with checkpoints and a phase name of its own."""
        checkpoints, reporter = self.checkpoints.within(name), self.reporter.within(name)
        return replace(self.share(share), checkpoints=checkpoints, reporter=reporter)

    def once(self, name: str, compute: Callable[[], State]) -> State:
        """What ``compute`` returns, and the job's ``seconds`` by then. A resumed run recalls it.

        For whatever follows the clock or the free memory, and so might come out otherwise.
        """
        if state := self.checkpoints.load(name):
            self.deadline.catch_up(state.get("seconds", 0))
            return state
        found = compute() | {"seconds": self.deadline.elapsed}
        self.checkpoints.save(name, lambda: found, ended=True)
        return found
