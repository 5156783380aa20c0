"""The arms of an experiment, and which of them a user is in."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from kgrec_dpao.caller import option
from kgrec_dpao.errors import UsageError

CONTROL = "control"
_ARM = re.compile(r"([A-Za-z0-9_.-]{1,40})=(.+):(\d*\.?\d+)(%?)")
_ROUNDING = 1e-9


class Arm(NamedTuple):
    name: str
    run: Path
    share: float


class Split(NamedTuple):
    """The others are compared with the first arm.

    >>> split = Split.of(Path("runs/live"), ["new=runs/next:20%"])
    >>> split.name, split.arm_of("ann").name
    ('control=live:0.8,new=next:0.2', 'control')
    """

    arms: tuple[Arm, ...]

    @classmethod
    def of(cls, run: Path, texts: Sequence[str]) -> Self:
        """``run`` is the control, with the share that the others leave."""
        arms = []
        for text in texts:
            if not (found := _ARM.fullmatch(text)):
                raise UsageError(f"Write {text!r} as NAME=RUN:SHARE, such as new=runs/next:0.5.")
            arms.append(Arm(found[1], Path(found[2]), float(found[3]) / (100 if found[4] else 1)))
        rest = 1 - sum(arm.share for arm in arms)
        arms = [Arm(CONTROL, run, round(rest, 9))] * (rest > _ROUNDING) + arms
        if rest < -_ROUNDING or not all(0 < arm.share < 1 for arm in arms):
            raise UsageError(
                f"Each share of {option('arm')} is between 0 and 1, such as 0.25 or 25%, and "
                "together they are at most 1."
            )
        if len({arm.name for arm in arms}) < len(arms):
            raise UsageError(f"Give each arm a name of its own; any share left is {CONTROL}'s.")
        return cls(tuple(arms))

    @property
    def name(self) -> str:
        """The same on every host. Other arms, runs or shares are another experiment."""
        return ",".join(f"{arm.name}={arm.run.name}:{arm.share:g}" for arm in self.arms)

    def arm_of(self, user: str) -> Arm:
        """The arms' names salt the hash. So a share that grows keeps its users."""
        names = " ".join(arm.name for arm in self.arms)
        plain = re.sub(r"^(-?\d+)\.0$", r"\1", user)  # as ``positions_of`` reads it
        digest = hashlib.blake2b(f"{names}\n{plain}".encode(), digest_size=8).digest()
        left = int.from_bytes(digest) / 2**64
        for arm in self.arms:
            if (left := left - arm.share) < 0:
                return arm
        return self.arms[-1]
