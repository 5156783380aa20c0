from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import kgrec_dpao as kg
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.inference.content import item_content
from kgrec_dpao.models.linear import ease
from kgrec_dpao.ops import device_arrays
from kgrec_dpao.ops.device_arrays import DeviceArray, product_on
from kgrec_dpao.scoring.blend import CLOSED_FORM, GRAPH, FirstStage
from kgrec_dpao.scoring.products import using_product
from kgrec_dpao.scoring.ranking import ranked_lists, top_k
from kgrec_dpao.scoring.reranking import RerankingScorer
from kgrec_dpao.testing.graphs import two_tastes
from tests.support import drifting_log

PRODUCT = partial(product_on, torch.device("cpu"))


@given(
    arrays(np.float32, (3, 9), elements=st.sampled_from([-np.inf, *range(12)])), st.integers(1, 9)
)
def test_ties_go_to_the_earlier_item_on_a_device_too(scores, k):
    best, columns = top_k(DeviceArray(torch.tensor(scores)), k)
    assert (columns == np.argsort(-scores, axis=1, kind="stable")[:, :k]).all()
    assert (best == np.take_along_axis(scores, columns, axis=1)).all()


def test_arithmetic_stays_on_the_device_and_the_rest_gives_numpys_result():
    def edited(x):
        x += np.arange(3)
        x[[0, 1], np.array([2, 2])] *= np.float32(2)
        x = np.exp(x - x.max(1, keepdims=True)) * x.mean() + np.zeros_like(x)
        x.copy()[0] = 9
        x /= (
            np.vecdot(x, x)[:, None] + np.take_along_axis(x, np.array([[2], [0]]), axis=1) + x.max()
        )
        return 1 - (x / 4).T @ np.ones((2, 2), dtype=np.float32)

    def beyond(x):
        np.tanh(x, out=x)
        x -= x.max(1, keepdims=True)
        np.copyto(x, 5, where=x == 0)
        return np.pad(x, 1)

    plain = np.random.default_rng(0).random((2, 3), dtype=np.float32)
    found, expected = edited(DeviceArray(torch.tensor(plain))), edited(plain)
    assert not found.is_on_host
    np.testing.assert_allclose(beyond(found), beyond(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("ease", "user-side", "rp3beta", "gfcf", "chebycf", "als")),
        ("user-side", {"item_power": 0.2}),
        ("ease", {"half_life": 3, "self_weight": 0.1, "demote_viewed": True}),
        ("lightgcn", {"epochs": 1, "sequential": False, "popularity_prior": 1, "repeat_prior": 1}),
        ("lightgcn", {"epochs": 1, "sequential": True}),
    ],
)
def test_a_scorer_ranks_on_a_device_as_on_the_host(name, settings, monkeypatch):
    if name == "user-side":
        monkeypatch.setattr(ease, "matrix_size", lambda data: 0)
    ckg = kg.build_ckg(drifting_log(20, per_user=12))
    scorer = kg.train(ckg, name.replace("user-side", "ease"), **settings).scorer
    test = held_out_part(ckg, "valid")
    rank = partial(ranked_lists, scorer, test.users, test.seen, 5)
    allowed = np.arange(test.seen.shape[1]) % 3 > 0
    [found], [expected] = rank(allowed=allowed, product=PRODUCT), rank(allowed=allowed)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
    assert allowed[found.items].all()
    assert (found.items == expected.items).mean() > 0.9  # rounding may swap near ties


def test_both_stages_of_auto_keep_their_scores_on_the_device():
    ckg = kg.load_ckg("demo")
    parts = {
        name: kg.train(ckg, model).scorer
        for name, model in {CLOSED_FORM: "ease", GRAPH: "als"}.items()
    }
    data, users = ckg.training_graph(), np.arange(20)
    stages = RerankingScorer(FirstStage(parts, data.histories), item_content(data), repeats=False)
    with using_product(PRODUCT):
        found, scores = stages.candidates_of(users)
    assert not scores.is_on_host
    expected, plain = stages.candidates_of(users)
    np.testing.assert_allclose(scores, plain, atol=1e-4)
    assert (found.pairs.items == expected.pairs.items).all()
    np.testing.assert_allclose(
        found.features["graph.score"], expected.features["graph.score"], atol=1e-4
    )


def test_a_matrix_is_copied_to_the_device_once_and_freed_with_its_array():
    rows, before = two_tastes().training_graph().interactions, len(device_arrays._copies)
    matrix = np.ones((rows.shape[1], 2), dtype=np.float32)
    for _ in range(2):
        PRODUCT(rows[:3], matrix)
    assert len(device_arrays._copies) == before + 1
    del matrix
    assert len(device_arrays._copies) == before
