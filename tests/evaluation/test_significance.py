import numpy as np
import pytest
from scipy import stats

from kgrec_dpao.evaluation.breakdown import breakdown, equal_shares
from kgrec_dpao.evaluation.significance import Outcome, estimate, paired_test
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import pair_matrix


def test_one_seed_gives_students_t_test():
    values = np.random.default_rng(0).normal(0.2, 1, 50)
    found, plain = estimate(values), stats.ttest_1samp(values, 0)
    assert found.p == pytest.approx(plain.pvalue)
    assert found.mean + found.margin == pytest.approx(plain.confidence_interval().high)


def test_the_interval_p_and_the_outcome_never_disagree():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(150):
        seeds, users, comparisons = rng.integers(1, 6), rng.choice([40, 4000]), rng.integers(1, 9)
        second = rng.random(users)
        noise = rng.normal(0, 0.1, (seeds, users)) + rng.normal(0, 0.003, (seeds, 1))
        gap = paired_test(second + noise + rng.normal(0, 0.01), second, comparisons)
        assert (gap.sign != 0) == (abs(gap.mean) > gap.margin) == (gap.p < 0.05)
        is_small = abs(gap.mean) + gap.margin < 0.02 * second.mean()
        assert (gap.outcome == "no difference") == (is_small and not gap.sign)
        outcomes.add(gap.outcome)
    assert outcomes == set(Outcome)


def test_more_comparisons_widen_the_interval_as_bonferroni_has_it():
    first, second = np.random.default_rng(0).random((2, 200))
    gap, plain = paired_test(first, second, comparisons=5), stats.ttest_rel(first, second)
    assert gap.mean + gap.margin == pytest.approx(plain.confidence_interval(0.99).high)


@pytest.mark.parametrize(("users", "share_with_hits"), [(20, 1), (100, 1), (2000, 0.02), (500, 0)])
def test_equal_scores_of_few_users_do_not_show_that_models_are_alike(users, share_with_hits):
    scores = 0.5 * (np.arange(users) < share_with_hits * users)
    gap = paired_test(scores, scores)
    assert (gap.outcome, gap.loses_little) == ("too few users to tell", False)


def test_groups_have_about_equal_totals():
    assert equal_shares(np.array([1] * 8 + [2] * 4 + [4, 4, 8])).tolist() == [0] * 8 + [1] * 4 + [
        2,
        2,
        3,
    ]


def test_what_a_mean_hides():
    seen, wanted = np.array([[0, 0], [1, 0], [1, 1], [1, 2]]), np.array([[0, 1], [1, 3]])
    part = HeldOut(pair_matrix(seen, 2, 5), pair_matrix(wanted, 2, 5), np.arange(2))
    found = breakdown(part, np.array([[1], [4]]), "recall@1")
    assert (found["coverage"], found["novelty"], found["popularity_bias"]) == (0.4, 1, 0.5)
    assert [(group["up_to"], group["score"]) for group in found["by_activity"]] == [(1, 1), (3, 0)]
    assert [(group["up_to"], group["score"]) for group in found["by_popularity"]] == [
        (0, 0),
        (1, 1),
    ]
