from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import kgrec_dpao as kg
from kgrec_dpao.scoring.candidates import ranks
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.scoring.ranking import ranked_lists, top_k
from kgrec_dpao.testing.graphs import build


@pytest.mark.parametrize("few", [0, 10**6], ids=["by blocks", "whole"])
@given(st.integers(1, 3000), st.integers(1, 30), st.sampled_from([2, 50, 10**6]))
def test_top_k_is_the_start_of_a_stable_sort(few, n_items, k, n_values):
    torch.manual_seed(n_items)
    scores, k = torch.randint(n_values, (7, n_items)).float() - n_values // 2, min(k, n_items)
    scores[torch.rand(scores.shape) < 0.2] = -torch.inf
    values, items = scores.sort(dim=1, descending=True, stable=True)
    with patch("kgrec_dpao.scoring.ranking._FEW_SCORES", few):
        np.testing.assert_array_equal(top_k(scores.numpy(), k), (values[:, :k], items[:, :k]))


@pytest.mark.parametrize("chunk", [1, 7, None])
def test_lists_leave_out_what_was_seen_whatever_the_chunk(chunk):
    torch.manual_seed(0)
    scorer = EmbeddingScorer(*(torch.randint(9, (n, 4)).float().numpy() for n in (20, 900)))
    seen = sparse.random_array((20, 900), density=0.3, format="csr", rng=0)
    users = np.arange(20)[::-1].copy()
    scores = np.where(seen[users].toarray(), -np.inf, scorer.score(users))
    lists = np.concatenate([part.items for part in ranked_lists(scorer, users, seen, 5, chunk)])
    assert (lists == np.argsort(-scores, kind="stable")[:, :5]).all()


def test_new_users_are_skipped_and_new_items_rank_last():
    pairs = [("ann", "a"), ("bo", "a"), ("bo", "b"), ("cy", "c")]
    run = kg.train(build(pairs, test=[("ann", "new item"), ("new user", "a")]), "pop")
    results = run.evaluate([2, 3])
    assert run.scored_lists(k=9)["item"].tolist() == ["b", "c", "new item"]
    assert (results["test"]["recall@2"], results["test"]["recall@3"]) == (0, 1)
    assert results["counts"]["test"] == {
        "evaluated_users": 1,
        "skipped_users_without_history": 1,
        "skipped_users_without_pairs": 2,
        "pairs_with_cold_items": 1,
    }


@given(st.integers(1, 40), st.sampled_from([1, 3, 1000]))
def test_ranks_equal_scipys(width, n_values):
    scores = np.random.default_rng(width).integers(n_values, size=(5, width)).astype(np.float32)
    np.testing.assert_array_equal(ranks(scores), stats.rankdata(-scores, "min", axis=1))
