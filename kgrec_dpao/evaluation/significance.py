"""Whether a difference between two models is more than noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """A mean, the half-width of its 95% interval, and the two-sided p of its being zero.

    ``margin`` is None where there is too little to tell noise by.
    """

    mean: float
    margin: float | None
    p: float


def estimate(values: np.ndarray) -> Estimate:
    """The mean of a (seeds, users) table, such as one model's scores less another's.

    Both other seeds and other users would give another mean, so both count as noise, as in a
    two-way random-effects model. With one seed, the interval speaks of users alone.
    """
    values = np.atleast_2d(values).astype(np.float64)
    (n_seeds, n_users), mean = values.shape, float(values.mean())
    if n_users < 2:
        return Estimate(mean, None, 1.0)
    by_seed, by_user = values.mean(1), values.mean(0)
    parts = [(by_user.var(ddof=1) / n_users, n_users - 1)]  # variance, degrees of freedom
    variance = parts[0][0]
    if n_seeds > 1:
        parts.append((by_seed.var(ddof=1) / n_seeds, n_seeds - 1))
        # What varies with seed and user together is in both variances, and counts once.
        residuals = values - by_seed[:, None] - by_user + mean
        shared = (residuals**2).sum() / ((n_seeds - 1) * (n_users - 1) * values.size)
        variance += max(parts[1][0] - shared, 0)
    if variance == 0:
        return Estimate(mean, 0.0, float(mean == 0))
    # Satterthwaite's degrees of freedom would be too many whenever few seeds happen to agree.
    freedom = sum(part for part, _ in parts) / sum(part / df for part, df in parts)
    error = math.sqrt(variance)
    margin = stats.t.ppf(1 - LEVEL / 2, freedom) * error
    return Estimate(mean, float(margin), float(2 * stats.t.sf(abs(mean) / error, freedom)))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, raised so that the chance of any false finding stays at their level."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()
