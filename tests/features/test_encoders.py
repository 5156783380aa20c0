import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from kgrec_dpao.features import neighbours, tfidf
from kgrec_dpao.features.dense import unit_rows
from kgrec_dpao.features.tfidf import TfidfEncoder, terms_of

TEXTS = ["red tea pot", "red red kettle", "green tea", "garden hose, green", "hose reel"]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("<p>Salt &amp; PEPPER</p>", ["salt", "pepper"]),
        ("Cafe\u0301 Straße ５００ml", ["café", "strasse", "500ml"]),
        ("हिन्दी किताब", ["हिन्दी", "किताब"]),
        ("USB充電器", ["usb", "充", "電", "器", "充電", "電器"]),
        ("a < b -- !", ["a", "b"]),
    ],
)
def test_terms(text, terms):
    assert terms_of(text) == terms


def test_at_full_rank_both_forms_have_the_cosines_of_plain_tfidf(monkeypatch):
    monkeypatch.setattr(tfidf, "_TEXTS_PER_STEP", 2)
    plain = TfidfVectorizer(sublinear_tf=True).fit_transform(TEXTS).toarray()
    vectors, keywords = TfidfEncoder.fit(TEXTS).encode(TEXTS)
    np.testing.assert_allclose(vectors @ vectors.T, plain @ plain.T, atol=1e-5)
    np.testing.assert_allclose(keywords.toarray(), plain, atol=1e-6)


def test_keywords_are_the_heaviest_terms_and_unknown_ones_weaken_them(monkeypatch):
    monkeypatch.setattr(tfidf, "_KEYWORDS", 2)
    encoder = TfidfEncoder.fit(TEXTS)
    vectors, keywords = encoder.encode(["pot tea reel", "pot", "pot unheard", "unheard", ""])
    assert [encoder.terms[term] for term in keywords[[0]].indices] == ["pot", "reel"]
    np.testing.assert_allclose(keywords.power(2).sum(axis=1), [1, 1, 0.5, 0, 0], atol=1e-6)
    assert not vectors[3:].any()


def clustered(n=600):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(n // 6, 16)).repeat(6, axis=0) + 0.2 * rng.normal(size=(n, 16))
    return unit_rows(points.astype(np.float32))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_exact_neighbours_equal_a_full_sort(form, monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK_ENTRIES", 1)
    vectors = clustered()
    cosines = vectors @ vectors.T - 9 * np.eye(len(vectors))
    found = neighbours.nearest_neighbours(form(vectors), 4, vectors)
    assert (found.rows == np.argsort(-cosines)[:, :4]).all()


def test_approximate_neighbours_are_distinct_and_nearly_all_right(monkeypatch):
    vectors = clustered()
    exact = neighbours.nearest_neighbours(vectors, 5, vectors)
    monkeypatch.setattr(neighbours, "_MOST_EXACT", 10)
    monkeypatch.setattr(neighbours, "_LEAF_SIZE", 40)
    found = neighbours.nearest_neighbours(vectors, 5, vectors)
    assert (found.rows[:, :, None] == exact.rows[:, None]).any(axis=2).mean() > 0.95
    assert np.diff(np.sort(found.rows)).all()
    same = np.ones((200, 4), np.float32) / 2
    assert (neighbours.nearest_neighbours(same, 5, same).cosines == 1).all()
