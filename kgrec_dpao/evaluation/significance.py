"""Whether a difference between two models is more than noise."""

import math
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from scipy import optimize, special

LEVEL = 0.05
TOLERANCE = 0.02  # of a score: a smaller difference counts as none
FEWEST_USERS = 30  # users' scores are skewed, so a t interval of fewer covers too little
_SMALLEST_P = 1e-12


class Outcome(StrEnum):
    """What a paired test shows of the first model, in the words that reports use."""

    BETTER = "better"
    WORSE = "worse"
    NO_DIFFERENCE = "no difference"
    TOO_FEW_USERS = "too few users to tell"
    TOO_FEW_SEEDS = "too few seeds to tell"


@dataclass(frozen=True)
class Estimate:
    """A mean, the half-width of its 95% interval, and the two-sided p of its being zero.

    ``margin`` is None where there is too little to tell noise by.
    """

    mean: float
    margin: float | None
    p: float


@dataclass(frozen=True)
class Difference(Estimate):
    """One model's score less another's. The interval, ``p`` and the outcome are of one test."""

    outcome: Outcome
    base: float  # the second model's score
    tolerance: float  # as a share of ``base``
    users: int
    seeds: int
    needs_seeds: bool  # whether the seeds add more to the margin than the users do

    @property
    def sign(self) -> int:
        """1 if the first model is shown to be better, -1 if worse, and otherwise 0."""
        return {Outcome.BETTER: 1, Outcome.WORSE: -1}.get(self.outcome, 0)

    @property
    def is_open(self) -> bool:
        """Whether there is too little data to tell."""
        return self.outcome in (Outcome.TOO_FEW_USERS, Outcome.TOO_FEW_SEEDS)

    @property
    def relative(self) -> float | None:
        return self.mean / self.base if self.base else None

    @property
    def largest_loss(self) -> float:
        """The share of the second model's score that the first may lose, by the interval."""
        if self.sign > 0:
            return 0.0
        if self.margin is None or not self.base:
            return math.inf
        return (self.margin - self.mean) / self.base

    @property
    def largest_gain(self) -> float:
        """Likewise, the share by which the first model may be ahead."""
        if self.sign < 0:
            return 0.0
        if self.margin is None or not self.base:
            return math.inf
        return (self.margin + self.mean) / self.base

    @property
    def loses_little(self) -> bool:
        """Whether the first model is shown to lose less than the tolerance (non-inferiority)."""
        return self.largest_loss < self.tolerance

    def record(self) -> dict[str, Any]:
        """As JSON values."""
        derived = {"outcome": self.outcome.value, "relative": self.relative, "sign": self.sign}
        return asdict(self) | derived


def estimate(values: np.ndarray) -> Estimate:
    """The mean of a (seeds, users) table of scores.

    Both other seeds and other users would give another mean, so both count as noise. With one
    seed, the interval speaks of users alone.
    """
    values = np.atleast_2d(values).astype(np.float64)
    mean = float(values.mean())
    if values.shape[1] < 2:
        return Estimate(mean, None, 1.0)
    noise = _Noise.of(values)
    return Estimate(mean, noise.margin(LEVEL), noise.p(mean))


def paired_test(
    first: np.ndarray,
    second: np.ndarray,
    comparisons: int = 1,
    tolerance: float = TOLERANCE,
    draws: bool = False,
) -> Difference:
    """Compare two (seeds, users) tables of scores, paired by seed and by user.

    A model that draws nothing at random has one row, which stands for every seed. The interval
    and ``p`` have Bonferroni's correction, so that the intervals of all ``comparisons`` hold
    together with 95% confidence. There is no difference if the whole interval lies within
    ``tolerance`` times the second score.

    ``draws`` says that the claim is about ways to train, of which one at least draws random
    numbers. One seed then gives no interval, since nothing bounds what another would give.

    >>> scores = np.random.default_rng(0).random(1000)
    >>> paired_test(scores + 0.1, scores).outcome.value
    'better'
    >>> paired_test(scores, scores).outcome.value
    'no difference'
    >>> paired_test(scores[:50], scores[:50]).outcome.value
    'too few users to tell'
    >>> paired_test(scores + 0.1, scores, draws=True).outcome.value
    'too few seeds to tell'
    """
    first, second = (np.atleast_2d(table).astype(np.float64) for table in (first, second))
    gaps, base = first - second, float(second.mean())
    (seeds, users), mean = gaps.shape, float(gaps.mean())
    context = base, tolerance, users, seeds
    if users < FEWEST_USERS:
        return Difference(mean, None, 1.0, Outcome.TOO_FEW_USERS, *context, needs_seeds=False)
    if draws and seeds == 1:
        return Difference(mean, None, 1.0, Outcome.TOO_FEW_SEEDS, *context, needs_seeds=True)

    hits = np.concatenate([table[table > 0] for table in (first, second)])
    noise = _Noise.of(gaps, one_user=(hits.mean() if len(hits) else 1) / users)
    level, small = LEVEL / comparisons, tolerance * base
    margin, of_users = noise.margin(level), noise.margin(level, with_seeds=False)
    if abs(mean) > margin:
        outcome = Outcome.BETTER if mean > 0 else Outcome.WORSE
    elif abs(mean) + margin < small:
        outcome = Outcome.NO_DIFFERENCE
    elif of_users < max(abs(mean), small - abs(mean)):  # the users alone would have settled it
        outcome = Outcome.TOO_FEW_SEEDS
    else:
        outcome = Outcome.TOO_FEW_USERS
    p = min(comparisons * noise.p(mean), 1.0)
    return Difference(mean, margin, p, outcome, *context, needs_seeds=margin**2 > 2 * of_users**2)


@dataclass(frozen=True)
class _Noise:
    """The standard errors of a table's mean, each with its degrees of freedom."""

    of_users: tuple[float, int]
    of_seeds: tuple[float, int]
    one_user: float  # how far one more user with a hit would move the mean

    @classmethod
    def of(cls, values: np.ndarray, one_user: float = 0.0) -> "_Noise":
        def error(means: np.ndarray) -> tuple[float, int]:
            count = len(means)
            return (means.std(ddof=1) / math.sqrt(count), count - 1) if count > 1 else (0.0, 1)

        return cls(error(values.mean(0)), error(values.mean(1)), one_user)

    def margin(self, level: float, with_seeds: bool = True) -> float:
        """Banerjee's interval: each source of noise has its own t quantile.

        Pooling their degrees of freedom would cover too little whenever few seeds happen to agree.
        Where hardly any user differs, the rule of three bounds the share of users who might.
        """
        sources = (self.of_users, self.of_seeds) if with_seeds else (self.of_users,)
        spread = math.hypot(*(error * special.stdtrit(df, level / 2) for error, df in sources))
        return float(max(spread, self.one_user * math.log(2 / level)))

    def p(self, mean: float) -> float:
        """The level at which the interval just reaches zero."""

        def excess(log_level: float) -> float:
            return self.margin(math.exp(log_level)) - abs(mean)

        if mean == 0 or excess(0) >= 0:
            return 1.0
        if excess(math.log(_SMALLEST_P)) <= 0:
            return 0.0
        return math.exp(optimize.brentq(excess, math.log(_SMALLEST_P), 0))
