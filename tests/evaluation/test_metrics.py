import numpy as np
import pytest

from kgrec_dpao.evaluation.metrics import user_metrics


def metrics(hits, n_relevant, k):
    values = user_metrics(np.array([hits], dtype=bool), np.array([n_relevant]), k)
    return {name.partition("@")[0]: row[0] for name, row in values.items()}


def test_a_worked_example():
    expected = {"recall": 0.5, "precision": 0.6667, "hit_rate": 1, "mrr": 0.5}
    expected |= {"map": 0.3889, "ndcg": 0.5307}
    assert metrics([0, 1, 1, 1], 4, k=3) == pytest.approx(expected, abs=1e-4)


def test_the_ideal_list_counts_items_that_were_not_found():
    assert metrics([1, 0], 2, k=2)["ndcg"] == pytest.approx(0.6131, abs=1e-4)


def test_a_list_without_hits_scores_zero():
    assert set(metrics([0, 0], 3, k=5).values()) == {0}
