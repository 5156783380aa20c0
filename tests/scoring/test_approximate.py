import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import kgrec_dpao as kg
from kgrec_dpao.errors import UsageError
from kgrec_dpao.scoring.approximate import ItemIndex
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.testing.graphs import two_tastes
from tests.support import drifting_log, tastes_run

pytest.importorskip("faiss")


def test_the_reported_recall_is_that_of_other_users_lists():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(50, 16))
    users, items = (
        (centres[rng.integers(50, size=n)] + rng.normal(size=(n, 16)) / 2).astype(np.float32)
        for n in (3000, 20_000)
    )
    index, some = ItemIndex.of(EmbeddingScorer(users, items)), np.arange(300)
    found, _ = index.lists(some, None, sparse.csr_array((300, 20_000)), 10)
    exact = np.argsort(-users[some] @ items.T, axis=1)[:, :10]
    recall = np.mean([np.isin(*lists).mean() for lists in zip(exact, found, strict=True)])
    assert index.searched_share < 0.1
    assert 0.9 < index.recall < 1
    assert recall == pytest.approx(index.recall, abs=0.03)


@pytest.mark.parametrize(
    ("backbone", "repeats", "settings"),
    [
        ("als", False, {}),
        ("lightgcn", False, {"sequential": False, "popularity_prior": 0.5, "epochs": 2}),
        ("lightgcn", True, {"sequential": True, "repeat_prior": 2, "epochs": 2}),
    ],
)
def test_an_index_that_reads_every_cluster_gives_the_exact_lists(backbone, repeats, settings):
    run = kg.train(kg.build_ckg(drifting_log(n_items=30), repeats=repeats), backbone, **settings)
    exact, filtered = run.recommend(k=5), run.recommend(k=5, never=["item-3"])
    whole = run.recommend(k=30)
    index, searches = run.state.recommender.build_index(), []
    search = index.index.search
    index.index.search = lambda *args: searches.append(args) or search(*args)
    pd.testing.assert_frame_equal(run.recommend(k=5, never=["item-3"]), filtered)
    assert not searches
    pd.testing.assert_frame_equal(run.recommend(k=5), exact, atol=1e-5)
    assert len(searches) == 60
    assert len(run.recommend(k=30)) == len(whole)


def test_a_model_without_vectors_is_refused():
    with pytest.raises(UsageError, match="dot products"):
        ItemIndex.of(tastes_run("ease").scorer)


def test_a_server_reports_the_recall(tmp_path):
    from fastapi.testclient import TestClient

    from kgrec_dpao.serving.app import make_app
    from kgrec_dpao.serving.served import WatchingService

    kg.train(two_tastes(), "als").save(tmp_path / "run")
    service = WatchingService(tmp_path / "run", "cpu", approximate=True)
    client = TestClient(make_app(service))
    assert client.get("/health").json()["index_recall"] == 1
    assert len(client.get("/recommend?user=user-1&k=3").json()["recommendations"]) == 3
