import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import kgrec_dpao as kg
from kgrec_dpao.ops import ranking
from kgrec_dpao.scoring.base import Query
from kgrec_dpao.scoring.blend import CLOSED_FORM, GRAPH, Blend, FirstStage
from kgrec_dpao.scoring.candidates import deviations
from kgrec_dpao.scoring.embeddings import EmbeddingScorer
from kgrec_dpao.testing.graphs import two_tastes

ROOT = Path(__file__).resolve().parents[2]
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["dgl"] = None  # importing them now fails
import kgrec_dpao as kg
for folder in sys.argv[1:]:
    run = kg.load_run(folder)
    print(run.scored_lists(k=3).to_csv(), run.recommend(k=3).to_csv())
    print(run.similar(run.ckg.items[0]).to_csv(), run.evaluate())
print(run.recommend(history=[run.ckg.items[0]]).to_csv())
"""


def test_stored_runs_recommend_without_torch():
    kg.train(two_tastes(), "gfcf").save("gfcf")
    stored = ROOT / "tests" / "runs" / "stored"
    folders = [stored / "format-2", stored / "format-2-auto", Path("gfcf").resolve()]
    command = [sys.executable, "-c", WITHOUT_TORCH, *folders]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    for folder in folders:
        assert kg.load_run(folder).scored_lists(k=3).to_csv() in output
    # Format 2 stored no layers for NumPy, so torch takes its held-out events in by other means.
    assert kg.load_run("gfcf").recommend(k=3).to_csv() in output


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_torchs_sparse_product_equals_scipys(monkeypatch, index_type):
    monkeypatch.setattr(ranking, "_LARGE", 0)
    rows = sparse.random_array((30, 20), density=0.05, format="csr", dtype=np.float32, rng=0)
    rows.indices, rows.indptr = rows.indices.astype(index_type), rows.indptr.astype(index_type)
    dense = np.random.default_rng(0).random((20, 7), dtype=np.float32)
    np.testing.assert_allclose(ranking.sparse_times_dense(rows, dense), rows @ dense, rtol=1e-5)


def test_a_blend_scales_each_attribution_by_its_derivative():
    data, rng = two_tastes().training_graph(), np.random.default_rng(0)
    linear, blend, item = kg.train(two_tastes(), "ease").scorer, Blend(3, 2, 0.1, 0.2, 0.3), 4
    graph = EmbeddingScorer(*(rng.random((n, 4), dtype=np.float32) for n in (80, 40)))
    scorer = FirstStage({CLOSED_FORM: linear, GRAPH: graph}, data.histories, blend=blend)
    users, own = np.array([0]), data.interactions[[0]]
    query = Query(0, data.histories.of_users(users), own.indices, 0 * own.indices)

    x, y = linear.score(users), np.exp(graph.score(users) / 2)
    a, p = scorer.activity(np.array([own.nnz])), scorer.popularity[item]
    by_graph = 0.75 * a**0.1 * p**0.3 * y[0, item] / deviations(y) / 2
    by_linear = 0.25 * p**0.2 / deviations(x)
    expected = zip((graph, linear), (by_graph, by_linear), strict=True)
    for blended, (part, derivative) in zip(scorer.attribute(query, item), expected, strict=True):
        [alone] = part.attribute(query, item)
        np.testing.assert_allclose(blended.values, alone.values * derivative.item(), rtol=1e-4)
