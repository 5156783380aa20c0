"""Tests between groups of users that stay valid however often one looks.

Each widens the usual interval by Robbins's normal mixture, whose boundary a sum of noise ever
crosses with at most the level's probability. With an estimated variance that holds in the limit
(Waudby-Smith et al., 2024); benchmarks/experiments.py simulates shops of real sizes.
"""

import math
from collections.abc import Sequence

import numpy as np

from kgrec_dpao.evaluation.significance import (
    FEWEST_USERS,
    LEVEL,
    TOLERANCE,
    Difference,
    Outcome,
)

# The interval is tightest at about eight times this many observations. With few it is far wider,
# which is where skewed amounts would mislead it.
_MIXTURE_SIZE = 500


def unpaired_test(
    first: np.ndarray, second: np.ndarray, events: int, comparisons: int = 1
) -> Difference:
    """Compare the totals of two groups' users, which are made of ``events`` events.

    Those count as observations too, since totals go on changing when no more users come.

    >>> totals = np.random.default_rng(0).poisson(2, 4000)
    >>> unpaired_test(totals[:2000] + 1, totals[2000:], 10_000).outcome.value
    'better'
    """
    sizes = np.array([len(first), len(second)])
    own, base = (float(group.mean()) if len(group) else 0.0 for group in (first, second))
    mean, context = own - base, (base, TOLERANCE, int(sizes.sum()), 1, False)
    if sizes.min() < FEWEST_USERS or not (pooled := np.append(first, second).var(ddof=1)):
        return Difference(mean, None, 1.0, Outcome.TOO_FEW_USERS, *context)
    # A small group that has met no big spender yet seems steadier than it is.
    variances = np.maximum([first.var(ddof=1), second.var(ddof=1)], pooled)
    error, ratio = math.sqrt((variances / sizes).sum()), (sizes.sum() + events) / _MIXTURE_SIZE
    level = LEVEL / comparisons
    margin = error * math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / level**2))
    if abs(mean) > margin:
        outcome = Outcome.BETTER if mean > 0 else Outcome.WORSE
    elif abs(mean) + margin < TOLERANCE * base:
        outcome = Outcome.NO_DIFFERENCE
    else:
        outcome = Outcome.TOO_FEW_USERS
    return Difference(
        mean, margin, min(1, comparisons * _p(mean / error, ratio)), outcome, *context
    )


def split_p(counts: Sequence[int], shares: Sequence[float]) -> float:
    """The p of the groups' sizes, if users were dealt out by these shares.

    >>> split_p([510, 490], [0.5, 0.5]), split_p([600, 400], [0.5, 0.5]) < 0.001
    (1.0, True)
    """
    total, chances = max(sum(counts), 1), np.array(shares)
    scores = (counts - total * chances) / np.sqrt(total * chances * (1 - chances))
    return min(1.0, max(len(counts) - 1, 1) * _p(abs(scores).max(), total / _MIXTURE_SIZE))


def _p(score: float, ratio: float) -> float:
    return math.sqrt(1 + ratio) * math.exp(-(score**2) * ratio / (2 + 2 * ratio))
