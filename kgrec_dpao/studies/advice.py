"""Which model to ship. Validation chooses it, and the test part says only how sure that is."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kgrec_dpao.caller import option
from kgrec_dpao.evaluation.significance import TOLERANCE, Difference, Outcome, paired_test
from kgrec_dpao.reports.verdicts import (
    Verdict,
    finding,
    interval,
    listed,
    remedy,
    sample_size,
)

_RIVALS_NAMED = 3
_LEAST_SPEED_UP, _LEAST_SAVING = 2, 1.0  # times, and seconds: less is lost in the noise of timing


@dataclass(frozen=True, eq=False)
class Contender:
    """A model's scores, as (seeds, users) tables. NaN marks a validation user without a score.

    Jobs of an earlier release have no validation table, and at most a ``known_valid`` mean.
    """

    name: str
    seconds: float
    test: np.ndarray
    valid: np.ndarray | None
    known_valid: float | None = None
    draws: bool = False  # whether its training draws random numbers

    def is_cheaper_than(self, other: "Contender") -> bool:
        return other.seconds >= max(_LEAST_SPEED_UP * self.seconds, self.seconds + _LEAST_SAVING)


@dataclass(frozen=True)
class Choice:
    """What validation decides."""

    chosen: Contender
    leader: Contender  # with the highest validation score
    scores: dict[str, float]  # on validation, of each model that has one
    cheaper: dict[str, Difference]  # each much cheaper model, less the leader


@dataclass(frozen=True)
class Advice:
    choice: Choice
    rivals: dict[str, Difference]  # each other model, less the chosen one, on the test part

    @property
    def doubts(self) -> dict[str, Difference]:
        """The rivals that may be better by more than the tolerance."""
        return {name: gap for name, gap in self.rivals.items() if gap.largest_gain >= gap.tolerance}

    @property
    def confidence(self) -> Literal["sure", "not sure", "contradicted"]:
        if any(gap.sign > 0 for gap in self.doubts.values()):
            return "contradicted"
        return "not sure" if self.doubts else "sure"


def advise(contenders: Sequence[Contender], tolerance: float = TOLERANCE) -> Advice:
    choice = choose(contenders, tolerance)
    others = [one for one in contenders if one is not choice.chosen]
    chosen = choice.chosen
    tests = (
        paired_test(one.test, chosen.test, len(others), tolerance, one.draws or chosen.draws)
        for one in others
    )
    return Advice(choice, {one.name: gap for one, gap in zip(others, tests, strict=True)})


def choose(contenders: Sequence[Contender], tolerance: float = TOLERANCE) -> Choice:
    """The leader on validation, or the cheapest model that is shown there to lose little to it."""
    tables = {one.name: one.valid for one in contenders if one.valid is not None}
    if tables:
        is_common = np.isfinite(np.concatenate(list(tables.values()))).all(0)
        tables = {name: table[:, is_common] for name, table in tables.items()}
    scores = {one.name: one.known_valid for one in contenders if one.known_valid is not None}
    scores |= {name: float(table.mean(dtype=float)) for name, table in tables.items()}
    leader = max(contenders, key=lambda one: scores.get(one.name, -1))

    cheap = [
        one
        for one in contenders
        if one.is_cheaper_than(leader) and {one.name, leader.name} <= tables.keys()
    ]
    gaps = {
        one.name: paired_test(
            tables[one.name], tables[leader.name], len(cheap), tolerance, one.draws or leader.draws
        )
        for one in cheap
    }
    enough = [leader, *(one for one in cheap if gaps[one.name].loses_little)]
    return Choice(min(enough, key=lambda one: one.seconds), leader, scores, gaps)


def in_words(advice: Advice, metric: str, simple: Collection[str]) -> Verdict:
    """``simple`` names the baselines, of which a reader wants to know whether they suffice."""
    chosen = advice.choice.chosen
    if not advice.rivals:
        decision = f"{chosen.name} reaches a test {metric} of {chosen.test.mean():.4f}."
        return Verdict(decision, "There is no other model to compare it with.", (), chosen.name)
    unscored = [name for name in (chosen.name, *advice.rivals) if name not in advice.choice.scores]
    details = [
        _why(advice.choice, metric),
        _standings(advice),
        _simple_against_others(advice, simple),
        remedy(advice.doubts.values()),
    ]
    if unscored:
        details.append(
            f"An earlier release stored {listed(unscored)} without validation scores, which the "
            f"choice needs; {option('force', True)} trains all models afresh."
        )
    return Verdict(_decision(advice), _how_sure(advice), tuple(details), chosen.name)


def _decision(advice: Advice) -> str:
    name, doubts = advice.choice.chosen.name, advice.doubts
    if advice.confidence == "sure":
        return f"Ship {name}."
    if advice.confidence == "contradicted":
        return f"Validation chooses {name}, but the test part does not confirm it."
    if len(doubts) == len(advice.rivals):
        return f"There are {_lack(doubts.values())} which model to ship; validation favours {name}."
    return f"Ship {name} for now."


def _how_sure(advice: Advice) -> str:
    gaps, doubts = advice.rivals.values(), advice.doubts
    evidence = f"on the test part, with {sample_size(*gaps)}"
    if advice.confidence == "contradicted":
        name = max(doubts, key=lambda name: (doubts[name].sign, doubts[name].mean))
        return f"Not sure: {evidence}, {name} is better ({interval(doubts[name])})."
    if doubts:
        closest = sorted(doubts, key=lambda name: -doubts[name].mean)
        told = [_standing(name, doubts[name]) for name in closest[:_RIVALS_NAMED]]
        lack = "users" if _lack(doubts.values()) == Outcome.TOO_FEW_USERS else "seeds"
        return f"Not sure: {evidence}, {listed(told)}. That is too few {lack} to rule out chance."
    if all(gap.sign < 0 for gap in gaps):
        return f"Sure at 95%: {evidence}, it beats every other model."
    tolerance = next(iter(gaps)).tolerance
    return f"Sure at 95%: {evidence}, no other model is more than {100 * tolerance:g}% better."


def _standing(name: str, gap: Difference) -> str:
    if not gap.mean:
        return f"{name} scored the same"
    size = f"{abs(gap.relative):.1%} " if gap.relative else ""
    return f"{name} scored {size}{'higher' if gap.mean > 0 else 'lower'}"


def _lack(gaps: Iterable[Difference]) -> Outcome:
    lacks_users = any(gap.outcome == Outcome.TOO_FEW_USERS for gap in gaps)
    return Outcome.TOO_FEW_USERS if lacks_users else Outcome.TOO_FEW_SEEDS


def _why(choice: Choice, metric: str) -> str:
    chosen, leader = choice.chosen, choice.leader
    if chosen is not leader:
        return (
            f"{leader.name} leads on validation, but {chosen.name} loses at most "
            f"{choice.cheaper[chosen.name].largest_loss:.1%} to it there, and trains in "
            f"{chosen.seconds:.1f} s against {leader.seconds:.1f} s."
        )
    if chosen.name not in choice.scores:
        return ""
    why = f"{chosen.name} has the highest validation {metric}, {choice.scores[chosen.name]:.4f}."
    if not choice.cheaper:
        return why
    name = max(choice.cheaper, key=choice.scores.__getitem__)
    gap, risk = choice.cheaper[name], "is not shown to be as good"
    if gap.sign < 0:
        risk = f"loses {-gap.mean / gap.base:.1%} there"
    elif gap.largest_loss < 1:
        risk = f"may lose up to {gap.largest_loss:.1%} there"
    return f"{why} {name} trains much faster, but {risk}."


def _standings(advice: Advice) -> str:
    groups = {
        outcome: [name for name, gap in advice.rivals.items() if gap.outcome == outcome]
        for outcome in Outcome
    }
    told = (f"{kind.capitalize()}: {listed(names)}." for kind, names in groups.items() if names)
    return f"Each model was tested against {advice.choice.chosen.name}. {' '.join(told)}"


def _simple_against_others(advice: Advice, simple: Collection[str]) -> str:
    name, scores = advice.choice.chosen.name, advice.choice.scores
    opposite = [one for one in scores if (one in simple) != (name in simple)]
    if not opposite:
        return ""
    best = max(opposite, key=scores.__getitem__)
    kind = "simple baseline" if best in simple else "model beyond the simple baselines"
    return f"The best {kind} is {best}. Against {name}: {finding(advice.rivals[best])}."
