from math import log2

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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


@given(st.lists(st.booleans(), min_size=1, max_size=12), st.integers(0, 5), st.integers(1, 15))
def test_the_metrics_equal_their_definitions(hits, missed, k):
    n_relevant = max(sum(hits) + missed, 1)
    ranks, ideal = [r for r, hit in enumerate(hits[:k], 1) if hit], min(k, n_relevant)
    assert metrics(hits, n_relevant, k) == pytest.approx(
        {
            "recall": len(ranks) / n_relevant,
            "precision": len(ranks) / k,
            "hit_rate": min(len(ranks), 1),
            "mrr": 1 / ranks[0] if ranks else 0,
            "map": sum(found / rank for found, rank in enumerate(ranks, 1)) / ideal,
            "ndcg": sum(1 / log2(r + 1) for r in ranks)
            / sum(1 / log2(r + 2) for r in range(ideal)),
        }
    )
