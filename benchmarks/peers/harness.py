"""What the peers' scripts share: the command line, the clocks and the result file.

Standard library only, because each script runs in its own peer's environment.
"""

import argparse
import json
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

Result = dict[str, Any]

CLOSED_FORM = ("Pop", "ItemKNN", "EASE")
WITHOUT_KG = (*CLOSED_FORM, "BPR", "FM", "NFM", "LINE", "NGCF", "DGCF", "LightGCN", "SGL")
WITH_KG = ("CKE", "CFKG", "RippleNet", "KGCN", "KGNNLS", "MKR", "KTUP", "KGAT", "KGIN")
MODEL_NAMES = {name.lower(): name for name in WITHOUT_KG + WITH_KG}  # ours to RecBole's
PARTS = ("train", "valid", "test")


@dataclass(frozen=True)
class Options:
    split: Path
    model: str
    threads: int
    seed: int
    out: Path
    batch_size: int | None
    layers: int | None
    time_steps: float | None
    converge: float | None

    @classmethod
    def parse(cls, description: str | None) -> "Options":
        def path(text: str) -> Path:
            return Path(text).resolve()

        parser = argparse.ArgumentParser(description=description)
        add = parser.add_argument
        add("--split", type=path, required=True, help="{train,valid,test,kg}.tsv and counts.json")
        add("--model", choices=MODEL_NAMES, required=True)
        add("--threads", type=_positive, default=2)
        add("--seed", type=int, default=0)
        add("--out", type=path, required=True, help="the JSON file to write")
        add("--batch-size", type=_positive, help="default: the peer's")
        add("--layers", type=_positive, help="default: the peer's")
        mode = parser.add_mutually_exclusive_group(required=True).add_argument
        mode("--time-steps", type=float, metavar="SECONDS", help="time steps for about this long")
        mode("--converge", type=float, metavar="MAX_SECONDS", help="train until early stopping")
        return cls(**vars(parser.parse_args()))

    def counts(self) -> dict[str, int]:
        return json.loads((self.split / "counts.json").read_text())


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def kgat_widths(layers: int) -> list[int]:
    """The KGAT paper's 64, 32, 16; each peer's documented widths are a prefix of these."""
    return [max(64 >> hop, 16) for hop in range(layers)]


def check_count(what: str, loaded: int, expected: int) -> None:
    """Refuse to measure a peer that has filtered the split."""
    if loaded != expected:
        raise ValueError(f"the peer loaded {loaded} {what}, but the split has {expected}")


class Stopwatch:
    """Adds up the time spent inside `running()`, a context manager and a decorator."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.laps = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        start = perf_counter()
        yield
        self.seconds += perf_counter() - start
        self.laps += 1

    @property
    def mean(self) -> float:
        return self.seconds / max(self.laps, 1)


class StepClock:
    """Times consecutive training steps, after one for warm-up, for about `budget` seconds."""

    def __init__(
        self, budget: float, steps_per_epoch: int, now: Callable[[], float] = perf_counter
    ) -> None:
        self.budget = budget
        self.steps_per_epoch = steps_per_epoch
        self.steps = 0
        self.seconds = 0.0
        self._now = now
        self._start: float | None = None

    def tick(self) -> bool:
        """Mark the end of a step, and say whether enough have been timed."""
        if self._start is None:
            self._start = self._now()
            return False
        self.steps += 1
        self.seconds = self._now() - self._start
        # Past one epoch, stop only on whole ones, so that the short last batch gets its true share.
        balanced = self.steps < self.steps_per_epoch or self.steps % self.steps_per_epoch == 0
        return self.steps >= 2 and self.seconds >= self.budget and balanced

    @property
    def seconds_per_epoch(self) -> float:
        return self.seconds / self.steps * self.steps_per_epoch


def epoch_estimate(phases: dict[str, StepClock], attention_seconds: float | None) -> Result:
    """Extrapolate an epoch from its timed phases and KGAT's attention refresh, if any."""
    seconds = {name: clock.seconds_per_epoch for name, clock in phases.items()}
    if attention_seconds is not None:
        seconds["attention"] = attention_seconds
    clocks = phases.values()
    return {
        "seconds_per_epoch": sum(seconds.values()),
        "phase_seconds": seconds,
        "steps_timed": sum(clock.steps for clock in clocks),
        "steps_per_epoch": sum(clock.steps_per_epoch for clock in clocks),
        "extrapolated": any(clock.steps < clock.steps_per_epoch for clock in clocks),
    }


class LearningCurve:
    """Validation scores against the time spent training and validating, and nothing else."""

    def __init__(self, max_seconds: float) -> None:
        self.max_seconds = max_seconds
        self.training = Stopwatch()
        self.validation = Stopwatch()
        self.history: list[Result] = []

    @property
    def seconds(self) -> float:
        return self.training.seconds + self.validation.seconds

    @property
    def out_of_time(self) -> bool:
        return self.seconds >= self.max_seconds

    @property
    def best(self) -> Result:
        """The first epoch that reached the highest score."""
        return max(self.history, key=lambda row: row["valid_ndcg@10"])

    def record(self, ndcg: float) -> None:
        epoch = len(self.history) + 1
        self.history.append({"epoch": epoch, "seconds": self.seconds, "valid_ndcg@10": ndcg})

    def summary(self, steps_per_epoch: int, converged: bool, test: dict[str, float]) -> Result:
        epochs = len(self.history)
        return {
            "seconds_per_epoch": self.training.seconds / epochs,
            "seconds_per_validation": self.validation.seconds / epochs,
            "steps_timed": steps_per_epoch * epochs,
            "steps_per_epoch": steps_per_epoch,
            "extrapolated": False,
            "history": self.history,
            "best_valid_ndcg@10": self.best["valid_ndcg@10"],
            "seconds_to_best": self.best["seconds"],
            "converged": converged,
            "test": test,
        }


def write_result(
    peer: str, options: Options, settings: Result, setup: Stopwatch, measured: Result
) -> None:
    result = {
        "peer": peer,
        "version": version(peer),
        "torch": version("torch"),
        "model": options.model,
        "threads": options.threads,
        "seed": options.seed,
        "settings": settings,
        "setup_seconds": setup.seconds,
        "peak_mb": _peak_mb(),
        **measured,
    }
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(json.dumps(result, indent=2) + "\n")


def _peak_mb() -> float:
    """This process's peak resident memory, in MiB."""
    if sys.platform == "linux":  # where ru_maxrss starts from the parent process's size
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # macOS counts bytes
