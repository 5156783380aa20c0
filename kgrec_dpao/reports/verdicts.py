"""A study's answer in sentences, and the wording that all verdicts share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from kgrec_dpao.caller import option
from kgrec_dpao.evaluation.significance import FEWEST_USERS, Difference
from kgrec_dpao.printable import counted

VERDICT_VERSION = 3  # of the rules by which a study is judged
BEFORE_COMMAND = "To use it: "


@dataclass(frozen=True)
class Verdict:
    """One decision, how sure it is, and what else a reader should know.

    ``answer`` is the decision for programs: the model that a comparison chose, or whether the
    graph "helps". It is None where a study has no such short answer.

    >>> verdict = Verdict("Ship ease.", "It is ahead of every other model.", answer="ease")
    >>> print(verdict)
    Ship ease.
    It is ahead of every other model.
    """

    decision: str
    confidence: str = ""
    details: tuple[str, ...] = ()
    answer: str | None = None

    @classmethod
    def of(cls, results: Mapping[str, Any]) -> Self:
        """The verdict in a study's results."""
        decision, *others = results["verdict"]
        return cls(decision, "".join(others[:1]), tuple(others[1:]), results.get("answer"))

    @property
    def lines(self) -> list[str]:
        return [line for line in (self.decision, self.confidence, *self.details) if line]

    def record(self) -> dict[str, Any]:
        """Its entries in a study's results."""
        return {"answer": self.answer, "verdict": self.lines}

    def __str__(self) -> str:
        return "\n".join(self.lines)


def listed(names: Iterable[str]) -> str:
    """Such as "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def value_text(value: Any) -> str:
    """A setting's value as ``train`` takes it, to three significant digits."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else str(value)


def settings_text(settings: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}={value_text(value)}" for key, value in settings.items() if value is not None
    )


def sample_size(*gaps: Difference) -> str:
    """Such as "943 users and 3 seeds"."""
    users, seeds = max(gap.users for gap in gaps), max(gap.seeds for gap in gaps)
    return f"{counted(users, 'user')} and {counted(seeds, 'seed')}"


def telling_margin(gap: Mapping[str, Any]) -> float | None:
    """None where a few seeds give an interval wider than either score, which says nothing."""
    is_vacuous = (gap["margin"] or 0) > gap.get("base", 1) + max(gap["mean"], 0)
    return None if is_vacuous else gap["margin"]


def interval(gap: Difference) -> str:
    """Such as "+0.0040 ± 0.0021, +1.2%"."""
    width = telling_margin(vars(gap))
    margin = "" if width is None else f" ± {width:.4f}"
    relative = "" if gap.relative is None else f", {gap.relative:+.1%}"
    return f"{gap.mean:+.4f}{margin}{relative}"


def finding(gap: Difference) -> str:
    """Such as "no difference (+0.0001 ± 0.0004, +0.1%; 9,000 users and 3 seeds)"."""
    return f"{gap.outcome} ({interval(gap)}; {sample_size(gap)})"


def remedy(gaps: Iterable[Difference]) -> str:
    """What would settle those of the comparisons that are open, if any is."""
    unsettled = [gap for gap in gaps if gap.is_open]
    if not unsettled:
        return ""
    if any(gap.users < FEWEST_USERS for gap in unsettled):
        return f"A verdict needs at least {FEWEST_USERS} users with held-out items."
    if seeds := [gap.seeds for gap in unsettled if gap.needs_seeds]:
        more = option("seeds", max(3, 2 * max(seeds)))
        return f"Trainings differ from seed to seed, so {more} would tell more."
    return "More users with held-out items would narrow the intervals."
