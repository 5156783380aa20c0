"""The verdicts on simulated studies: how often they are false, and how often they find a gap."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.verdicts import CONDITIONS, contenders, simulated_scores
from kgrec_dpao.evaluation.significance import TOLERANCE, paired_test
from kgrec_dpao.studies.advice import Contender, advise, in_words
from kgrec_dpao.studies.graph_study import judged_slices

STUDIES = 150


def assert_at_most_5_percent(are_false):
    """A true rate of 5% passes 99 times in 100."""
    assert sum(are_false) <= stats.binom.ppf(0.99, len(are_false), 0.05)


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
def test_equal_models_are_seldom_said_to_differ(condition):
    rng = np.random.default_rng(0)
    found = [advise(contenders(rng, [0] * 5, **condition)) for _ in range(STUDIES)]
    assert_at_most_5_percent([any(gap.sign for gap in one.rivals.values()) for one in found])


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
def test_a_useless_graph_is_seldom_said_to_help_or_hurt(condition):
    rng, claims = np.random.default_rng(1), []
    for _ in range(STUDIES):
        # More nodes do change the model here, and only the shuffled graph shows that that is all.
        gains = {"all": [0, 0, 0], "rare": [0.3, 0, 0.3]}
        tables = {
            items: dict(
                zip(
                    ("real", "none", "shuffled"),
                    simulated_scores(rng, gain, **condition),
                    strict=True,
                )
            )
            for items, gain in gains.items()
        }
        claims.append(any(one.outcome in ("better", "worse") for one in judged_slices(tables)))
    assert_at_most_5_percent(claims)


def test_a_loss_of_the_tolerance_is_seldom_called_small():
    rng = np.random.default_rng(2)
    gains, condition = [0, -TOLERANCE, -TOLERANCE], {"users": 4000, "seeds": 1, "seed_noise": 0}
    found = [advise(contenders(rng, gains, [100, 1, 2], **condition)) for _ in range(STUDIES)]
    assert_at_most_5_percent([one.choice.chosen.name != "m0" for one in found])
    assert_at_most_5_percent(
        [any(gap.outcome == "no difference" for gap in one.rivals.values()) for one in found]
    )


@pytest.mark.parametrize(
    ("users", "seeds", "gain", "outcome", "power"),
    [
        (1000, 3, 0.1, "better", 0.96),
        (1000, 5, 0.05, "better", 0.93),
        (10_000, 5, 0, "no difference", 0.55),
    ],
)
def test_the_power_is_as_documented(users, seeds, gain, outcome, power):
    rng = np.random.default_rng(3)
    tables = (simulated_scores(rng, [gain, 0], users, seeds) for _ in range(50))
    found = sum(paired_test(*pair, comparisons=4).outcome == outcome for pair in tables)
    assert found >= stats.binom.ppf(0.01, 50, power)


def verdict_on(gains, seconds=None, users=10_000, test_gains=None):
    rng, condition = np.random.default_rng(4), {"users": users, "seeds": 1, "seed_noise": 0}
    found = contenders(rng, gains, seconds, **condition)
    tests = simulated_scores(rng, test_gains or gains, **condition)
    found = [Contender(c.name, c.seconds, t, c.valid) for c, t in zip(found, tests, strict=True)]
    return in_words(advise(found), "ndcg@20", {"m1"})


def test_a_cheaper_model_is_preferred_only_where_it_is_shown_to_lose_little():
    assert verdict_on([0.007, 0], [60, 1], users=50_000).decision == "Ship m1."
    assert verdict_on([0.007, 0], [1.5, 1], users=50_000).decision == "Ship m0."
    assert verdict_on([0.17, 0], [60, 1]).decision == "Ship m0."
    unsure = verdict_on([0.1, 0], [60, 1], users=50)
    assert unsure.answer == "m0"
    assert "m1 trains much faster, but" in str(unsure)


def test_the_test_part_says_how_sure_the_choice_is_and_never_changes_it():
    verdicts = [verdict_on([0.1, 0, -0.5], test_gains=[0, gain, -0.5]) for gain in (-0.1, 0.1)]
    assert [verdict.answer for verdict in verdicts] == ["m0", "m0"]
    assert verdicts[0].confidence.endswith("10,000 users and 1 seed, it beats every other model.")
    assert "does not confirm" in verdicts[1].decision
    assert "m1 is better" in verdicts[1].confidence


def test_no_difference_is_told_from_too_few_users():
    many, few = (verdict_on([0, 0, -0.6], users=users) for users in (20_000, 100))
    assert "No difference: m" in str(many)
    assert "too few" not in str(many)
    assert few.decision.endswith("for now.")
    assert re.search(r"100 users and 1 seed, m. scored .* too few users to rule", few.confidence)
    assert "no difference" not in str(few).lower()


@pytest.mark.parametrize("gain", [0, 0.03, 0.5])
def test_one_seed_of_a_model_that_draws_is_never_sure(gain):
    exact, trained = contenders(np.random.default_rng(5), [0, gain], users=20_000, seeds=1)
    advice = advise([exact, replace(trained, draws=True)])
    assert advice.confidence == "not sure"
    assert [gap.outcome for gap in advice.rivals.values()] == ["too few seeds to tell"]
    assert "seeds=3" in str(in_words(advice, "ndcg@20", ()))
    tables = {"real": trained.test, "none": exact.test, "shuffled": exact.test}
    assert judged_slices({"all": tables})[0].answer == "no evidence"


def test_twenty_users_ship_nothing():
    verdict = verdict_on([1, 0], users=20)
    assert verdict.decision.startswith("There are too few users to tell which model to ship")
    assert "at least 30 users" in str(verdict)


def test_models_are_compared_on_the_validation_users_that_all_have():
    scores = np.linspace(0, 1, 100)[None]
    partly = np.where(scores < 0.5, scores + 0.1, np.nan)
    advice = advise([Contender("whole", 1, scores, scores), Contender("part", 1, scores, partly)])
    assert advice.choice.chosen.name == "part"
