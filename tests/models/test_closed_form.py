import numpy as np
import pytest
import torch

from kgrec_dpao.errors import TrainingError
from kgrec_dpao.models.linear import ease, itemknn
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.scoring.stored import load_scorer
from tests.support import random_training_graph

DATA = random_training_graph()
X = DATA.interactions.toarray().astype(float)


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    for module in (ease, itemknn):
        monkeypatch.setattr(module, "_BLOCK_ITEMS", 4)


def scores(name, **settings):
    scorer = MODELS[name](MODELS[name].Config(**settings)).fit(DATA, torch.device("cpu"))
    return scorer.score(np.arange(DATA.n_users))


def test_pop_counts_each_items_users():
    assert (scores("pop") == X.sum(0)).all()


def test_ease_regresses_each_item_on_the_others():
    expected = np.empty_like(X)
    for item in range(DATA.n_items):
        others = np.delete(X, item, axis=1)
        ridge = others.T @ others + 3 * np.eye(DATA.n_items - 1)
        expected[:, item] = others @ np.linalg.solve(ridge, others.T @ X[:, item])
    np.testing.assert_allclose(scores("ease", l2=3), expected, atol=1e-5)


def test_ease_refuses_what_would_not_fit(monkeypatch):
    monkeypatch.setattr(ease, "available_memory", lambda: 100)
    with pytest.raises(TrainingError, match=r"GB for 15 items.*sparse-ease, gfcf"):
        scores("ease")


@pytest.mark.parametrize("neighbours", [1, 3, 100])
def test_itemknn_keeps_each_items_nearest(neighbours):
    norms = np.sqrt(X.sum(0))
    cosine = (X.T @ X / (np.outer(norms, norms) + 0.5)).astype(np.float32)
    np.fill_diagonal(cosine, 0)
    for column in cosine.T:
        column[np.argsort(-column, kind="stable")[neighbours:]] = 0
    actual = scores("itemknn", neighbours=neighbours, shrink=0.5)
    np.testing.assert_allclose(actual, X @ cosine, atol=1e-6)


def test_ease_from_the_users_side_equals_ease(monkeypatch):
    expected = scores("ease", l2=3)
    monkeypatch.setattr(ease, "_SMALL_CATALOGUE", 1)
    scorer = ease.EASE(ease.EASEConfig(l2=3)).fit(DATA, torch.device("cpu"))
    stored = load_scorer("user-side-ease", scorer.to_arrays(), DATA.histories)
    np.testing.assert_allclose(stored.score(np.arange(DATA.n_users)), expected, atol=1e-5)
    np.testing.assert_allclose(stored.score_histories(DATA.histories), expected, atol=1e-5)


def test_sparse_ease_with_every_neighbour_is_ease():
    plain = scores("sparse-ease", l2=3, neighbours=100, scaling=0, centre=False)
    np.testing.assert_allclose(plain, scores("ease", l2=3), atol=1e-5)


def test_sparse_ease_keeps_few_weights_for_each_item():
    model = MODELS["sparse-ease"]
    weights = model(model.Config(neighbours=3)).fit(DATA, torch.device("cpu")).weights.toarray()
    assert np.count_nonzero(weights, axis=0).max() == 3
    assert not weights.diagonal().any()


def test_gfcf_equals_its_dense_formula():
    users, items = (np.sqrt(X.sum(axis).clip(min=1)) for axis in (1, 0))
    normalised = X / users[:, None] / items
    basis = np.linalg.svd(normalised)[2][:2].T
    expected = X @ normalised.T @ normalised + 0.3 * (X / items) @ basis @ basis.T * items
    np.testing.assert_allclose(scores("gfcf", rank=2), expected, atol=1e-5)
