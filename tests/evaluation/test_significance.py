import numpy as np
import pytest
from scipy import stats

from kgrec_dpao.evaluation.breakdown import breakdown, equal_shares
from kgrec_dpao.evaluation.significance import estimate, holm
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import pair_matrix


def test_one_seed_gives_students_t_test():
    values = np.random.default_rng(0).normal(0.2, 1, 50)
    found, plain = estimate(values), stats.ttest_1samp(values, 0)
    assert found.p == pytest.approx(plain.pvalue)
    assert found.mean + found.margin == pytest.approx(plain.confidence_interval().high)


@pytest.mark.parametrize(("of_seeds", "of_users"), [(0, 1), (0.1, 1), (0.1, 0)])
def test_noise_is_seldom_called_a_difference(of_seeds, of_users):
    rng = np.random.default_rng(0)

    def noise():
        return (
            rng.normal(0, of_seeds, (5, 1))
            + rng.normal(0, of_users, 200)
            + rng.normal(size=(5, 200))
        )

    assert 0.01 < np.mean([estimate(noise()).p < 0.05 for _ in range(600)]) < 0.08


def test_holms_correction():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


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
