import numpy as np
import pytest
import torch

from kgrec_dpao.errors import TrainingError
from kgrec_dpao.models.linear import ease, itemknn
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.scoring.stored import load_scorer
from kgrec_dpao.testing.graphs import random_training_graph

DATA = random_training_graph()
X = DATA.interactions.toarray().astype(float)


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(itemknn, "_BLOCK_ITEMS", 4)
    monkeypatch.setattr("kgrec_dpao.ops.inverse.GRAM_ROWS", 4)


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


@pytest.mark.parametrize("room", [0, 10**6], ids=["block by block", "held whole"])
def test_sparse_ease_with_every_neighbour_is_ease(monkeypatch, room):
    monkeypatch.setattr("kgrec_dpao.models.linear.sparse_ease._MOST_BYTES_ON_A_CPU", room)
    monkeypatch.setattr("kgrec_dpao.models.linear.sparse_ease._BLOCK_ENTRIES", 1000)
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


@pytest.mark.parametrize("small_catalogue", [1, 4096], ids=["user side", "item side"])
def test_normalised_ease_is_a_weighted_ridge_regression(monkeypatch, small_catalogue):
    users, items = (X.sum(axis).clip(min=1) / X.sum(axis).clip(min=1).mean() for axis in (1, 0))
    weights = np.zeros((DATA.n_items, DATA.n_items))
    for item in range(DATA.n_items):
        others = np.arange(DATA.n_items) != item
        weighted = X[:, others].T * users**-0.5
        ridge = weighted @ X[:, others] + np.diag(3 * items[others] ** 0.25)
        weights[others, item] = np.linalg.solve(ridge, weighted @ X[:, item])
    expected = X @ (weights * (items[:, None] / items) ** 0.2)
    monkeypatch.setattr(ease, "_SMALL_CATALOGUE", small_catalogue)
    actual = stored("ease", l2=3, user_power=0.5, l2_power=0.25, item_power=0.2)
    np.testing.assert_allclose(actual.score(np.arange(DATA.n_users)), expected, atol=1e-5)


def test_rp3beta_is_the_three_step_walk_over_the_items_degree():
    users, items = X.sum(1).clip(min=1), X.sum(0).clip(min=1)
    walks = (X.T / items[:, None]) ** 0.7 @ (X / users[:, None]) ** 0.7 / items**0.3
    np.fill_diagonal(walks, 0)
    actual = scores("rp3beta", alpha=0.7, beta=0.3, normalise=False)
    np.testing.assert_allclose(actual, X @ walks, atol=1e-6)

    pruned = stored("rp3beta", alpha=0.7, beta=0.3, neighbours=2).weights.toarray()
    largest = np.sort(walks)[:, -2:]
    expected = largest / largest.sum(1, keepdims=True).clip(min=1e-9)
    np.testing.assert_allclose(np.sort(pruned)[:, -2:], expected, atol=1e-6)
    assert np.count_nonzero(pruned, axis=1).max() == 2


def test_chebycf_equals_its_filter_on_the_eigenvalues():
    users, items = (X.sum(axis).clip(min=1) for axis in (1, 0))
    normalised = X / np.sqrt(np.outer(users, items))
    values, vectors = np.linalg.eigh(np.eye(DATA.n_items) - 2 * normalised.T @ normalised)
    nodes = np.cos((np.arange(6) + 0.5) * np.pi / 6)
    plateau = np.where(nodes < 0, 0.5 + 0.5 * abs(nodes) ** 1.5, 0.5 - 0.5 * abs(nodes) ** 1.5)
    response = np.polyval(np.polyfit(nodes, plateau, 5), values)
    response[:2] += 0.2
    weights = vectors * response @ vectors.T * items**0.4 / items[:, None] ** 0.4
    scorer = stored("chebycf", order=5, rank=2)
    np.testing.assert_allclose(scorer.score(np.arange(DATA.n_users)), X @ weights, atol=1e-4)
    np.testing.assert_allclose(scorer.weights_into(3, np.arange(15)), weights[:, 3], atol=1e-4)


def test_als_reaches_a_stationary_point_and_folds_in_exactly():
    scorer = stored("als", dim=3, confidence=5, l2=0.5, sweeps=200)
    errors = (1 + 4 * X) * (X - scorer.users @ scorer.items.T)
    assert abs(scorer.users).max() > 0.1
    np.testing.assert_allclose(errors @ scorer.items, 0.5 * scorer.users, atol=0.02)
    np.testing.assert_allclose(errors.T @ scorer.users, 0.5 * scorer.items, atol=0.02)
    folded = scorer.score_histories(DATA.histories)
    np.testing.assert_allclose(folded, scorer.score(np.arange(DATA.n_users)), atol=0.01)


def stored(name, **settings):
    """The model's scorer, after a round trip through its arrays."""
    torch.manual_seed(0)
    scorer = MODELS[name](MODELS[name].Config(**settings)).fit(DATA, torch.device("cpu"))
    return load_scorer(scorer.kind, scorer.to_arrays(), DATA.histories)


@pytest.mark.parametrize("name", ["ease", "sparse-ease"])
def test_max_items_solves_for_the_most_popular_items_alone(name):
    is_popular = np.isin(range(DATA.n_items), np.argsort(-X.sum(0), kind="stable")[:6])
    sources = DATA.without_items(~is_popular) if name == "ease" else DATA
    whole = MODELS[name](MODELS[name].Config()).fit(sources, torch.device("cpu"))
    expected = whole.score(np.arange(DATA.n_users)) * is_popular
    np.testing.assert_allclose(scores(name, max_items=6), expected, atol=1e-6)


def test_a_history_of_unsolved_items_gets_the_best_sellers():
    scorer = MODELS["ease"](ease.EASEConfig(max_items=6)).fit(DATA, torch.device("cpu"))
    *best, rarest = np.argsort(-X.sum(0), kind="stable")[[0, 1, 2, -1]]
    assert np.argsort(-scorer.similarities(rarest), kind="stable")[:3].tolist() == best
