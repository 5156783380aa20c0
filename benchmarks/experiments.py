"""How often ``kgrec experiment`` claims a difference, when it is looked at every day for 90 days.

python benchmarks/experiments.py [--repeats 200]

Users come back at their own, very unequal rates, and prices are log-normal. The claims are counted
over all three metrics; "fixed" is the usual interval, with the same correction for their number.
"""

import argparse

import numpy as np
from common import print_table
from scipy import stats

from kgrec_dpao.evaluation.sequential import unpaired_test

DAYS, FIXED = 90, stats.norm.isf(0.05 / 6)
# Users, the second arm's share, the standard deviation of log prices, and its gain in purchases.
SHOPS = [
    (300, 0.5, 1, 0),
    (3000, 0.5, 1, 0),
    (3000, 0.5, 2.5, 0),
    (3000, 0.1, 2.5, 0),
    (10_000, 0.5, 1, 0),
    (10_000, 0.5, 1, 0.2),
]


def claims(
    rng: np.random.Generator, users: int, share: float, skew: float, gain: float
) -> tuple[bool, bool]:
    """Whether the always-valid and the fixed interval ever exclude zero."""
    rates, is_second = rng.gamma(0.7, 0.1, users), rng.random(users) < share
    totals, events, has_come = np.zeros((3, users)), np.zeros(3), np.zeros(users, dtype=bool)
    valid = fixed = False
    for _ in range(DAYS):
        has_come[visitors := np.flatnonzero(rng.random(users) < rates)] = True
        bought = rng.poisson(0.2 * (1 + gain * is_second[visitors]))
        today = [
            rng.poisson(2, len(visitors)),
            bought,
            bought * rng.lognormal(0, skew, len(bought)),
        ]
        totals[:, visitors] += today
        events += [today[0].sum(), bought.sum(), bought.sum()]
        for own, count in zip(totals, events, strict=True):
            first, second = own[has_come & is_second], own[has_come & ~is_second]
            if (gap := unpaired_test(first, second, int(count), 3)).margin:
                error = np.sqrt(first.var(ddof=1) / len(first) + second.var(ddof=1) / len(second))
                valid, fixed = valid or gap.sign != 0, fixed or abs(gap.mean) > FIXED * error
    return valid, bool(fixed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats, rng = parser.parse_args().repeats, np.random.default_rng(0)

    def row(shop: tuple[int, float, float, float]) -> list[object]:
        rates = np.mean([claims(rng, *shop) for _ in range(repeats)], axis=0)
        return [*shop, *(f"{rate:.1%}" for rate in rates)]

    print_table(["Users", "Share", "Skew", "True gain", "Claims", "Fixed"], map(row, SHOPS))


if __name__ == "__main__":
    main()
