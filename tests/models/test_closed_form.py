import numpy as np
import pytest
import torch

from kgrec_dpao.errors import TrainingError
from kgrec_dpao.models import ease, itemknn
from kgrec_dpao.models.registry import MODELS
from tests.support import random_training_graph

DATA = random_training_graph()
X = DATA.interactions.toarray().astype(float)


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    for module in (ease, itemknn):
        monkeypatch.setattr(module, "_BLOCK_ITEMS", 4)


def scores(name, **settings):
    scorer = MODELS[name](MODELS[name].Config(**settings)).fit(DATA, torch.device("cpu"))
    return scorer.score(np.arange(DATA.n_users)).numpy()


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
    with pytest.raises(TrainingError, match=r"GB for 15 items.*itemknn"):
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
