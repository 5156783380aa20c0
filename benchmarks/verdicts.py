"""How often the verdicts are false, and how often they find a true gap, on simulated studies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgrec_dpao.evaluation.significance import paired_test
from kgrec_dpao.studies.advice import Contender, advise

STUDIES, POWER_STUDIES, MODELS = 2000, 200, 5
SCORE, GAINS = 0.25, (0.02, 0.05, 0.1, 0.2)
CONDITIONS: dict[str, dict[str, Any]] = {
    "few users": {"users": 40, "seeds": 3},
    "few hits": {"users": 200, "seeds": 1, "seed_noise": 0, "hit_share": 0.05},
    "usual": {"users": 600, "seeds": 3},
    "two noisy seeds": {"users": 600, "seeds": 2, "seed_noise": 0.04},
    "three noisy seeds": {"users": 600, "seeds": 3, "seed_noise": 0.04},
}


def simulated_scores(
    rng: np.random.Generator,
    gains: Sequence[float],
    users: int,
    seeds: int,
    seed_noise: float = 0.005,
    hit_share: float = 1.0,
) -> list[np.ndarray]:
    """A (seeds, users) table for each model, whose expected score is ``SCORE * (1 + gain)``.

    Users differ widely and all models follow them, as on real data. Beyond that, a model suits
    some users more than others, and each training differs for each user and, by ``seed_noise`` of
    the score, for all users at once. With a ``hit_share`` below 1, most scores are 0.
    """

    def factor(deviation: float, *shape: int) -> np.ndarray:
        return rng.lognormal(-(deviation**2) / 2, deviation, shape)

    of_user, tables = SCORE * factor(0.6, users), []
    for gain in gains:
        of_seed = 1 + gain + rng.normal(0, seed_noise, (seeds, 1))
        has_hit = rng.random(users) < hit_share
        own = factor(0.2, users) * factor(0.1, seeds, users) * has_hit / hit_share
        tables.append(of_user * own * of_seed)
    return tables


def contenders(
    rng: np.random.Generator,
    gains: Sequence[float],
    seconds: Sequence[float] = (),
    **condition: Any,
) -> list[Contender]:
    valid, test = (simulated_scores(rng, gains, **condition) for _ in range(2))
    seconds = seconds or [1] * len(gains)
    return [
        Contender(f"m{n}", *one) for n, one in enumerate(zip(seconds, test, valid, strict=True))
    ]


def false_claims(rng: np.random.Generator) -> None:
    print(f"| Condition | Any of {MODELS} equal models is said to differ |\n|---|--:|")
    for name, condition in CONDITIONS.items():
        found = (advise(contenders(rng, [0] * MODELS, **condition)) for _ in range(STUDIES))
        rate = np.mean([any(gap.sign for gap in one.rivals.values()) for one in found])
        print(f"| {name} | {rate:.1%} |")


def power(rng: np.random.Generator) -> None:
    gaps = " | ".join(f"Finds {gain:.0%}" for gain in GAINS)
    print(f"\n| Users | Seeds | {gaps} | Says no difference at 0% |\n" + "|--:" * 7 + "|")
    for users, seeds in ((100, 3), (1000, 2), (1000, 3), (1000, 5), (10_000, 3), (10_000, 5)):
        rates = []
        for gain in (*GAINS, 0):
            studies = (simulated_scores(rng, [gain, 0], users, seeds) for _ in range(POWER_STUDIES))
            outcomes = [paired_test(*tables, MODELS - 1).outcome for tables in studies]
            rates.append(outcomes.count("better" if gain else "no difference") / POWER_STUDIES)
        print(f"| {users:,} | {seeds} | {' | '.join(f'{rate:.0%}' for rate in rates)} |")


if __name__ == "__main__":
    false_claims(np.random.default_rng(0))
    power(np.random.default_rng(0))
